//! Any text is a program or an error.
#![no_main]

use eggja::import::{LoadOptions, text};

libfuzzer_sys::fuzz_target!(|source: &str| {
    let _ = text::parse(source, "no-such-folder/fuzz.eggja", &LoadOptions::default());
});
