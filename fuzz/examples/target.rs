//! Any text is an error or a target, for which a small program is planned within its bounds or refused.
#![no_main]

use eggja::{ErrorKind, Machine, Options, import};

const PROGRAM: &str = "(input x f32 [9 40]) (input w f32 [40 33]) (output y (softmax (matmul x w)))";

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Ok(machine) = Machine::from_json(source, "fuzz") {
        let (program, mut options) = (import::text::parse(PROGRAM, "fuzz", &Default::default()).unwrap(), Options::default());
        options.machine = machine;
        match eggja::optimize(&program, &options) {
            Ok(optimized) => assert!(options.machine.local_bytes.is_none_or(|most| optimized.plan().local_bytes() <= most)),
            Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{error}"),
        }
    }
});
