//! Running the command in a folder of its own.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The command, with arguments separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilewright"));
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    /// The standard output and standard error of a run that ends with this status.
    pub fn expect(&self, status: i32, arguments: &str) -> (String, String) {
        let output = self.command(arguments).output().unwrap();
        let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{arguments}\n{out}{error}");
        (out, error)
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.expect(0, &format!("{arguments} --json")).0).unwrap()
    }

    /// Checks that a run fails with a message that has `cause` in it, and prints no result.
    pub fn refuses(&self, arguments: &str, cause: &str) {
        let (out, error) = self.expect(1, arguments);
        assert!(out.is_empty() && error.starts_with("error: ") && error.contains(cause), "{arguments}\n{error}");
    }
}
