//! Model files, and the roofline model's parameters by name.
//!
//! The parameters are found through serde, so a new field of [`Roofline`] is read, written, fitted
//! and swept with no change here, unless it is a share.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::trees::Trees;
use super::{CostModel, KernelInfo, Roofline};
use crate::error::{bail, ensure};
use crate::import::json;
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
    Trees,
}

/// A roofline model as a JSON file holds it, alone or corrected by fitted trees. It goes by the file's name.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trees: Option<Trees>,
}

impl ModelFile {
    /// The version that this release writes.
    pub const FORMAT_VERSION: u32 = 1;

    /// These parameters under this name.
    pub fn new(name: impl Into<String>, parameters: Roofline) -> Self {
        Self {
            name: name.into(),
            version: Self::FORMAT_VERSION,
            model: Kind::Roofline,
            parameters,
            fit: None,
            trees: None,
        }
    }

    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_json(&json::read(path.as_ref(), "cost model")?, &path.as_ref().display().to_string())
    }

    /// Reads JSON, which may have a byte-order mark, and `//`, `#` and `/* */` comments.
    pub fn from_json(text: &str, name: &str) -> Result<Self> {
        let file = Self::parse(text).map_err(|error| error.at(format_args!("cost model `{name}`")))?;
        Ok(Self { name: name.into(), ..file })
    }

    fn parse(text: &str) -> Result<Self> {
        let file: Self = json::parse(text, Self::FORMAT_VERSION)?;
        file.parameters.parameters().iter().try_for_each(|(name, value)| check(name, *value))?;
        ensure!((file.model == Kind::Trees) == file.trees.is_some(), "the model `trees`, and no other, has `trees`");
        Ok(file)
    }

    /// The model with one parameter changed, under a name that says so.
    pub fn with(&self, parameter: &str, value: f64) -> Result<Self> {
        let name = format!("{} with {parameter} = {value}", self.name);
        Ok(Self { name, parameters: self.parameters.with(parameter, value)?, ..self.clone() })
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
        self.parameters.cost(kernel) * self.trees.as_ref().map_or(1.0, |trees| trees.factor(kernel.features()))
    }
}

fn check(name: &str, value: f64) -> Result<()> {
    ensure!(value.is_finite() && value >= 0.0, "`{name}` is {value}; it must be finite and not negative");
    ensure!(value <= Roofline::most(name), "`{name}` is {value}; it is a share, so at most 1");
    Ok(())
}

/// Each number in `fields`, called `name` or `name.position`.
fn numbers(fields: &mut Value) -> Vec<(String, &mut Value)> {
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
