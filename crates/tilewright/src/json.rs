//! Reading and writing the JSON forms of jobs, options and plans.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// Reads the value that users know as `name`; an error gives the path to the field at fault.
pub(crate) fn read<T: DeserializeOwned>(name: &str, mut value: Value) -> Result<T> {
    make_whole(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| {
        let message = format!("{name}{}{error}", if error.path().iter().len() == 0 { ": " } else { "." });
        let count = "expected a whole number that is not negative";
        Error::Invalid(message.replace("expected usize", count).replace("expected u64", count))
    })
}

/// JSON has one kind of number: `64.0` and `1e6` are as good as integers.
fn make_whole(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole),
        Value::Object(fields) => fields.values_mut().for_each(make_whole),
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|x| x.fract() == 0.0 && x.abs() < 2f64.powi(53)) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

/// One of this project's types as JSON.
pub(crate) fn write(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("the project's types have only strings as keys")
}
