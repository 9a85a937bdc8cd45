//! Reading settings as people write them, with messages that say what to change.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tilewright_core::{Error, Result};

pub(crate) type Object = serde_json::Map<String, Value>;

/// Reads a value; an error names the path to the part that is wrong.
pub(crate) fn typed<T: DeserializeOwned>(what: &str, value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path();
        let place = if path.iter().len() == 0 { what.into() } else { format!("{what}, at {path}") };
        Error::Invalid(format!("{place}: {}", error.inner()))
    })
}

/// The error for a name that is not one of `known`, with the nearest that is.
pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let likeness = |other: &&str| strsim::sorensen_dice(name, other) + strsim::jaro_winkler(name, other);
    let nearest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
    Error::Invalid(format!("unknown {what} {name:?}; did you mean {nearest:?}?"))
}

pub(crate) fn check_keys<'a>(what: &str, object: &Object, known: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    match object.keys().find(|key| !known.clone().any(|name| name == *key)) {
        Some(key) => Err(unknown(what, key, known)),
        None => Ok(()),
    }
}

/// What a string holds if it is JSON. PopLibs takes every setting as text, so its users write `"0.6"` and `"true"`.
pub(crate) fn unquoted(value: Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

/// A value that may be written in quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub(crate) struct Quoted<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Quoted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        T::deserialize(unquoted(Value::deserialize(deserializer)?)).map(Self).map_err(D::Error::custom)
    }
}
