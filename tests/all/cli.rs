//! The command line, as a user meets it: files, flags, exit codes and messages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use eggja::import::{read_npy, write_npy};
use eggja::{Backend, Tensor};

const DOUBLE: &str = "(dim n 3) (input x f32 [n]) (output y (mul x 2))";
const FILES: [&str; 4] = ["program.fut", "weights.data", "plan.json", "report.json"];
/// A contraction, a row statistic, a gather, a loop and a small kernel.
const MIXED: &str = "(input x f32 [37 48]) (input rows i64 [5]) (input steps i64 []) (input small f32 [2])
    (weight w f32 [48 40] (normal 1 :std 0.2))
    (let activations (softmax (matmul x w)))
    (output picked (loop ((y (gather 0 activations rows))) :count steps (tanh (add y 1))))
    (output negated (neg small))";

/// A folder to work in, with its own build cache.
struct Shell(tempfile::TempDir);

impl Shell {
    fn with(program: &str) -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        shell.write("p.eggja", program);
        shell
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_eggja"));
        command.args(words.split_whitespace()).current_dir(&self.0).env("EGGJA_CACHE_DIR", self.path("cache"));
        command
    }

    fn succeed(&self, words: &str) -> String {
        expect(0, self.command(words).output().unwrap()).0
    }

    fn fail(&self, code: i32, words: &str) -> String {
        expect(code, self.command(words).output().unwrap()).1
    }

    /// Runs with a shell script in place of each of `tools`.
    #[cfg(unix)]
    fn faking(&self, tools: &[(&str, &str)], words: &str) -> Output {
        self.command_faking(tools, words).output().unwrap()
    }

    #[cfg(unix)]
    fn command_faking(&self, tools: &[(&str, &str)], words: &str) -> Command {
        for (tool, script) in tools {
            self.write(&format!("bin/{tool}"), &format!("#!/bin/sh\n{script}\n"));
            let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
            fs::set_permissions(self.path("bin").join(tool), executable).unwrap();
        }
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = self.command(words);
        command.env("PATH", path);
        command
    }
}

/// Stdout and stderr, once the exit code is as expected.
fn expect(code: i32, output: Output) -> (String, String) {
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{stdout}{stderr}");
    (stdout, stderr)
}

#[test]
fn the_printed_command_builds_what_optimize_wrote() {
    let shell = Shell::with(DOUBLE);
    let (table, notes) = expect(0, shell.command("optimize p.eggja --backend c -o").arg("it's out").output().unwrap());
    assert!(["kernels", "bytes moved", "peak memory", "cost"].iter().all(|row| table.contains(row)), "{table}");
    assert_eq!(notes, "", "there is no progress line off a terminal");
    let report = shell.json("it's out/report.json");
    for key in ["cost", "selection_cost", "lower_bound", "kernels", "peak_bytes", "stop_reason", "seconds"] {
        assert!(!report[key].is_null(), "{key}");
    }
    let script = format!("{} && echo '[1, 2, 3]' | \"it's out/program\"", table.lines().last().unwrap());
    let (printed, _) = expect(0, Command::new("sh").args(["-c", &script]).current_dir(&shell.0).output().unwrap());
    let values = printed.trim().trim_matches(['[', ']']).split(", ").map(|value| value.replace("f32", "").parse());
    assert_eq!(values.collect::<Result<Vec<f64>, _>>().unwrap(), [2.0, 4.0, 6.0]);
}

#[test]
fn every_engine_runs_the_given_inputs_from_the_source_or_the_saved_plan() {
    let shell = Shell::with(DOUBLE);
    shell.write("in/notes.txt", "");
    write_npy(shell.path("in/x.npy"), &Tensor::from_f32(&[2], &[1.5, -4.0]).unwrap()).unwrap();
    shell.succeed("optimize p.eggja --inputs in -o saved");
    fs::rename(shell.path("saved/plan.json"), shell.path("saved/other.json")).unwrap();
    assert!(shell.succeed("run saved/other.json --engine plan").starts_with("y: f32[2] = ["));
    fs::rename(shell.path("saved/other.json"), shell.path("saved/plan.json")).unwrap();
    let sources = [
        "p.eggja --engine reference",
        "p.eggja --engine plan --verify",
        "p.eggja --verify",
        "p.eggja --engine futhark",
    ];
    for source in sources.into_iter().chain(["saved", "saved --engine futhark", "saved/plan.json --engine plan"]) {
        shell.write("out/output_1.npy", "from a program with two outputs");
        let printed = shell.succeed(&format!("run {source} --inputs in --outputs out --runs 3"));
        assert!(printed.starts_with("y: f32[2] = [3.0, -8.0]\n") && printed.contains("3 runs: median"), "{printed}");
        assert_eq!(read_npy(shell.path("out/output_0.npy")).unwrap().to_f64(), [3.0, -8.0]);
        assert_eq!(fs::read_dir(shell.path("out")).unwrap().count(), 1);
    }
    assert!(shell.fail(1, "run saved --verify").contains("optimized already"));
    assert!(shell.fail(1, "run saved --strategy eager").contains("optimized already"));
}

#[test]
fn drawn_inputs_depend_only_on_the_seed() {
    let shell = Shell::with(DOUBLE);
    let run = |seed| shell.succeed(&format!("run p.eggja --engine plan --seed {seed}"));
    assert!(run(1) == run(1) && run(1) != run(2));
}

#[test]
fn bad_input_exits_1_and_bad_usage_exits_2() {
    let shell = Shell::with(DOUBLE);
    shell.write("bad.eggja", "(input x f32 [3])\n(output y (exq x))");
    for (words, cause) in [
        ("optimize missing.onnx -o out", "missing.onnx"),
        ("optimize bad.eggja -o out", "bad.eggja:2:12"),
        ("optimize p.eggja -o p.eggja", "not a folder"),
        ("optimize p.eggja -o out --memory-limit 1", "the least peak found is 12 bytes"),
        ("optimize p.eggja -o out --donate z", "`z`"),
        ("optimize p.eggja -o out --dim n=1 --dim n=2", "both 1 and 2"),
        ("optimize p.eggja -o out --disable-rule bufer-removal", "buffer-removal"),
        ("optimize p.eggja -o out --rules none.rules", "none.rules"),
        ("optimize p.eggja -o out --cost bad.eggja", "bad.eggja"),
        ("run p.eggja --inputs nowhere --outputs out", "nowhere"),
        ("extract p.eggja", "p.eggja"),
    ] {
        let message = shell.fail(1, words);
        assert!(message.starts_with("error: ") && message.contains(cause), "{words}: {message}");
        assert!(!shell.path("out").exists(), "{words}");
    }
    for flags in
        ["--dim n", "--memory-limit lots", "--backend metal", "--threads 0", "--target-version 0.24", "--runs 0"]
    {
        shell.fail(2, &format!("run p.eggja {flags}"));
    }
    for words in ["", "optimise", "optimize p.eggja", "extract p.json --time-limit=-1"] {
        shell.fail(2, words);
    }
}

#[test]
fn a_failed_run_leaves_earlier_outputs_whole() {
    let shell = Shell::with(DOUBLE);
    shell.succeed("optimize p.eggja -o out");
    let before = FILES.map(|name| shell.read(&format!("out/{name}")));
    shell.fail(1, "optimize p.eggja -o out --dim n=9 --memory-limit 0");
    // The last file cannot be written, so the first three must not be either.
    fs::rename(shell.path("out/report.json"), shell.path("report.json")).unwrap();
    fs::create_dir(shell.path("out/report.json")).unwrap();
    assert!(shell.fail(1, "optimize p.eggja -o out --dim n=9").contains("report.json"));
    fs::remove_dir(shell.path("out/report.json")).unwrap();
    fs::rename(shell.path("report.json"), shell.path("out/report.json")).unwrap();
    assert_eq!(FILES.map(|name| shell.read(&format!("out/{name}"))), before);
    assert_eq!(fs::read_dir(shell.path("out")).unwrap().count(), FILES.len());
}

#[test]
fn an_index_out_of_bounds_fails_on_every_engine() {
    let shell = Shell::with("(input x f32 [3]) (input at i64 [2] :default [0 3]) (output y (gather 0 x at))");
    for engine in ["reference", "plan", "futhark --backend c", "native"] {
        let message = shell.fail(1, &format!("run p.eggja --engine {engine} --outputs out"));
        assert!(message.contains("p.eggja") && !shell.path("out").exists(), "{message}");
    }
}

#[cfg(unix)]
#[test]
fn two_runs_share_the_cache_and_a_third_builds_nothing() {
    let shell = Shell::with(DOUBLE);
    let start = || shell.command("run p.eggja --backend c --verify").stdout(Stdio::piped()).spawn().unwrap();
    let [first, second] = [start(), start()].map(|child| expect(0, child.wait_with_output().unwrap()).0);
    assert_eq!(first, second);
    assert_eq!(
        fs::read_dir(shell.path("cache")).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(),
        1
    );
    let only_version = ("futhark", r#"[ "$1" = --version ] && PATH="${PATH#*:}" exec futhark --version"#);
    assert_eq!(expect(0, shell.faking(&[only_version], "run p.eggja --backend c --verify")).0, first);
    expect(1, shell.faking(&[only_version], "run p.eggja --backend c --dim n=4"));
}

#[cfg(unix)]
#[test]
fn a_failing_compiler_is_quoted() {
    let shell = Shell::with(DOUBLE);
    let broken = ("futhark", r#"[ "$1" = --version ] && echo Futhark 0.25.9. && exit; echo out of runes >&2; exit 3"#);
    let (_, message) = expect(1, shell.faking(&[broken], "run p.eggja --engine futhark --outputs out"));
    assert!(message.contains("futhark multicore") && message.contains("out of runes"), "{message}");
    assert!(!shell.path("out").exists());
    assert_eq!(fs::read_dir(shell.path("cache")).unwrap().count(), 0);
}

#[cfg(unix)]
#[test]
fn without_clang_gcc_builds_and_a_warning_says_so() {
    let output = Shell::with(DOUBLE).faking(&[("clang", "exit 127")], "run p.eggja --backend c --verify");
    let (_, notes) = expect(0, output);
    assert!(notes.starts_with("warning: ") && notes.contains("clang"), "{notes}");
}

#[test]
fn a_compiler_command_may_have_flags_and_other_flags_get_another_build() {
    let shell = Shell::with(DOUBLE);
    let builds = |cc: &str| {
        expect(0, shell.command("run p.eggja --backend c --verify --cc").arg(cc).output().unwrap());
        fs::read_dir(shell.path("cache")).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
    };
    assert_eq!(["clang -O0 '-DSAID=a b'", "clang -O0 '-DSAID=a b'", "clang -O0"].map(builds), [1, 1, 2]);
}

/// Waits until `condition` holds. The limit only keeps a failing test from hanging.
#[track_caller]
fn eventually(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..12_000 {
        if condition() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never came about that {what}");
}

#[cfg(target_os = "linux")]
#[test]
fn killing_a_run_leaves_no_process_and_no_staging_folder() {
    const HANG: &str = r#"sleep 1000 & echo $! > $NOTE.new; mv $NOTE.new $NOTE; wait"#;
    let version = r#"[ "$1" = --version ] && echo Futhark 0.25.9. && exit"#;
    let building = format!("{version}; {HANG}");
    let running = format!("{version}; printf '#!/bin/sh\\n%s' '{HANG}' > program; chmod +x program");
    for (futhark, kept) in [(&building, 0), (&running, 1)] {
        for signal in ["TERM", "KILL"] {
            let shell = Shell::with(DOUBLE);
            fs::create_dir(shell.path("tmp")).unwrap();
            let mut command = shell.command_faking(&[("futhark", futhark)], "run p.eggja --backend c --runs 1");
            let mut eggja = command.env("NOTE", shell.path("pid")).env("TMPDIR", shell.path("tmp")).spawn().unwrap();
            eventually("the tool started", || shell.path("pid").exists());
            let process = format!("/proc/{}/cmdline", String::from_utf8(shell.read("pid")).unwrap().trim());
            expect(0, Command::new("sh").arg("-c").arg(format!("kill -s {signal} {}", eggja.id())).output().unwrap());
            assert!(!eggja.wait().unwrap().success());

            let folders =
                |name| fs::read_dir(shell.path(name)).unwrap().flatten().filter(|at| at.path().is_dir()).count();
            eventually("the tool's child died", || fs::read(&process).unwrap_or_default().is_empty());
            eventually("the staging folders went", || (folders("cache"), folders("tmp")) == (kept, 0));
        }
    }
}

#[test]
fn without_a_compiler_the_plan_engine_runs_unless_another_is_asked_for() {
    let shell = Shell::with(DOUBLE);
    let bare = |words| shell.command(words).env("PATH", shell.path("none")).output().unwrap();
    assert!(expect(0, bare("run p.eggja --verify")).1.contains("plan engine"));
    assert!(expect(1, bare("run p.eggja --engine futhark")).1.contains("`futhark` is not on PATH"));
    for words in ["run p.eggja --engine native", "build p.eggja -o out"] {
        assert!(expect(1, bare(words)).1.contains("no working C compiler was found"));
    }
}

#[cfg(unix)]
#[test]
fn the_native_engine_runs_unless_a_flag_is_futharks_alone() {
    let shell = Shell::with(DOUBLE);
    shell.succeed("optimize p.eggja -o saved");
    shell.succeed("optimize p.eggja -o sequential --backend c");
    let broken = ("futhark", r#"[ "$1" = --version ] && echo Futhark 0.25.9. && exit; echo out of runes >&2; exit 3"#);
    for source in ["p.eggja", "saved", "sequential --engine native"] {
        let (printed, notes) = expect(0, shell.faking(&[broken], &format!("run {source} --profile")));
        assert!(notes.is_empty() && printed.contains("100.0%") && printed.contains("total"), "{printed}{notes}");
    }
    for source in ["p.eggja --backend multicore", "p.eggja --mangle-names", "sequential"] {
        assert!(expect(1, shell.faking(&[broken], &format!("run {source}"))).1.contains("out of runes"));
    }
    assert!(shell.fail(1, "run p.eggja --engine native --backend cuda").contains("takes no Futhark back end"));
    assert!(shell.fail(1, "run p.eggja --engine plan --profile").contains("needs the native engine"));
    assert!(shell.fail(1, "build p.eggja -o out --backend c").contains("`--backend` is for Futhark"));
}

#[test]
fn every_futhark_setting_changes_the_program_and_keeps_it_legal() {
    let shell = Shell::with(MIXED);
    let emitted = |flags: &str| {
        shell.succeed(&format!("optimize p.eggja -o out {flags}"));
        expect(0, Command::new("futhark").arg("check").arg(shell.path("out/program.fut")).output().unwrap());
        String::from_utf8(shell.read("out/program.fut")).unwrap()
    };
    let code = |text: &str| String::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("--")));
    let usual = emitted("");
    for flags in ["--emit-safety-checks", "--inline-threshold 1000000", "--vectorize-threshold 1000", "--backend cuda"]
    {
        assert_ne!(code(&emitted(flags)), code(&usual), "{flags}");
    }
    assert_ne!(emitted("--target-version 0.26"), usual);
    let commented = emitted("--emit-comments");
    assert!(commented.len() > usual.len() && code(&commented) == code(&usual));
    assert!(usual.contains("steps") && !code(&emitted("--mangle-names")).contains("steps"));
}

#[test]
fn every_back_end_gets_through_the_futhark_compiler() {
    let shell = Shell::with(MIXED);
    for backend in Backend::ALL.iter().map(|backend| backend.name()) {
        shell.succeed(&format!("optimize p.eggja -o {backend} --backend {backend}"));
        let mut futhark = Command::new("futhark");
        expect(
            0,
            futhark.args([backend, "--library", "program.fut"]).current_dir(shell.path(backend)).output().unwrap(),
        );
        assert!(String::from_utf8(shell.read(&format!("{backend}/program.h"))).unwrap().contains("futhark_entry_main"));
    }
    let run = shell.command("run p.eggja --backend opencl --verify --cc").arg("clang -O0").output().unwrap();
    assert!(expect(0, run).0.contains("verified"));
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    let shell = Shell::with(MIXED);
    shell.succeed("optimize p.eggja -o first");
    shell.write("elsewhere/q.eggja", MIXED);
    shell.succeed("optimize elsewhere/q.eggja -o second");
    for name in &FILES[..3] {
        assert!(shell.read(&format!("first/{name}")) == shell.read(&format!("second/{name}")), "{name}");
    }
}

#[test]
fn the_exported_selection_problem_has_the_optimizers_answer() {
    let shell = Shell::with(MIXED);
    shell.succeed("optimize p.eggja -o out --export-egraph egraph.json --export-selection selection.json");
    let extract =
        |file| serde_json::from_str::<serde_json::Value>(&shell.succeed(&format!("extract {file} --json"))).unwrap();
    let (answer, report) = (extract("selection.json"), shell.json("out/report.json"));
    let ratio = answer["cost"].as_f64().unwrap() / report["selection_cost"].as_f64().unwrap();
    assert!((ratio - 1.0).abs() < 0.01, "{ratio}");
    assert!(!extract("egraph.json")["choices"].as_object().unwrap().is_empty());
    assert!(shell.succeed("extract selection.json --time-limit 5").contains("optimal"));
}

#[test]
fn a_rule_file_can_replace_a_disabled_stock_rule() {
    let shell = Shell::with("(input x f32 [64 64]) (output y (exp (tanh (sin x))))");
    let kernels = |flags: &str| {
        shell.succeed(&format!("optimize p.eggja -o out {flags}"));
        shell.json("out/report.json")["kernels"].as_u64().unwrap()
    };
    shell.write(
        "own.rules",
        r#"(rule buffer-removal :exact "Mine." (load (bufferize ?o ?x)) => ?x :when (removable ?o))"#,
    );
    let disabled = "--disable-rule buffer-removal";
    let flags = ["", disabled, "--no-default-rules", &format!("{disabled} --rules own.rules")];
    assert_eq!(flags.map(kernels), [1, 3, 3, 1]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let shell = Shell::with(DOUBLE);
    for (code, words) in
        [(0, "completions bash"), (0, "print p.eggja"), (0, "optimize p.eggja -o out"), (1, "print none")]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = shell.command(words).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(code), "{words}");
    }
    assert!(shell.succeed("completions zsh").contains("--memory-limit"));
}

#[test]
fn every_example_is_right_at_small_odd_sizes() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let files = fs::read_dir(examples).unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "eggja")) {
        let source = fs::read_to_string(path).unwrap();
        let dims = source.lines().filter_map(|line| line.strip_prefix("(dim ")?.split(' ').next());
        let flags = String::from_iter(dims.zip([37, 19, 23]).map(|(dim, extent)| format!(" --dim {dim}={extent}")));
        assert!(
            Shell::with(&source).succeed(&format!("run p.eggja --engine plan --verify{flags}")).contains("verified")
        );
    }
}

#[cfg(unix)]
#[test]
fn the_manual_calls_a_program_from_the_shell_and_from_c() {
    let shell = Shell::with("");
    let page = include_str!("../../docs/futhark.md").split("## From Python").next().unwrap();
    let script = String::from_iter(page.split("```sh\n").skip(1).filter_map(|block| block.split("```").next()));
    let binaries = Path::new(env!("CARGO_BIN_EXE_eggja")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let (printed, _) =
        expect(0, Command::new("sh").args(["-ec", &script]).env("PATH", path).current_dir(&shell.0).output().unwrap());
    assert!(printed.contains("[[4.0") && printed.ends_with("4 5 0 0\n"), "{printed}");
}
