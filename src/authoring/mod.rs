//! Tools for the authors of rules: is a rule right, and what did it do to a program?
//!
//! Each result displays as the command line prints it, and has a JSON form.

mod check;

pub use check::{CheckOptions, CheckReport, Counterexample, Failure, RuleCheck, check};

/// The version of the JSON forms in this module.
pub const FORMAT_VERSION: u32 = 1;

/// "1 match", "2 matches".
fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}
