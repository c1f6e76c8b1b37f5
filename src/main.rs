//! The `eggja` command.
fn main() {}
