//! The machines that a job can be planned for.

use serde_json::{Map, Value};

use crate::{Error, Options, Result, json};

/// A machine, with the options for its planner.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// The processor that this process runs on.
    Host(Options),
}

impl Target {
    /// The names of the built-in targets.
    pub const NAMES: &[&str] = &["host"];

    /// The target of this name, with options as a job file gives them.
    pub fn named(name: &str, options: &Map<String, Value>) -> Result<Self> {
        match name {
            "host" => Ok(Self::Host(json::read("options", Value::Object(options.clone()))?)),
            _ => Err(Error::Invalid(format!("target is {name:?}; the targets are {}", Self::NAMES.join(", ")))),
        }
    }

    /// The machine's description.
    pub fn describe(&self) -> Value {
        match self {
            Self::Host(_) => json::write(crate::Machine::host()),
        }
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::Host(Options::default())
    }
}
