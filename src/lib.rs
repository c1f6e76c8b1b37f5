//! Eggja.

pub mod extract;
