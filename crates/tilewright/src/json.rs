//! Reading and writing the JSON forms of jobs, options and plans.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// Reads the value that users know as `name`; an error gives the path to the field at fault.
pub(crate) fn read<T: DeserializeOwned>(name: &str, value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().len() {
        0 => Error::Invalid(format!("{name}: {}", error.inner())),
        _ => Error::Invalid(format!("{name}.{error}")),
    })
}

/// One of this project's types as JSON.
pub(crate) fn write(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("the project's types have only strings as keys")
}
