//! Telling whether some tensors are the weights that a plan was made for.

use xxhash_rust::xxh3::Xxh3;

use super::Plan;
use crate::Result;
use crate::error::ensure;
use crate::ir::Tensor;

/// The checksum of a plan's weights, if the plan was read from a file that has one. Hashing waits
/// until a plan is saved, so a plan and its saved copy differ here alone, and all checksums compare equal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checksum(pub Option<String>);

impl Checksum {
    /// The 128-bit XXH3 hash of the tensors' data laid end to end, in hexadecimal.
    pub fn of(weights: &[Tensor]) -> Self {
        let mut hash = Self::start();
        for weight in weights {
            hash.update(weight.bytes());
        }
        hash.into()
    }

    /// The same hash, for data that comes a piece at a time.
    pub fn start() -> Xxh3 {
        Xxh3::new()
    }
}

impl From<Xxh3> for Checksum {
    fn from(hash: Xxh3) -> Self {
        Self(Some(format!("{:032x}", hash.digest128())))
    }
}

impl PartialEq for Checksum {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Checksum {}

impl Plan {
    /// Checks the number and types of `weights`, and their values if the plan has a checksum.
    pub(crate) fn check_weights(&self, weights: &[Tensor]) -> Result<()> {
        let wanted = self.weights();
        ensure!(wanted.len() == weights.len(), "the plan takes {} weights, not {}", wanted.len(), weights.len());
        for (number, (ty, weight)) in wanted.iter().zip(weights).enumerate() {
            ensure!(weight.ty() == ty, "weight {number} is {}, but the plan takes {ty}", weight.ty());
        }
        ensure!(
            self.checksum.0.is_none() || self.checksum.0 == Checksum::of(weights).0,
            "the weights do not match the plan's checksum: they are damaged, or belong to another plan"
        );
        Ok(())
    }
}
