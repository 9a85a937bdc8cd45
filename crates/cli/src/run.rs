//! `tilewright run`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tilewright::model::Survey;
use tilewright::trial::Trial;
use tilewright::tuning::Tuning;
use tilewright::{Job, Machine, Plan};
use tilewright_files::write_atomically;
use tilewright_report::{Measurement, RunReport, printable};

use crate::arguments::use_tuning;
use crate::jobs::{JobArgs, machine_file, name, plan_all};
use crate::model::ModelArgs;
use crate::output::{Output, note, progress};
use crate::reports::ReportArgs;

const TUNING_FILE: &str = "tilewright-tuning.json";

/// Run an ONNX model; or plan, time and check convolutions on random data: ResNet-50's, a job file's or one by its shapes
#[derive(Args)]
#[command(after_help = "Examples:
  tilewright run
  tilewright run model.onnx --input photo.jpg --profile
  tilewright run --pass weight_grad --batch 8 --only layer3
  tilewright run --input 1,64,56,56 --weights 64,1,7,7 --groups 64 --padding same
  tilewright run jobs.jsonl --tune --tuning plans.json")]
pub struct Run {
    /// How long to time each plan
    #[arg(long, default_value = "0.03", value_parser = seconds)]
    seconds: Duration,
    /// First time each job's best few plans, and add the winners to the tuning file
    #[arg(long)]
    tune: bool,
    /// How many plans of each job --tune times
    #[arg(long, value_name = "N", default_value_t = 8, requires = "tune")]
    candidates: usize,
    /// Prefer the plans in this tuning file [default with --tune: tilewright-tuning.json]
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    #[command(flatten)]
    jobs: JobArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    reports: ReportArgs,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Run {
    pub fn execute(self, output: Output) -> Result<()> {
        let tuning = self.tuning.as_deref().or(self.tune.then_some(Path::new(TUNING_FILE)));
        self.reports.spare(self.jobs.files().chain(tuning))?;
        if let Some(path) = self.jobs.model()? {
            ensure!(!self.tune, "--tune goes with jobs, not with a model");
            use_tuning(tuning)?;
            return self.model.execute(path, &self.jobs, &self.reports, output);
        }
        ensure!(
            self.model == ModelArgs::default(),
            "--output, --profile and a picture's settings go with a .onnx file"
        );
        let jobs = self.jobs.jobs()?;
        self.reports.spare(jobs.iter().filter_map(|job| machine_file(&job.target)))?;
        if let Some(path) = tuning.filter(|_| self.tune) {
            plan_all(&jobs)?;
            self.tune(&jobs, path)?;
        }
        use_tuning(tuning)?;
        let plans = plan_all(&jobs)?;

        let bar = progress("running", jobs.len() as u64);
        let mut layers = Vec::new();
        for (job, plan) in bar.wrap_iter(jobs.iter().zip(&plans)) {
            bar.set_message(printable(&name(job)));
            layers.push(measure(job, plan, self.seconds).with_context(|| name(job))?);
        }
        bar.finish_and_clear();

        let (machine, threads) = (Machine::host().clone(), jobs.iter().map(threads).max().unwrap_or(1));
        let peak_gflops = tilewright::measure_peak_gflops() * threads as f64;
        let report = RunReport { machine, threads, peak_gflops, layers };
        self.reports.write(&self.jobs.title(), || {
            let mut survey = Survey::of_jobs(&jobs, &plans)?;
            survey.layers.iter_mut().zip(&report.layers).for_each(|(layer, run)| layer.measured_seconds = run.seconds);
            Ok(survey)
        })?;
        output.print(&report, &report)?;
        let wrong = report.layers.iter().filter(|layer| !layer.correct).count();
        ensure!(wrong == 0, "{wrong} result(s) differ from the reference by more than the format allows");
        Ok(())
    }

    fn tune(&self, jobs: &[Job], path: &Path) -> Result<()> {
        let mut tuning = if path.exists() { Tuning::read(path)? } else { Tuning::default() };
        if let Some(difference) = tuning.machine_difference() {
            bail!("{} is for another machine ({difference}); name a new file with --tuning", path.display());
        }
        let mut distinct: Vec<&Job> = Vec::new();
        for job in jobs {
            if !distinct.iter().any(|&seen| *seen == Job { name: seen.name.clone(), ..job.clone() }) {
                distinct.push(job);
            }
        }
        let bar = progress("tuning", distinct.len() as u64);
        let mut improved = 0;
        for job in bar.wrap_iter(distinct.iter()) {
            bar.set_message(printable(&name(job)));
            let (_, winner) = tuning.tune(job, self.candidates, self.seconds).with_context(|| name(job))?;
            improved += usize::from(winner > 0);
            // After each job, so that an interrupted run keeps what it found.
            write_atomically(path, |file| file.write_all(tuning.to_text().as_bytes()))?;
        }
        bar.finish_and_clear();
        let (path, count) = (path.display(), distinct.len());
        note(format_args!("{path}: saved {count} plan(s), of which {improved} beat the planner's own choice"));
        Ok(())
    }
}

fn measure(job: &Job, plan: &Plan, budget: Duration) -> Result<Measurement> {
    let mut trial = Trial::new(job)?;
    let seconds = match plan.seconds() {
        Some(_) => Some(trial.time(plan, budget)?),
        None => trial.run(plan).map(|()| None)?,
    };
    let (explanation, error) = (plan.explain(), trial.error()?);
    Ok(Measurement {
        name: name(job),
        method: explanation.method,
        predicted: explanation.time,
        predicted_unit: explanation.unit,
        seconds,
        flops: job.layer.nominal_flops(),
        temp_bytes: explanation.temp_bytes,
        error,
        correct: error <= trial.tolerance(),
    })
}

fn threads(job: &Job) -> usize {
    job.target().map_or(1, |target| tilewright_report::threads(&target))
}
