//! Model files, and the roofline model's parameters by name.
//!
//! The parameters are found through serde, so a new field of [`Roofline`] is read, written, fitted
//! and swept with no change here, unless it is a share.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CostModel, KernelInfo, Roofline};
use crate::error::{bail, ensure};
use crate::import::sexp::decode;
use crate::{Error, Result};

/// The parameters that lie between 0 and 1.
const SHARES: [&str; 1] = ["overlap"];

/// How well a calibration fits its probes. An error of 0.1 is a factor of 1.1, either way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fit {
    /// The number of kernels that were timed.
    pub probes: usize,
    /// The median error.
    pub median_error: f64,
    /// The mean error.
    pub mean_error: f64,
    /// The largest error.
    pub worst_error: f64,
    /// The mean error of the parameters that the fit started from.
    pub mean_error_before: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Roofline,
}

/// A roofline model as a JSON file holds it. It goes by the file's name.
///
/// ```
/// let text = r#"{"version": 1, "model": "roofline", "parameters": {"launch": 5000}}"#;
/// assert_eq!(eggja::cost::ModelFile::from_json(text, "slow-launch")?.parameters.launch, 5000.0);
/// # Ok::<(), eggja::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `version`, a `model` and its `parameters`")]
#[non_exhaustive]
pub struct ModelFile {
    #[serde(skip)]
    name: String,
    version: u32,
    model: Kind,
    /// The model. A parameter that the file leaves out has its default.
    pub parameters: Roofline,
    /// How well it fits, if it was calibrated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit: Option<Fit>,
}

impl ModelFile {
    /// The version that this release writes.
    pub const FORMAT_VERSION: u32 = 1;

    /// These parameters under this name.
    pub fn new(name: impl Into<String>, parameters: Roofline) -> Self {
        Self { name: name.into(), version: Self::FORMAT_VERSION, model: Kind::Roofline, parameters, fit: None }
    }

    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let text = std::fs::read(path).map_err(|cause| Error::io(path, &cause).at("cost model"))?;
        Self::from_json(&decode(&text).map_err(|error| error.at(format_args!("cost model `{name}`")))?, &name)
    }

    /// Reads JSON, which may have a byte-order mark, and `//`, `#` and `/* */` comments.
    pub fn from_json(text: &str, name: &str) -> Result<Self> {
        let file = Self::parse(&without_comments(text.trim_start_matches('\u{feff}')));
        Ok(Self { name: name.into(), ..file.map_err(|error| error.at(format_args!("cost model `{name}`")))? })
    }

    fn parse(json: &[u8]) -> Result<Self> {
        ensure!(!json.trim_ascii().is_empty(), "the file is empty");
        let refuse = |cause: serde_json::Error| Error::invalid(cause.to_string());
        // A later version may differ in anything, so it is looked at first.
        if let Some(version) = serde_json::from_slice::<Value>(json).map_err(refuse)?["version"].as_u64() {
            let latest = Self::FORMAT_VERSION.into();
            ensure!((1..=latest).contains(&version), "it has format version {version}; this Eggja reads 1 to {latest}");
        }
        let file: Self = serde_json::from_slice(json).map_err(refuse)?;
        file.parameters.parameters().iter().try_for_each(|(name, value)| check(name, *value))?;
        Ok(file)
    }

    /// The text of the file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }
}

impl CostModel for ModelFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        self.parameters.cost(kernel)
    }
}

/// `text` with its comments blanked, so that lines and columns stay where they were.
fn without_comments(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    let (mut at, mut quoted) = (0, false);
    while at < bytes.len() {
        let comment = match bytes[at..] {
            [b'\\', ..] if quoted => {
                at += 1;
                None
            }
            [b'"', ..] => {
                quoted = !quoted;
                None
            }
            _ if quoted => None,
            [b'#', ..] | [b'/', b'/', ..] => Some(text[at..].find(['\n', '\r']).unwrap_or(text.len() - at)),
            [b'/', b'*', ..] => text[at + 2..].find("*/").map(|inside| inside + 4),
            _ => None,
        };
        bytes
            .iter_mut()
            .skip(at)
            .take(comment.unwrap_or(0))
            .filter(|byte| **byte != b'\n')
            .for_each(|byte| *byte = b' ');
        at += comment.unwrap_or(1);
    }
    bytes
}

fn check(name: &str, value: f64) -> Result<()> {
    ensure!(value.is_finite() && value >= 0.0, "`{name}` is {value}; it must be finite and not negative");
    ensure!(value <= Roofline::most(name), "`{name}` is {value}; it is a share, so at most 1");
    Ok(())
}

/// Each number in `fields`, called `name` or `name.position`.
pub(crate) fn numbers(fields: &mut Value) -> Vec<(String, &mut Value)> {
    let mut numbers = Vec::new();
    for (name, value) in fields.as_object_mut().into_iter().flatten() {
        match value {
            Value::Array(each) => {
                numbers.extend(each.iter_mut().zip(0..).map(|(one, at)| (format!("{name}.{at}"), one)))
            }
            _ => numbers.push((name.clone(), value)),
        }
    }
    numbers.sort_by(|a, b| a.0.cmp(&b.0));
    numbers
}

impl Roofline {
    /// Each parameter's name and value, by name. The elements of `byte` are `byte.0` to `byte.2`.
    pub fn parameters(&self) -> Vec<(String, f64)> {
        let mut fields = serde_json::to_value(self).unwrap_or_default();
        numbers(&mut fields).into_iter().map(|(name, value)| (name, value.as_f64().unwrap_or(f64::NAN))).collect()
    }

    /// The value of the parameter called `name`.
    pub fn parameter(&self, name: &str) -> Result<f64> {
        let parameters = self.parameters();
        let Some((_, value)) = parameters.iter().find(|(known, _)| known == name) else {
            let known: Vec<&str> = parameters.iter().map(|(known, _)| &known[..]).collect();
            bail!(Invalid, "the roofline model has no parameter `{name}`; it has {}", known.join(", "));
        };
        Ok(*value)
    }

    /// The model with one parameter changed.
    pub fn with(&self, name: &str, value: f64) -> Result<Self> {
        self.parameter(name)?;
        check(name, value)?;
        let mut fields = serde_json::to_value(self).map_err(Error::internal)?;
        numbers(&mut fields).into_iter().filter(|(known, _)| known == name).for_each(|(_, old)| *old = value.into());
        serde_json::from_value(fields).map_err(|_| Error::invalid("a parameter of the roofline model is not finite"))
    }

    /// The largest value of the parameter called `name`.
    pub(crate) fn most(name: &str) -> f64 {
        if SHARES.contains(&name) { 1.0 } else { f64::INFINITY }
    }
}
