//! Guards and functions for narrow types.

use super::Functions;

pub(super) fn define(_all: &mut Functions) {}
