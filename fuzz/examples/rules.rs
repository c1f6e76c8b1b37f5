//! Any text is a set of rules or an error.
#![no_main]

use eggja::rules::RuleSet;

libfuzzer_sys::fuzz_target!(|source: &str| {
    let _ = RuleSet::empty().add_text("fuzz.rules", source);
});
