//! Any text is an error or a cost model, which reads back as it is written.
#![no_main]

use eggja::cost::ModelFile;

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Ok(model) = ModelFile::from_json(source, "fuzz") {
        let written = model.to_json();
        assert_eq!(ModelFile::from_json(&written, "fuzz").unwrap().to_json(), written);
    }
});
