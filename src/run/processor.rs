//! Telling one processor from another, for what is kept between runs.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// The fields of `/proc/cpuinfo` that tell what a processor can run, on x86, Arm, POWER and RISC-V.
const PROCESSOR_FIELDS: [&str; 8] =
    ["model name", "model", "flags", "Features", "CPU implementer", "CPU part", "cpu", "isa"];

/// What this machine's processor is and can run, where the system tells it.
pub(crate) fn processor() -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    let is_telling =
        |line: &String| line.split_once(':').is_some_and(|(field, _)| PROCESSOR_FIELDS.contains(&field.trim()));
    let first: String = lines.take_while(|line| !line.is_empty()).filter(is_telling).collect();
    (!first.is_empty()).then_some(first)
}
