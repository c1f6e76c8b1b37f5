//! The C compiler: finding it, the flags that it takes, and what tells its builds from another's.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::AtomicBool;

use super::cache;
use super::process::run_tool;
use crate::error::bail;
use crate::{Error, ErrorKind, Result};

/// In order of preference. Only clang keeps a tile of scalar accumulators in vector registers.
pub(crate) const CANDIDATES: [&str; 4] = ["clang", "gcc", "cc", "zig cc"];

/// The flags that emitted code is written for.
///
/// - Without `-mprefer-vector-width`, compilers use half of each AVX-512 register on Intel.
/// - Emitted code says where a multiply and an add are fused. A compiler that fused others would change answers.
/// - Futhark nests one bracket for each weight, and clang stops at 256.
pub(super) const FLAGS: &str =
    "-O3 -march=native -mprefer-vector-width=512 -ffp-contract=off -fbracket-depth=16384 -std=c99";

/// The flags that some compiler or processor lacks, each with its spellings in order of preference.
const OPTIONAL_FLAGS: [&[&str]; 3] =
    [&["-march=native", "-mcpu=native"], &["-mprefer-vector-width=512"], &["-fbracket-depth=16384"]];

/// A program up to this size is identified by its bytes, as a wrapper script is. A larger one, which
/// would take longer to read than to start, is identified by its size and its time of change.
const LARGEST_SCRIPT: u64 = 1 << 20;

/// A C compiler that is known to work, with the flags to call it by.
#[derive(Clone, Debug)]
pub(crate) struct CCompiler {
    /// The command as the user gave it.
    name: String,
    /// The program, the user's arguments, and then our flags.
    words: Vec<String>,
    /// The names of its predefined macros.
    macros: BTreeSet<String>,
    identity: String,
}

impl CCompiler {
    /// The compiler that `command` runs, which is split as a shell would split it; or else the first
    /// that works of clang, gcc, cc and `zig cc`.
    ///
    /// `flags` are added to [`FLAGS`], and replace those that set the same option. The flags in
    /// `command` replace both.
    pub fn find(command: Option<&str>, flags: &[&str]) -> Result<Self> {
        if let Some(command) = command {
            let refuse = |why| {
                Error::new(ErrorKind::Toolchain, format!("no working C compiler was found as `{command}`: {why}"))
            };
            return Self::new(command, flags).map_err(refuse);
        }
        let mut failure = String::new();
        for candidate in CANDIDATES {
            match Self::new(candidate, flags) {
                Ok(compiler) => return Ok(compiler),
                Err(why) if failure.is_empty() && is_installed(candidate) => failure = format!("\n{why}"),
                Err(_) => {}
            }
        }
        bail!(Toolchain, "no working C compiler was found (tried {}); install clang{failure}", CANDIDATES.join(", "))
    }

    fn new(command: &str, flags: &[&str]) -> Result<Self> {
        let mut words = split(command)?;
        let mut optional = Vec::new();
        let mut options: BTreeSet<String> = words[1..].iter().map(|word| option_of(word).into()).collect();
        words.extend(flags.iter().filter(|flag| !options.contains(option_of(flag))).map(|flag| flag.to_string()));
        options.extend(flags.iter().map(|flag| option_of(flag).into()));
        for flag in FLAGS.split(' ').filter(|flag| !options.contains(option_of(flag))) {
            match OPTIONAL_FLAGS.iter().find(|spellings| spellings[0] == flag) {
                Some(spellings) => optional.push(*spellings),
                None => words.push(flag.into()),
            }
        }

        // Clang on x86 takes every flag, and is then started only once.
        let mut taken: Vec<&str> = optional.iter().map(|spellings| spellings[0]).collect();
        let mut report = probe(&words, &taken);
        if report.is_err() {
            (taken, report) = (Vec::new(), Ok(probe(&words, &[])?));
            for spellings in optional {
                for &flag in spellings {
                    if let Ok(output) = probe(&words, &[&taken[..], &[flag]].concat()) {
                        taken.push(flag);
                        report = Ok(output);
                        break;
                    }
                }
            }
        }
        let report = report?;
        words.extend(taken.into_iter().map(String::from));

        let definitions = String::from_utf8_lossy(&report.stdout);
        let definitions: BTreeSet<&str> =
            definitions.lines().filter_map(|line| line.strip_prefix("#define ")).collect();
        if definitions.is_empty() {
            bail!(Toolchain, "it defines no macros, as a C compiler would");
        }
        let macros = definitions.iter().filter_map(|line| line.split(' ').next()).map(String::from).collect();
        let identity = identify(&words, &definitions, &String::from_utf8_lossy(&report.stderr));
        Ok(Self { name: command.into(), words, macros, identity })
    }

    /// The command as the user gave it, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The program and all its flags.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// Whether it predefines this macro, such as `__clang__` or `__AVX2__`, under its flags.
    pub fn defines(&self, name: &str) -> bool {
        self.macros.contains(name)
    }

    /// A digest that differs wherever the compiler, a wrapper around it, a flag or the processor does.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Runs it in `folder`, with `arguments` after its flags. Setting `cancel` kills it.
    pub fn run(&self, folder: &Path, arguments: &[&str], cancel: &AtomicBool) -> Result<()> {
        let mut command = tool_in(folder, &self.words[0]);
        run_tool(command.args(&self.words[1..]).args(arguments), &self.name, cancel).map(drop)
    }
}

/// A command that runs in `folder`, so that its messages name no temporary path. Its temporary files
/// go there too, and so are removed with the folder. Its messages are in English, which the cache reads.
pub(super) fn tool_in(folder: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env("TMPDIR", folder).env("LC_MESSAGES", "C");
    command
}

fn is_installed(command: &str) -> bool {
    command.split(' ').next().is_some_and(|program| which::which(program).is_ok())
}

/// The words of `command`, of which there is at least one. Paths are made absolute, since the
/// compiler runs in another folder.
fn split(command: &str) -> Result<Vec<String>> {
    let is_path = |word: &str| word.contains('/') && Path::new(word).is_file();
    // The path of a compiler needs no quotes, even if it has spaces.
    let words = if is_path(command) { Some(vec![command.into()]) } else { shlex::split(command) };
    let Some(mut words) = words else { bail!(Toolchain, "a quote is not closed") };
    if words.is_empty() {
        bail!(Toolchain, "the command is empty");
    }
    for word in words.iter_mut().filter(|word| is_path(word)) {
        let path = std::path::absolute(&word).map_err(|error| Error::io(Path::new(word), &error))?;
        *word = path.to_string_lossy().into();
    }
    Ok(words)
}

/// The option that `flag` sets. Of two flags that set one option, only one is passed.
fn option_of(flag: &str) -> &str {
    match flag.split('=').next().unwrap_or(flag) {
        "-mcpu" => "-march",
        level if level.starts_with("-O") => "-O",
        option => option,
    }
}

/// Preprocesses nothing. The compiler prints its macros, and on stderr the command that it really runs.
fn probe(words: &[String], flags: &[&str]) -> Result<Output> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(flags).args(["-v", "-dM", "-E", "-x", "c", "-"]).current_dir("/");
    run_tool(&mut command, &words[0], &AtomicBool::new(false))
}

/// The macros hold the compiler's version and what `native` comes to here. The `log` of the probe
/// shows the flags that a wrapper adds, even one that reads them from elsewhere.
fn identify(words: &[String], definitions: &BTreeSet<&str>, log: &str) -> String {
    let mut parts: Vec<Vec<u8>> = words.iter().map(|word| word.clone().into_bytes()).collect();
    parts.extend(definitions.iter().map(|line| line.as_bytes().to_vec()));
    // The other words of the log include temporary names.
    let flags = log.split_whitespace().filter(|word| word.starts_with('-') && !word.contains('/'));
    parts.extend(flags.map(|flag| flag.as_bytes().to_vec()));
    for word in words.iter().filter(|word| !word.starts_with('-')) {
        let path = which::which(word).unwrap_or_else(|_| PathBuf::from(word));
        match fs::metadata(&path) {
            Ok(file) if file.is_file() && file.len() <= LARGEST_SCRIPT => parts.extend(fs::read(&path)),
            Ok(file) if file.is_file() => parts.push(format!("{} {:?}", file.len(), file.modified().ok()).into()),
            _ => {}
        }
    }
    cache::digest(&Vec::from_iter(parts.iter().map(Vec::as_slice)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(command: &str) -> CCompiler {
        CCompiler::find(Some(command), &[]).unwrap()
    }

    #[test]
    fn the_users_flags_replace_ours() {
        let compiler = CCompiler::find(Some("clang -O0 '-DSAID=a b'"), &["-O2", "-std=c11"]).unwrap();
        assert!(compiler.defines("SAID") && !compiler.defines("__OPTIMIZE__"));
        let standards = compiler.words().iter().filter(|word| word.starts_with("-std="));
        assert_eq!(Vec::from_iter(standards), ["-std=c11"]);
        #[cfg(target_arch = "x86_64")]
        assert!(!find("clang -march=x86-64").defines("__AVX__"));
    }

    #[test]
    fn a_flag_that_a_compiler_lacks_is_left_out() {
        let has = |compiler: &str, flag: &str| find(compiler).words().iter().any(|word| word.starts_with(flag));
        assert!(has("clang", "-fbracket-depth") && !has("gcc", "-fbracket-depth"));
        assert!(has("gcc", "-march=native") && has("gcc", "-ffp-contract=off"));
    }

    #[test]
    fn the_identity_follows_flags_and_wrappers() {
        let scratch = tempfile::tempdir().unwrap();
        let (wrapper, flags) = (scratch.path().join("wrap it.sh"), scratch.path().join("flags"));
        let wrapped = |script: &str, more: &str| {
            fs::write(&wrapper, script).unwrap();
            fs::write(&flags, more).unwrap();
            find(&format!("sh '{}'", wrapper.display())).identity
        };
        let reading = format!("exec clang \"$@\" $(cat '{}')", flags.display());
        let identities = [
            find("clang").identity,
            find("clang -fno-vectorize").identity,
            wrapped("exec clang \"$@\"", ""),
            wrapped("exec clang \"$@\" -lm", ""),
            wrapped(&reading, ""),
            wrapped(&reading, "-ffp-contract=fast"),
        ];
        assert_eq!(BTreeSet::from_iter(&identities).len(), identities.len());
        assert_eq!(wrapped(&reading, ""), identities[4]);
    }

    #[test]
    fn a_command_that_is_no_compiler_is_refused_with_the_cause() {
        let cases = [
            ("", "empty"),
            ("clang 'open", "quote"),
            ("no-such-compiler -O2", "not on PATH"),
            ("clang -fno-such-flag", "unknown argument"),
            ("true", "no macros"),
        ];
        for (command, cause) in cases {
            let error = CCompiler::find(Some(command), &[]).unwrap_err();
            assert!(error.kind() == ErrorKind::Toolchain && error.to_string().contains(cause), "{error}");
        }
    }
}
