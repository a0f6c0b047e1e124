//! A model's JSON file, with errors that name the file and the key.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result, ensure, error};

/// No real model has a size near this, and products of two such sizes can't overflow.
const MAX_SIZE: usize = 1 << 24;

#[derive(Debug, Clone)]
pub struct Config {
    origin: String,
    json: Value,
}

impl Config {
    pub(super) fn parse(text: &str, path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let json = serde_json::from_str(text)
            .map_err(|cause| error!(BadModel, "{origin} is not valid JSON ({cause}): mend it or download it again"))?;
        Ok(Self { origin, json })
    }

    /// The whole document.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.json).map_err(|cause| error!(BadModel, "{} is malformed: {cause}", self.origin))
    }

    /// `None` where the key is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.json.get(key).filter(|value| !value.is_null());
        value.map(T::deserialize).transpose().map_err(|cause| self.invalid(key, &format!("is wrong: {cause}")))
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(key, "is missing"))
    }

    /// A count or a width.
    pub fn size(&self, key: &str) -> Result<usize> {
        self.size_or(key, self.require(key)?)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        let size = self.get(key)?.unwrap_or(default);
        ensure!((1..=MAX_SIZE).contains(&size), BadModel, "`{key}` in {} is {size}, not 1 to {MAX_SIZE}", self.origin);
        Ok(size)
    }

    /// A number above zero.
    pub fn positive(&self, key: &str) -> Result<Option<f32>> {
        match self.get::<f32>(key)? {
            Some(number) if number <= 0.0 || !number.is_finite() => Err(self.invalid(key, "must be above zero")),
            number => Ok(number),
        }
    }

    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        let section = self.get::<serde_json::Map<_, _>>(key)?;
        Ok(section.map(|map| Self { origin: format!("`{key}` of {}", self.origin), json: map.into() }))
    }

    pub fn invalid(&self, key: &str, problem: &str) -> Error {
        error!(BadModel, "`{key}` in {} {problem}", self.origin)
    }

    /// Refuses the value of `key`, and says what would work.
    pub fn unsupported(&self, key: &str, supported: &str) -> Error {
        let value: String = self.json.get(key).unwrap_or(&Value::Null).to_string().chars().take(200).collect();
        error!(Unsupported, "`{key}` = {value} in {} is not supported; inlay supports {supported}", self.origin)
    }
}
