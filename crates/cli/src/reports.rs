//! The page and the trace that `run` and `plan` can write.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use tilewright::model::Survey;
use tilewright_files::{same_destination, write_atomically};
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

    /// Refuses a page or a trace that would replace the other, or one of these files.
    pub fn spare(&self, files: impl IntoIterator<Item: AsRef<Path>>) -> Result<()> {
        let check = |flag: &str, path: &Option<PathBuf>, other: &Path| {
            let clashes = path.as_ref().is_some_and(|path| same_destination(path, other));
            ensure!(
                !clashes,
                "{flag} would replace {}, which this command also uses; name another file",
                other.display()
            );
            Ok(())
        };
        self.report.iter().try_for_each(|report| check("--trace", &self.trace, report))?;
        files.into_iter().try_for_each(|file| {
            check("--report", &self.report, file.as_ref())?;
            check("--trace", &self.trace, file.as_ref())
        })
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
