//! How the weights that a kernel reads are encoded.

use super::Operand;
use crate::kernel::{Cone, Profile};
use crate::saturate::{ClassId, Space};

/// Sets the layout of each weight of `cone`, whose loads are `operands` and whose nodes are `classes`.
pub(super) fn arrange(_: &Space, _: &Profile, _: &mut Cone, _: &mut [Operand], _: &[ClassId]) {}
