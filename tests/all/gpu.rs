//! Futhark for GPUs.
