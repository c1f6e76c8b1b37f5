//! The Futhark as text: it has no warnings, shares its functions, and builds whatever its number of weights.

use std::fmt::Write;
use std::process::Command;

use eggja::import::{self, LoadOptions, text};
use eggja::{Backend, Dump, Optimized, Options, Program};

use crate::property::generate::generate;

fn optimize(source: &str) -> Optimized {
    eggja::optimize(&text::parse(source, "test.eggja", &LoadOptions::default()).unwrap(), &Options::default()).unwrap()
}

#[test]
fn futhark_has_nothing_to_warn_of() {
    let files = ["examples", "tests/programs"].into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let paths =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|kind| kind == "eggja"));
    let mut programs = Vec::from_iter(paths.map(|path| import::load(path, &LoadOptions::default()).unwrap()));
    programs.extend((0..40).map(|seed| generate(seed..seed + 1).program));
    let folder = tempfile::tempdir().unwrap();
    for backend in [Backend::Multicore, Backend::Cuda] {
        let mut options = Options::default();
        options.futhark.backend_target = backend.name().into();
        let module = |(number, program): (usize, &Program)| {
            let text = eggja::optimize(program, &options).unwrap().futhark().replace("entry main", "def main");
            format!("module m{number} = {{\n{text}}}\n")
        };
        let path = folder.path().join("all.fut");
        std::fs::write(&path, programs.iter().enumerate().map(module).collect::<String>()).unwrap();
        let said = Command::new("futhark").args(["check", "--Werror"]).arg(&path).output().unwrap();
        assert!(
            said.status.success() && said.stderr.is_empty(),
            "{backend}: {}",
            String::from_utf8_lossy(&said.stderr)
        );
    }
}

#[test]
fn kernels_that_differ_only_in_offsets_are_one_function() {
    let mut source = "(input xs f32 [30 8 16]) (input h f32 [8 16]) (weight w f32 [16 16] (normal 1))".to_string();
    for step in 0..30 {
        write!(source, "(let h (pin (tanh (add (reshape [8 16] (slice 0 {step} 1 xs)) (matmul h w)))))").unwrap();
    }
    let optimized = optimize(&(source + "(output y h)"));
    assert!(optimized.plan().kernels() >= 30);
    let functions = optimized.futhark().lines().filter(|line| line.starts_with("def k")).count();
    assert!(functions <= 3, "{}", optimized.futhark());
}

#[test]
fn a_thousand_weights_build_with_the_printed_command() {
    let mut source = "(input x f32 [32])".to_string();
    for number in 0..1000 {
        write!(source, "(weight w{number} f32 [32] (normal {number})) (let x (pin (max (neg x) w{number})))").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("many.eggja"), source + "(output y x)").unwrap();
    let eggja = |arguments: &str| {
        let done =
            Command::new(env!("CARGO_BIN_EXE_eggja")).args(arguments.split(' ')).current_dir(&folder).output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    };
    let printed = eggja("optimize many.eggja -o out --backend c");
    assert!(
        std::fs::read_to_string(folder.path().join("out/program.fut")).unwrap().matches(": [32]f32)").count() > 1000
    );
    // Only clang's front end limits the arguments, and optimizing would take minutes.
    let command = printed.lines().last().unwrap().replace("-O3", "-O0");
    let built = Command::new("sh").args(["-c", &command]).current_dir(&folder).output().unwrap();
    assert!(built.status.success() && built.stderr.is_empty(), "{}", String::from_utf8_lossy(&built.stderr));
    assert!(folder.path().join("out/program").is_file());
}

#[test]
fn the_architecture_page_shows_what_each_stage_prints() {
    let page = std::fs::read_to_string("ARCHITECTURE.md").unwrap();
    for stage in Dump::ALL {
        let arguments = ["optimize", "examples/row_sums.eggja", "--vector-bytes", "32", "--dump", stage.name()];
        let done = Command::new(env!("CARGO_BIN_EXE_eggja")).args(arguments).output().unwrap();
        let (said, after) =
            (String::from_utf8(done.stdout).unwrap(), page.split_once(&format!("**`{stage}`")).unwrap().1);
        let shown = after.split("```").nth(1).unwrap().strip_prefix("text\n").unwrap();
        assert!(done.status.success() && shown.lines().count() >= 3 && said.contains(shown), "{stage}:\n{said}");
    }
}
