//! `eggja build`.

use std::path::PathBuf;

use eggja::session::{LibraryOptions, write_c_library};
use eggja::{Emitter, Result};

use super::args::{self, CompilerArgs, OptimizerArgs, ProgramArgs};
use super::{console, rounding, units};

/// Build a program as a C library: NAME.h, NAME.c, NAME.weights and libNAME.so
#[derive(clap::Args)]
pub struct Args {
    /// The folder to write into
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The name of the files, and the prefix of the functions
    #[arg(long, default_value = "model")]
    name: String,
    /// The processor to build for: native, portable, avx2, avx512, neon, or a name that the C compiler knows
    #[arg(long, value_name = "NAME", default_value = "native")]
    cpu: String,
    #[command(flatten)]
    compiler: CompilerArgs,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
}

/// `futhark_flag` is a flag that only Futhark has, if one was given.
pub fn run(args: &Args, futhark_flag: Option<&str>) -> Result<()> {
    args::refuse_futhark_flag(futhark_flag, "`eggja build` writes C")?;
    let mut library = LibraryOptions::default();
    library.name.clone_from(&args.name);
    library.processor.clone_from(&args.cpu);
    library.c_compiler.clone_from(&args.compiler.cc);
    let options = args.optimizer.options_for(Emitter::Native)?;
    let program = args.program.load()?;
    let report = args::watched(&options, |options| write_c_library(&program, options, &library, &args.output));
    let report = report.map_err(|error| args.program.blame(error))?;
    rounding::note(&args.program, &program, &options)?;
    console::say(format_args!(
        "Wrote {0}.h, {0}.c, {0}.weights and lib{0}.so in {1}. Kernels: {2}. Peak memory: {3}.{4}",
        args.name,
        args.output.display(),
        report.after.kernels,
        units::bytes(report.after.peak_bytes as u64),
        if report.tuned { " The plan is the one that `eggja tune` kept." } else { "" }
    ))
}
