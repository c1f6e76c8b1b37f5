//! Tools for the authors of rules: is a rule right, and what did it do to a program?
//!
//! Each result displays as the command line prints it, and has a JSON form.

mod bisect;
mod check;
mod miss;
mod study;
mod trace;
mod why;

pub use bisect::{Blame, Suspect, bisect};
pub use check::{CheckOptions, CheckReport, Counterexample, Failure, RuleCheck, Verdict, check};
pub use miss::Miss;
pub use trace::{Chain, RuleUse, Trace, trace};
pub use why::{Outcome, Site, Why, why};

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
