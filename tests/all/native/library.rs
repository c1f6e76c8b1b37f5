//! Built C libraries, in C programs: under the sanitizers, on Arm, across a fork, and two at once.

use std::fs;
use std::path::Path;
use std::process::Command;

use eggja::import::draw_inputs;
use eggja::session::{LibraryOptions, write_c_library};
use eggja::{Options, Program, Tensor, mismatch};

use super::{PARALLEL, options, parse, refused};
use crate::onnx::cases::traps;
use crate::property::generate::generate;

/// What `script` prints in `folder`. It must succeed.
pub fn shell(folder: &Path, script: &str) -> String {
    let binaries = Path::new(env!("CARGO_BIN_EXE_eggja")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder).env("PATH", path).env("EGGJA_CACHE_DIR", options().cache.unwrap());
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn library_options() -> LibraryOptions {
    let mut library = LibraryOptions::default();
    library.cache = options().cache;
    library
}

/// The text of `program`, with its inputs and outputs renamed so that it can stand beside others.
fn renamed(program: &Program, prefix: &str) -> String {
    let rename = |(number, line): (usize, &str)| {
        let Some((head @ ("(input" | "(output"), rest)) = line.split_once(' ') else { return format!("{line}\n") };
        let length = if rest.starts_with('"') {
            rest.find("\" ").unwrap_or(rest.len() - 2) + 1
        } else {
            rest.find([' ', ')']).unwrap()
        };
        match (head, rest.split_at(length)) {
            ("(input", (name, rest)) => format!("(input {prefix}{number}{rest}\n(let {name} {prefix}{number})\n"),
            (_, (name, ")")) => format!("(output {prefix}{number} {name})\n"),
            (_, (_, rest)) => format!("(output {prefix}{number}{rest}\n"),
        }
    };
    program.to_string().lines().enumerate().map(rename).collect()
}

/// Builds the traps, some random programs and a parallel one as one library, since each build takes long, and runs
/// `replay.c` on it. The library is compiled by `compiler`, and the program is started by `start`.
fn replay(compiler: &str, processor: &str, start: &str) {
    let (random, parallel) = (generate(0..4), parse(PARALLEL));
    let mut parts = Vec::from_iter(traps().map(|(name, _, program, inputs, answers)| (name, program, inputs, answers)));
    for (name, inputs, program) in [
        ("parallel", draw_inputs(&parallel, 0).unwrap(), parallel),
        ("random", random.inputs.clone(), random.program.clone()),
    ] {
        let answers = program.run(&inputs).unwrap();
        parts.push((name.into(), program, inputs, answers));
    }
    let program =
        parse(&String::from_iter(parts.iter().zip(0..).map(|(part, at)| renamed(&part.1, &format!("part{at}.")))));

    let (folder, mut library, mut options) = (tempfile::tempdir().unwrap(), library_options(), Options::default());
    (library.c_compiler, library.processor, options.threads) = (Some(compiler.into()), processor.into(), Some(4));
    write_c_library(&program, &options, &library, &folder).unwrap();
    fs::write(folder.path().join("replay.c"), include_str!("replay.c")).unwrap();
    for (number, input) in parts.iter().flat_map(|(_, _, inputs, _)| inputs).enumerate() {
        fs::write(folder.path().join(format!("{number}.in")), input.bytes()).unwrap();
    }
    shell(folder.path(), &format!("{compiler} replay.c -o replay -pthread -L. -lmodel -Wl,-rpath,'$ORIGIN'; {start}"));

    let mut files = (0..).map(|number| fs::read(folder.path().join(format!("{number}.out"))).unwrap());
    for (name, _, _, answers) in &parts {
        let read = |answer: &Tensor| Tensor::from_bytes(answer.ty().clone(), files.next().unwrap()).unwrap();
        let outputs = Vec::from_iter(answers.iter().map(read));
        let fault = if name == "random" { random.judge(Ok(outputs)).err() } else { mismatch(&outputs, answers) };
        assert_eq!(fault, None, "{name}");
    }
}

// The sanitizers of older compilers cannot start under the address randomization of newer kernels.
#[test]
fn traps_are_right_under_the_address_sanitizer() {
    replay("clang -O1 -fsanitize=address", "native", "setarch -R ./replay");
}

#[test]
fn traps_are_right_under_the_thread_sanitizer() {
    replay("clang -O1 -fsanitize=thread", "portable", "setarch -R ./replay");
}

#[test]
fn traps_are_right_on_arm() {
    replay("aarch64-linux-gnu-gcc", "neon", "qemu-aarch64 -L /usr/aarch64-linux-gnu ./replay");
}

#[test]
fn a_forked_child_runs_and_closes_the_session() {
    let (folder, program) = (tempfile::tempdir().unwrap(), parse(PARALLEL));
    write_c_library(&program, &Options::default(), &library_options(), &folder).unwrap();
    for (number, input) in draw_inputs(&program, 0).unwrap().iter().enumerate() {
        fs::write(folder.path().join(format!("{number}.in")), input.bytes()).unwrap();
    }
    fs::write(folder.path().join("replay.c"), include_str!("replay.c")).unwrap();
    let script = "cc replay.c -o replay -pthread -L. -lmodel -Wl,-rpath,'$ORIGIN'
        for turn in $(seq 20); do timeout 300 ./replay fork; done";
    shell(folder.path(), script);
}

#[test]
fn two_models_link_into_one_program_and_name_each_misuse() {
    let folder = tempfile::tempdir().unwrap();
    let pick = r#"(input at i64 [1]) (weight w f32 [3] [5 6 7]) (output "*/ ??/ \" %s é" (gather 0 w at))"#;
    let step = "(input state f32 [2] :donate true) (input by f32 [] :default 10) (output next (add state by))";
    for (name, text) in [("pick.eggja", pick), ("step.eggja", step), ("main.c", include_str!("two_models.c"))] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    shell(
        folder.path(),
        "eggja build pick.eggja -o . --name pick; eggja build step.eggja -o . --name step --cpu portable",
    );
    shell(folder.path(), "head -c 100 pick.weights > short.weights; c++ -fsyntax-only -x c++ pick.h");
    let wanted = [
        "open: step.weights: these are the weights of another build; use the file that was written with this library",
        "open: short.weights: the file is truncated or damaged: it has 100 bytes, not 128",
        "open: pick.h: this is not a weights file of the kind that this library was built with",
        "open: none.weights: No such file or directory",
        "run: computing `*/ ??/ \" %s é`: index 3 is out of bounds for an axis of 3",
        "run: input `at` is i32[1], but i64[1] was expected",
        "run: input `at` is i64[1, 1], but i64[1] was expected",
        "run: no input is called `z`",
        "run: input `at` has no data",
        "run: no value for input `at` (i64[1])",
        "run: `*/ ??/ \" %s é` is written, but shares memory with `at`",
        "run: ok",
        "step: ok",
        "step: ok",
        "7 21 22",
    ];
    let linked = "clang -O0 main.c -L. -lpick -lstep -Wl,-rpath,'$ORIGIN'; ./a.out";
    let compiled = "gcc -std=c11 -Wno-psabi -c pick.c step.c; gcc -O0 main.c pick.o step.o -pthread -lm; ./a.out";
    for script in [linked, compiled] {
        assert_eq!(Vec::from_iter(shell(folder.path(), script).lines()), wanted);
    }
    for exports in ["nm -D --defined-only -j libpick.so", "nm -g --defined-only -j pick.o"] {
        assert_eq!(shell(folder.path(), exports), "pick_close\npick_error\npick_open\npick_run\n");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_library_refuses_to_open_on_a_processor_that_lacks_its_instructions() {
    let folder = tempfile::tempdir().unwrap();
    let main = r#"#include <stdio.h>
        #include "model.h"
        int main(void) { puts(model_open("model.weights", 1) ? "opened" : model_error()); }"#;
    fs::write(folder.path().join("main.c"), main).unwrap();
    fs::write(folder.path().join("p.eggja"), "(input x f32 [64]) (output y (exp x))").unwrap();
    let script = "eggja build p.eggja -o . --cpu avx512 >&2; cc main.c -L. -lmodel -Wl,-rpath,'$ORIGIN'
        qemu-x86_64 -cpu Nehalem a.out; qemu-x86_64 -cpu Haswell a.out";
    let wanted =
        ["AVX", "AVX-512"].map(|set| format!("this library was built for {set}, which this processor lacks\n"));
    assert_eq!(shell(folder.path(), script), wanted.concat());
}

/// A library maps only the weights that it was built with, so this pins the format for whoever reads the file.
#[test]
fn the_weights_file_keeps_its_format() {
    let folder = tempfile::tempdir().unwrap();
    let program = parse("(input at i64 [1] :default [1]) (weight w f32 [3] [5 6 7]) (output y (gather 0 w at))");
    write_c_library(&program, &Options::default(), &library_options(), &folder).unwrap();
    let fixture = Path::new("tests/fixtures/weights-v1.weights");
    assert_eq!(fs::read(folder.path().join("model.weights")).unwrap(), fs::read(fixture).unwrap());
}

#[test]
fn a_bad_name_or_processor_is_refused_before_anything_is_written() {
    let (folder, program) = (tempfile::tempdir().unwrap(), parse("(input x f32 []) (output x)"));
    let cases = [
        ("my-model", "native", "`my-model` cannot name a C library"),
        ("../up", "native", "cannot name a C library"),
        ("model", "z80 -O0", "is not the name of a processor"),
        ("model", "z80", "cannot build for the processor `z80`"),
    ];
    for (name, processor, cause) in cases {
        let mut library = library_options();
        (library.name, library.processor) = (name.into(), processor.into());
        refused(write_c_library(&program, &Options::default(), &library, &folder), cause);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}

#[test]
fn the_manual_builds_a_library_and_calls_it() {
    let page = include_str!("../../../docs/native.md").split("## A C library").nth(1).unwrap();
    let block = |fence: &str| page.split(fence).nth(1).unwrap().split("```").next().unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("main.c"), block("```c\n")).unwrap();
    std::os::unix::fs::symlink(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"), folder.path().join("examples"))
        .unwrap();
    assert!(shell(folder.path(), block("```sh\n")).ends_with("0.5 0.5\n"));
}
