//! `tilewright run` on an ONNX model.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use tilewright::model::Input;
use tilewright::{Cast, Model, Scalar, Tensor, Unit};
use tilewright_files::{
    Preprocessing, TensorPath, is_image, read_image, read_labels, read_tensor, same_destination, write_tensor,
};
use tilewright_report::Align::{Left, Right};
use tilewright_report::{Summary, printable, table};

use crate::jobs::JobArgs;
use crate::output::Output;
use crate::reports::ReportArgs;

/// How long the runs of a profile take together.
const PROFILE_TIME: Duration = Duration::from_millis(500);

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "ONNX models")]
pub struct ModelArgs {
    /// Write an output to FILE.npy or FILE.safetensors:NAME; repeat it for each, in the model's order
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// Show each step's method and time
    #[arg(long)]
    profile: bool,
    /// A text file with the name of one class on each line
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many classes to show [default: 5]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// The share of a picture's side that is kept, around its centre [default: 0.875]
    #[arg(long, value_name = "SHARE")]
    crop: Option<f64>,
    /// Taken from a picture's red, green and blue, which run from 0 to 1 [default: 0.485,0.456,0.406]
    #[arg(long, value_name = "R,G,B", value_parser = colour)]
    mean: Option<[f32; 3]>,
    /// What they are then divided by [default: 0.229,0.224,0.225]
    #[arg(long, value_name = "R,G,B", value_parser = colour)]
    std: Option<[f32; 3]>,
}

fn colour(text: &str) -> Result<[f32; 3]> {
    match text.split(',').map(|value| value.trim().parse()).collect::<Result<Vec<f32>, _>>()?[..] {
        [all] => Ok([all; 3]),
        [red, green, blue] => Ok([red, green, blue]),
        _ => bail!("give one value, or three"),
    }
}

impl ModelArgs {
    pub fn execute(&self, path: &Path, jobs: &JobArgs, reports: &ReportArgs, output: Output) -> Result<()> {
        ensure!(
            !jobs.has_planning_flags(),
            "--batch, --input-type and --training go with `tilewright plan` for a model"
        );
        let targets: Vec<TensorPath> = self.outputs.iter().map(|path| path.as_os_str().to_owned().into()).collect();
        for (number, target) in targets.iter().enumerate() {
            target.check()?;
            let is_taken = targets[..number].iter().any(|earlier| same_destination(&earlier.file, &target.file));
            ensure!(!is_taken, "--output names {} twice; each output needs a file of its own", target.file.display());
        }
        reports.spare(targets.iter().map(|target| &target.file).chain(&self.labels))?;
        let labels = self.labels.as_deref().map(read_labels).transpose()?;
        let model = Model::load_onnx(path, &jobs.planner.target()?)?;
        reports.spare(model.graph().external_files())?;
        model.graph().check_dimensions(&jobs.dimensions)?;
        let names: Vec<_> = model.graph().output_names().collect();
        ensure!(
            targets.len() <= names.len(),
            "{} --output files were given, but the outputs are {names:?}",
            targets.len()
        );
        let inputs = self.read_inputs(model.graph().inputs(), jobs, reports)?;
        let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();

        let start = Instant::now();
        let results = model.run(&inputs)?;
        let seconds = start.elapsed().as_secs_f64();
        let (mut outputs, mut text) = (Vec::new(), String::new());
        for (number, (name, result)) in names.iter().zip(&results).enumerate() {
            text += &format!("{}: {} {:?}", printable(name), result.dtype(), result.shape());
            let mut object = json!({"name": name, "dtype": result.dtype(), "shape": result.shape()});
            text += &match targets.get(number) {
                Some(target) => format!(", written to {}\n", printable(&target.file.display().to_string())),
                None => self.describe(result, labels.as_deref(), &mut object)?,
            };
            outputs.push(object);
        }
        targets.iter().zip(&results).try_for_each(|(target, result)| write_tensor(target, &result.view()))?;
        text += &format!("\nThe first run took {}.\n", Unit::Seconds.format(seconds));

        let mut data = json!({"outputs": outputs, "first_run_seconds": seconds});
        if self.profile || reports.is_asked() {
            let survey = model.profile(&inputs, PROFILE_TIME)?;
            if self.profile {
                let summary = Summary::new(&survey);
                (data["profile"], text) = (json!(summary), format!("{text}\n{summary}"));
            }
            reports.write(&jobs.title(), || Ok(survey))?;
        }
        output.print(&data, text)
    }

    fn read_inputs(&self, declared: &[Input], jobs: &JobArgs, reports: &ReportArgs) -> Result<Vec<Tensor>> {
        let default = Preprocessing::default();
        let settings = Preprocessing {
            crop: self.crop.unwrap_or(default.crop),
            mean: self.mean.unwrap_or(default.mean),
            deviation: self.std.unwrap_or(default.deviation),
        };
        ensure!(
            settings.crop > 0.0 && settings.crop <= 1.0,
            "--crop is {}; it must be above 0 and at most 1",
            settings.crop
        );
        ensure!(settings.mean.iter().all(|each| each.is_finite()), "--mean must be finite");
        ensure!(
            settings.deviation.iter().all(|&each| each > 0.0 && each.is_finite()),
            "--std must be above 0 and finite"
        );
        let is_declared = |name: &str| declared.iter().any(|input| input.name == name);
        let split = jobs
            .input
            .iter()
            .map(|given| given.split_once('=').filter(|pair| is_declared(pair.0)).ok_or(given.as_str()));
        let (named, mut in_order) = (split.clone().flatten(), split.filter_map(Result::err));
        let read = |input: &Input| {
            let file = named.clone().find(|pair| pair.0 == input.name).map(|pair| pair.1).or_else(|| in_order.next());
            let file = Path::new(
                file.with_context(|| format!("input {input} needs a picture or a .npy file: give --input FILE"))?,
            );
            let tensor = TensorPath::from(file.as_os_str().to_owned());
            reports.spare([&tensor.file])?;
            if is_image(file) {
                return Ok(read_image(file, input, &jobs.dimensions, &settings)?);
            }
            let stored = read_tensor(&tensor)?;
            // NumPy saves float64 unless told otherwise.
            let dtype = if stored.view().dtype().is_float() && input.dtype.is_float() {
                input.dtype
            } else {
                stored.view().dtype()
            };
            Ok(tilewright::cast(&stored.view(), dtype, &Cast::default())?)
        };
        ensure!(
            jobs.input.len() <= declared.len(),
            "{} --input files were given, but the model takes {}",
            jobs.input.len(),
            declared.len()
        );
        declared.iter().map(read).collect()
    }

    /// The top classes of one sample's scores, or the range of any other result.
    fn describe(&self, result: &Tensor, labels: Option<&[String]>, object: &mut Value) -> Result<String> {
        let view = result.view();
        let values = || view.scalars().map(Scalar::to_f64);
        let (count, sum) = (view.layout().len(), values().sum::<f64>());
        let (least, most) =
            values().fold((f64::NAN, f64::NAN), |(least, most), value| (least.min(value), most.max(value)));
        if !(result.dtype().is_float() && count > 1 && matches!(result.shape(), [1, classes, ..] if *classes == count))
        {
            let mean = sum / count as f64;
            (object["min"], object["mean"], object["max"]) = (least.into(), mean.into(), most.into());
            return Ok(format!(", from {least:.6} to {most:.6} with mean {mean:.6}\n"));
        }
        let given = labels.map_or(count, <[_]>::len);
        ensure!(given == count, "--labels has {given} lines, but the model has {count} classes");
        let are_probabilities = least >= 0.0 && (sum - 1.0).abs() < 1e-2;
        let total: f64 = values().map(|score| (score - most).exp()).sum();
        let probability = |score: f64| if are_probabilities { score } else { (score - most).exp() / total };
        let mut ranked: Vec<_> = values().enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.truncate(self.top.unwrap_or(5));
        let label = |class: usize| labels.map(|labels| labels[class].clone());
        let entry = |&(class, score): &(usize, f64)| json!({"class": class, "label": label(class), "score": score, "probability": probability(score)});
        object["classes"] = ranked.iter().map(entry).collect();
        let row = |&(class, score): &(usize, f64)| {
            [
                class.to_string(),
                format!("{score:.4}"),
                format!("{:.1}%", 100.0 * probability(score)),
                label(class).unwrap_or_default(),
            ]
        };
        let columns = [
            ("class", Right),
            ("score", Right),
            ("probability", Right),
            (if labels.is_some() { "label" } else { "" }, Left),
        ];
        Ok(format!("\n{}\n", table(columns, ranked.iter().map(row))))
    }
}
