//! The machines that a job can be planned for.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::ipu::{self, TileTarget};
use crate::{Error, Options, Result, json};

/// A machine, with the options for its planner.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "the host is the usual target, and must cost no allocation")]
pub enum Target {
    /// The processor that this process runs on.
    Host(Options),
    /// A simulated tile machine, such as an IPU.
    Tiles(Arc<TileTarget>),
}

impl Target {
    /// The names of the built-in targets.
    pub const NAMES: &[&str] = &["host", "ipu1", "ipu2", "ipu21"];

    /// The target of this name, or in this `.toml` file, with options as a job file gives them.
    pub fn named(name: &str, options: &Map<String, Value>) -> Result<Self> {
        match name {
            "host" => Ok(Self::Host(json::read("options", Value::Object(options.clone()))?)),
            _ if Self::NAMES.contains(&name) || ipu::Machine::is_file_name(name) => {
                Ok(TileTarget::named(name, options)?.into())
            }
            _ => Err(Error::Invalid(format!(
                "target is {name:?}; the targets are {} or a .toml file",
                Self::NAMES.join(", ")
            ))),
        }
    }

    /// The options, if this is the processor that the process runs on.
    #[inline]
    pub fn host_options(&self) -> Option<&Options> {
        match self {
            Self::Host(options) => Some(options),
            Self::Tiles(_) => None,
        }
    }

    /// The machine's description.
    pub fn describe(&self) -> Value {
        match self {
            Self::Host(_) => json::write(crate::Machine::host()),
            Self::Tiles(target) => json::write(&target.machine),
        }
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::Host(Options::default())
    }
}
