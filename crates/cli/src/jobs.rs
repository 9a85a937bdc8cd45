//! The jobs that `run` and `plan` work on.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tilewright::model::{Dimension, Graph, Survey, SurveySettings};
use tilewright::{ConvParams, Dims, Geometry, Job, MemoryOrder, Pass, Plan, ipu};

use crate::arguments::{GeometryArgs, PlannerArgs, list};
use crate::resnet::resnet50;

/// A job file, one layer by its shapes, or ResNet-50. Flags override what the jobs say.
#[derive(Args)]
pub struct JobArgs {
    /// A model's .onnx file, a JSON Lines file of jobs, or - for jobs on standard input [default: the convolutions of ResNet-50]
    #[arg(value_name = "FILE")]
    jobs: Option<PathBuf>,
    /// A model's input: a picture or a tensor's file, as FILE or NAME=FILE. Or, with no file, one layer's, such as 1,64,56,56
    #[arg(long, value_name = "FILE|SHAPE")]
    pub input: Vec<String>,
    /// The value of a dimension that a model leaves open; may be repeated
    #[arg(long = "dim", value_name = "NAME=N", value_parser = dimension)]
    pub dimensions: Vec<(String, usize)>,
    /// Plan both gradients of a model's convolutions and products too
    #[arg(long)]
    training: bool,
    /// The shape of that layer's weights, such as 64,64,3,3
    #[arg(long, value_name = "SHAPE", value_parser = list, requires = "input", conflicts_with = "jobs")]
    weights: Option<Dims<usize>>,
    /// Keep the jobs whose name contains this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// The pass to compute
    #[arg(long)]
    pass: Option<PassName>,
    /// Where the channels lie in memory
    #[arg(long)]
    layout: Option<LayoutName>,
    /// The number of samples
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// The operands' number format
    #[arg(long, value_name = "TYPE")]
    input_type: Option<String>,
    #[command(flatten)]
    geometry: GeometryArgs,
    #[command(flatten)]
    pub planner: PlannerArgs,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum PassName {
    #[value(alias = "forward")]
    Fwd,
    #[value(alias = "input-grad")]
    InputGrad,
    #[value(alias = "weight-grad")]
    WeightGrad,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum LayoutName {
    #[value(aliases = ["first", "channels-first"])]
    ChannelsFirst,
    #[value(aliases = ["last", "channels-last"])]
    ChannelsLast,
}

fn dimension(text: &str) -> Result<(String, usize)> {
    let (name, value) = text.rsplit_once('=').context("give NAME=N")?;
    Ok((name.into(), value.trim().parse()?))
}

impl JobArgs {
    /// The file, if it is an ONNX model.
    pub fn model(&self) -> Result<Option<&Path>> {
        let model =
            self.jobs.as_deref().filter(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx")));
        let for_jobs = self.only.is_some()
            || self.pass.is_some()
            || self.layout.is_some()
            || self.geometry.geometry() != Geometry::default();
        ensure!(
            model.is_none() || !for_jobs,
            "--only, --pass, --layout and a layer's settings go with jobs, not with a model"
        );
        ensure!(
            model.is_some() || self.dimensions.is_empty() && !self.training,
            "--dim and --training go with a .onnx file"
        );
        Ok(model)
    }

    /// The file of the model or the jobs, and the machine's.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let source = self.jobs.as_deref().map(|path| if path == "-" { Path::new("/dev/stdin") } else { path });
        source.into_iter().chain(self.planner.target.as_deref().and_then(machine_file))
    }

    pub fn has_planning_flags(&self) -> bool {
        self.batch.is_some() || self.input_type.is_some() || self.training
    }

    /// What a report is called.
    pub fn title(&self) -> String {
        match &self.jobs {
            Some(path) => path.file_name().unwrap_or_default().display().to_string(),
            None if self.input.is_empty() => "The convolutions of ResNet-50".into(),
            None => "One layer".into(),
        }
    }

    /// Plans a model without its data.
    pub fn survey(&self, graph: &Graph) -> Result<Survey> {
        ensure!(self.input.is_empty(), "a model is planned without --input; give open dimensions with --dim NAME=N");
        let mut dimensions = self.dimensions.clone();
        if let Some(batch) = self.batch {
            let first = graph.inputs().first().and_then(|input| input.shape.as_ref()?.first());
            let Some(Dimension::Named(name)) = first else {
                anyhow::bail!("--batch needs a model that leaves its batch size open")
            };
            dimensions.push((name.clone(), batch));
        }
        for input in graph.inputs() {
            input.shape_with(&dimensions).map_err(|error| anyhow::anyhow!("{error}; give it with --dim NAME=N"))?;
        }
        let (target, options, training) = (self.planner.target.clone(), self.planner.options(), self.training);
        let dtype = self.input_type.as_deref().map(Job::dtype_named).transpose()?;
        Ok(Survey::of_graph(graph, &SurveySettings { target, options, dimensions, dtype, training })?)
    }

    pub fn jobs(&self) -> Result<Vec<Job>> {
        let geometry = self.geometry.geometry();
        let mut jobs = if let ([x], Some(w)) = (&self.input[..], &self.weights) {
            let x = &list(x).context("--input")?;
            let name = Some(format!("{x:?} by {w:?}"));
            vec![Job { name, ..Job::new(ConvParams::from_shapes(x, w, &geometry)?) }]
        } else {
            ensure!(self.input.is_empty(), "--input goes with a .onnx file, or once with --weights");
            ensure!(geometry == Geometry::default(), "--stride, --padding and the like go with --input and --weights");
            self.jobs.as_deref().map_or_else(|| Ok(resnet50()), tilewright_files::read_jobs)?
        };
        if let Some(only) = &self.only {
            jobs.retain(|job| name(job).contains(only));
            ensure!(!jobs.is_empty(), "no job's name contains {only:?}");
        }
        jobs.iter_mut().for_each(|job| self.apply(job));
        Ok(jobs)
    }

    fn apply(&self, job: &mut Job) {
        if let Some(pass) = self.pass {
            job.pass = match pass {
                PassName::Fwd => Pass::Forward,
                PassName::InputGrad => Pass::InputGrad,
                PassName::WeightGrad => Pass::WeightGrad,
            };
        }
        match self.layout {
            Some(LayoutName::ChannelsFirst) => job.layout = MemoryOrder::ChannelsFirst,
            Some(LayoutName::ChannelsLast) => job.layout = MemoryOrder::ChannelsLast,
            None => {}
        }
        job.layer.batch = self.batch.unwrap_or(job.layer.batch);
        job.input_type = self.input_type.clone().or(job.input_type.take());
        if let Some(target) = &self.planner.target {
            job.target.clone_from(target);
        }
        job.options.extend(self.planner.options());
    }
}

/// The file that a target's name stands for, unless the machine is built in.
pub fn machine_file(target: &str) -> Option<&Path> {
    ipu::Machine::is_file_name(target).then_some(Path::new(target))
}

pub fn name(job: &Job) -> String {
    job.name.clone().unwrap_or_default()
}

/// Plans every job before anything runs, so that a bad one is reported at once.
pub fn plan_all(jobs: &[Job]) -> Result<Vec<Plan>> {
    let bar = crate::output::progress("planning", jobs.len() as u64);
    bar.wrap_iter(jobs.iter()).map(|job| job.plan().with_context(|| name(job))).collect()
}
