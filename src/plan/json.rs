//! `plan.json`: a plan as text, under a format version. `wire` has the format itself.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Checksum, Plan, wire};
use crate::{Error, Result};

impl Plan {
    /// The version of the `plan.json` format that this release writes for a plan with ranged dimensions. Any other
    /// has version 2. It reads every earlier one too.
    pub const FORMAT_VERSION: u32 = 3;

    /// The text of `plan.json`. A plan does not hold its weights, so the text has their checksum only if
    /// the plan was read with one. [`Optimized::write_to`](crate::Optimized::write_to) always writes one.
    pub fn to_json(&self) -> String {
        text(&wire::File::new(self, &self.checksum))
    }

    /// The text of `plan.json`, with the `checksum` of its weights.
    pub(crate) fn to_json_checked(&self, checksum: &Checksum) -> String {
        text(&wire::File::new(self, checksum))
    }

    /// Reads the text of `plan.json`, and verifies the plan.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let malformed = |cause: serde_json::Error| Error::invalid(format!("not a plan: {cause}"));
        // A later version may differ in any way, so its number is read first.
        let Header { version } = serde_json::from_str(text).map_err(malformed)?;
        wire::check_version(version)?;
        let plan = serde_json::from_str::<wire::File>(text).map_err(malformed)?.into_plan()?;
        plan.verify()?;
        Ok(plan)
    }
}

fn text(file: &wire::File) -> String {
    // Serializing fails only on a variable that no verified plan has.
    serde_json::to_string(file).unwrap_or_default() + "\n"
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        wire::File::new(self, &self.checksum).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Plan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        wire::File::deserialize(deserializer)?.into_plan().map_err(de::Error::custom)
    }
}
