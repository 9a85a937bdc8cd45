//! The page and the trace that `run` and `plan` can write.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tilewright::model::Survey;
use tilewright_files::write_atomically;
use tilewright_report::{Summary, page, trace};

use crate::output::spinner;

#[derive(Args)]
#[command(next_help_heading = "Reports")]
pub struct ReportArgs {
    /// Write one HTML page with the time by layer, a roofline and the reasons for each plan
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write a trace for ui.perfetto.dev
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
}

impl ReportArgs {
    pub fn is_asked(&self) -> bool {
        self.report.is_some() || self.trace.is_some()
    }

    /// Makes the survey and writes the files, if any was asked for.
    pub fn write(&self, title: &str, survey: impl FnOnce() -> tilewright::Result<Survey>) -> Result<()> {
        if !self.is_asked() {
            return Ok(());
        }
        let (survey, _spinner) = (survey()?, spinner("writing the report"));
        if let Some(path) = &self.report {
            write_atomically(path, |file| file.write_all(page(title, &survey).as_bytes()))?;
        }
        if let Some(path) = &self.trace {
            write_atomically(path, |file| Ok(serde_json::to_writer(file, &trace(&Summary::new(&survey)))?))?;
        }
        Ok(())
    }
}
