//! `tilewright plan`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use tilewright::model::{Graph, Survey};
use tilewright_report::{Summary, printable};

use crate::arguments::use_tuning;
use crate::jobs::{JobArgs, machine_file, name, plan_all};
use crate::output::Output;
use crate::reports::ReportArgs;
use crate::tiles::TileArgs;

/// Explain a model's or each job's plan without running it: its choices, the estimate's terms and the runners-up
#[derive(Args)]
#[command(after_help = "Examples:
  tilewright plan model.onnx --target ipu2 --input-type half --report plan.html
  tilewright plan --input 1,64,56,56 --weights 64,64,3,3 --padding 1
  tilewright plan jobs.jsonl --memory-limit 64KiB --json
  tilewright plan --input 4,128,28,28 --weights 128,128,3,3 --padding 1 --target ipu2 --input-type half --profile")]
pub struct Plan {
    /// Prefer the plans in this tuning file
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    #[command(flatten)]
    jobs: JobArgs,
    #[command(flatten)]
    tiles: TileArgs,
    #[command(flatten)]
    reports: ReportArgs,
}

impl Plan {
    pub fn execute(self, output: Output) -> Result<()> {
        self.reports.spare(self.jobs.files().chain(self.tuning.as_deref()))?;
        use_tuning(self.tuning.as_deref())?;
        if let Some(path) = self.jobs.model()? {
            let graph = Graph::read_onnx(path)?;
            self.reports.spare(graph.external_files())?;
            let survey = self.jobs.survey(&graph)?;
            self.reports.write(&self.jobs.title(), || Ok(survey.clone()))?;
            if self.tiles.is_asked() {
                return self.tiles.execute(&survey.jobs(), output);
            }
            let summary = Summary::new(&survey);
            let hint =
                if summary.fit.is_some() { "\n--poplibs gives each layer's constraints for PopLibs." } else { "" };
            return output.print(&summary, format_args!("{summary}{hint}"));
        }
        let jobs = self.jobs.jobs()?;
        self.reports.spare(jobs.iter().filter_map(|job| machine_file(&job.target)))?;
        self.reports.write(&self.jobs.title(), || {
            Survey::of_jobs(&jobs, &jobs.iter().map(|job| job.plan()).collect::<Result<Vec<_>, _>>()?)
        })?;
        if self.tiles.is_asked() {
            return self.tiles.execute(&jobs, output);
        }
        let (mut data, mut text) = (Vec::new(), String::new());
        for (job, plan) in jobs.iter().zip(plan_all(&jobs)?) {
            if output.json {
                let mut object = plan.to_json();
                object["name"] = Value::from(name(job));
                data.push(object);
            } else {
                text += &format!("{}\n{plan}constraints: {}\n\n", printable(&name(job)), plan.constraints());
            }
        }
        output.print(&data, text)
    }
}
