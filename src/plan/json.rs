//! `plan.json`: a plan as text, under a format version.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::error::bail;
use crate::ir::{Input, Tensor, TensorType};
use crate::{Error, Result};

impl Plan {
    /// The version of the `plan.json` format that this release reads and writes.
    pub const FORMAT_VERSION: u32 = 1;

    /// The text of `plan.json`.
    pub fn to_json(&self) -> String {
        // Serializing fails only on maps with keys that are not text, and a plan has no maps.
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }

    /// Reads the text of `plan.json`, and verifies the plan.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let malformed = |cause: serde_json::Error| Error::invalid(format!("not a plan: {cause}"));
        let Header { version } = serde_json::from_str(text).map_err(malformed)?;
        if version != Self::FORMAT_VERSION {
            bail!(
                Unsupported,
                "the plan has format version {version}, but this release reads {}",
                Self::FORMAT_VERSION
            );
        }
        let plan: Self = serde_json::from_str(text).map_err(malformed)?;
        plan.verify()?;
        Ok(plan)
    }
}

/// An [`Input`] with its values as base64 of their little-endian bytes.
#[derive(Serialize, Deserialize)]
struct SavedInput {
    name: String,
    ty: TensorType,
    donated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fixed: Option<String>,
}

impl SavedInput {
    fn new(input: &Input) -> Self {
        let text = |value: &Option<Tensor>| value.as_ref().map(|tensor| STANDARD.encode(tensor.bytes()));
        let (default, fixed) = (text(&input.default), text(&input.fixed));
        Self { name: input.name.clone(), ty: input.ty.clone(), donated: input.donated, default, fixed }
    }

    fn open(self) -> Result<Input> {
        let tensor = |text: String| {
            let bytes = STANDARD.decode(text).map_err(|cause| Error::invalid(cause.to_string()));
            let tensor = bytes.and_then(|bytes| Tensor::from_bytes(self.ty.clone(), bytes));
            tensor.map_err(|error| error.at(format_args!("the value of input `{}`", self.name)))
        };
        let (default, fixed) = (self.default.map(tensor).transpose()?, self.fixed.map(tensor).transpose()?);
        Ok(Input { name: self.name, ty: self.ty, donated: self.donated, default, fixed })
    }
}

/// The serde form of a plan's inputs.
pub(super) mod inputs {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::{Input, SavedInput};

    pub fn serialize<S: Serializer>(inputs: &[Input], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(inputs.iter().map(SavedInput::new))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Input>, D::Error> {
        let saved = Vec::<SavedInput>::deserialize(deserializer)?;
        saved.into_iter().map(|input| input.open().map_err(de::Error::custom)).collect()
    }
}
