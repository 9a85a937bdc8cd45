//! Results go to standard output; notes and progress go to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::json;
use tilewright::{Unit, View};
use tilewright_files::{TensorPath, write_tensor};
use tilewright_report::printable;

/// How a command's result is printed.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one of a result's two forms. A reader that has gone, such as `head`, is no error.
    pub fn print(self, data: &impl Serialize, text: impl Display) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(data)? } else { text.to_string() };
        match writeln!(io::stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("standard output"),
        }
    }

    /// Writes a result to its file, and prints how it was computed.
    pub fn write(self, path: &TensorPath, result: &View, method: &str, seconds: f64) -> Result<()> {
        let bar = spinner("writing");
        write_tensor(path, result)?;
        bar.finish_and_clear();
        let (file, shape, dtype) = (path.file.display().to_string(), result.shape(), result.dtype().name());
        self.print(
            &json!({"output": file, "shape": shape, "dtype": dtype, "method": method, "seconds": seconds}),
            format_args!("{}: {dtype} {shape:?}, by {method} in {}", printable(&file), Unit::Seconds.format(seconds)),
        )
    }
}

/// Prints a message, which may quote a user's file.
pub fn note(message: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string()));
}

/// A bar that shows only on a terminal, and goes when dropped.
pub fn progress(action: &'static str, steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}% {wide_msg}").expect("a valid template");
    ProgressBar::new(steps).with_style(style).with_prefix(action).with_finish(ProgressFinish::AndClear)
}

/// As [`progress`], for work that cannot be counted.
pub fn spinner(action: &'static str) -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_message(action).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(std::time::Duration::from_millis(100));
    bar
}
