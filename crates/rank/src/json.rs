//! Reads and writes the JSON objects that users type, with errors that name the key.

use serde_json::{Map, Value};

use crate::error::{Error, Result, excerpt};
use crate::name::{Keyword, fold};

/// An object whose keys are all known.
pub struct Fields<'a> {
    owner: &'a str,
    fields: Vec<(&'static str, &'a Value)>,
}

impl<'a> Fields<'a> {
    /// Messages call the object `owner`.
    pub fn new(value: &'a Value, owner: &'a str, keys: &[&'static str]) -> Result<Self> {
        let hint = || format!("Its keys are {}.", keys.join(", "));
        let Value::Object(object) = value else {
            return Err(mistyped(owner, "a JSON object", value, hint()));
        };
        let mut fields: Vec<(&'static str, &'a Value)> = Vec::new();
        for (typed, value) in object {
            let folded = fold(typed)?;
            let problem = match keys.iter().find(|key| **key == folded) {
                None => "unknown",
                Some(key) if fields.iter().any(|field| field.0 == *key) => "repeated",
                Some(key) => {
                    fields.push((key, value));
                    continue;
                }
            };
            return Err(Error::invalid(
                format!("{problem} key \"{}\" in {owner}", excerpt(typed)),
                hint(),
            ));
        }
        Ok(Self { owner, fields })
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.fields.iter().find(|field| field.0 == key).map(|field| field.1)
    }

    /// The value of `key` as `read` gives it, or an error that says what was `expected`.
    pub fn read<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let refuse = |value: &Value| {
            mistyped(
                &format!("{key} in {}", self.owner),
                expected,
                value,
                "Leave the key out for its default.".into(),
            )
        };
        self.get(key).map(|value| read(value).ok_or_else(|| refuse(value))).transpose()
    }

    /// JSON has no infinity, so a number may come as a string.
    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.read(key, "a number", |value| {
            value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
        })
    }

    pub fn keyword<K: Keyword>(&self, key: &str) -> Result<Option<K>> {
        self.read(key, "a string", Value::as_str)?.map(K::parse).transpose()
    }

    pub fn object(&self, key: &str) -> Result<Option<&'a Map<String, Value>>> {
        self.read(key, "a JSON object", Value::as_object)
    }
}

fn mistyped(what: &str, expected: &str, value: &Value, hint: String) -> Error {
    Error::invalid(format!("{what} must be {expected}, got {}", excerpt(&value.to_string())), hint)
}

/// A number as [`Fields::number`] reads it: whole ones without a fraction, infinities as strings.
pub fn number(value: f64) -> Value {
    if value.is_infinite() {
        Value::from(if value > 0.0 { "infinity" } else { "-infinity" })
    } else if value.fract() == 0.0 && value.abs() < 1e15 {
        Value::from(value as i64)
    } else {
        Value::from(value)
    }
}
