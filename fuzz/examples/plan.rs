//! Any text is an error or a verified plan, which reads back as it is written.
#![no_main]

use eggja::plan::Plan;

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Ok(plan) = Plan::from_json(source) {
        let written = plan.to_json();
        assert_eq!(Plan::from_json(&written).unwrap().to_json(), written);
    }
});
