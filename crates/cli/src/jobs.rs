//! The jobs that `run` and `plan` work on.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tilewright::{ConvParams, Dims, Geometry, Job, MemoryOrder, Pass, Plan};

use crate::arguments::{GeometryArgs, PlannerArgs, list};
use crate::resnet::resnet50;

/// A job file, one layer by its shapes, or ResNet-50. Flags override what the jobs say.
#[derive(Args)]
pub struct JobArgs {
    /// A JSON Lines file of jobs, or - for standard input [default: the convolutions of ResNet-50]
    #[arg(conflicts_with = "input")]
    jobs: Option<PathBuf>,
    /// In place of a file, one layer: the shape of its input, such as 1,64,56,56
    #[arg(long, value_name = "SHAPE", value_parser = list, requires = "weights")]
    input: Option<Dims<usize>>,
    /// The shape of that layer's weights, such as 64,64,3,3
    #[arg(long, value_name = "SHAPE", value_parser = list, requires = "input")]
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
    planner: PlannerArgs,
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

impl JobArgs {
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let geometry = self.geometry.geometry();
        let mut jobs = if let (Some(x), Some(w)) = (&self.input, &self.weights) {
            let name = Some(format!("{x:?} by {w:?}"));
            vec![Job { name, ..Job::new(ConvParams::from_shapes(x, w, &geometry)?) }]
        } else {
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

pub fn name(job: &Job) -> String {
    job.name.clone().unwrap_or_default()
}

/// Plans every job before anything runs, so that a bad one is reported at once.
pub fn plan_all(jobs: &[Job]) -> Result<Vec<Plan>> {
    let bar = crate::output::progress("planning", jobs.len() as u64);
    bar.wrap_iter(jobs.iter()).map(|job| job.plan().with_context(|| name(job))).collect()
}
