//! Job files.

use std::io::{self, Read};
use std::path::Path;

use serde_json::Value;
use tilewright::Job;

use crate::error::invalid;
use crate::{FileError, Result};

/// Reads the jobs of a file, or of standard input if `path` is `-`.
pub fn read_jobs(path: &Path) -> Result<Vec<Job>> {
    FileError::blame(path, || {
        let source: Box<dyn Read> =
            if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        match io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(source)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(invalid(
                "it is neither jobs in UTF-8 or UTF-16, nor a .onnx file; a picture or a tensor is a model's input",
            )),
            text => parse_jobs(&text?),
        }
    })
}

/// Reads JSON Lines. A job may also spread over lines, and jobs may stand in an array.
///
/// A job without a name is named after its place in the text.
pub fn parse_jobs(text: &str) -> io::Result<Vec<Job>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut jobs, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let Some(value) = values.next() else { break };
        let placed = match value.map_err(|error| syntax_error(text, &error))? {
            Value::Array(items) => (1..).map(|item| format!("item {item}")).zip(items).collect(),
            job => vec![(format!("line {line}"), job)],
        };
        for (place, job) in placed {
            let mut job = Job::from_json(job).map_err(|error| invalid(format!("{place}: {error}")))?;
            job.name.get_or_insert(place);
            jobs.push(job);
        }
    }
    if jobs.is_empty() { Err(invalid("there are no jobs in it")) } else { Ok(jobs) }
}

/// Quotes the text at fault, which shows a comment or a NaN better than a column does.
fn syntax_error(text: &str, error: &serde_json::Error) -> io::Error {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let start = line.floor_char_boundary(error.column().saturating_sub(20));
    let excerpt: String = line[start..].chars().take(40).collect();
    invalid(format!("not valid JSON: {error}, near `{excerpt}`"))
}
