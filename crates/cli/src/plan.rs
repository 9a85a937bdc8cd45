//! `tilewright plan`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use tilewright_report::printable;

use crate::arguments::use_tuning;
use crate::jobs::{JobArgs, name, plan_all};
use crate::output::Output;
use crate::tiles::TileArgs;

/// Explain each job's plan without running it: its choices, the estimate's terms and the runners-up
#[derive(Args)]
#[command(after_help = "Examples:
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
}

impl Plan {
    pub fn execute(self, output: Output) -> Result<()> {
        let jobs = self.jobs.jobs()?;
        use_tuning(self.tuning.as_deref())?;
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
