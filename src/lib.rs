//! Eggja.
