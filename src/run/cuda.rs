//! The CUDA toolkit: where it lies, and whether a release of Futhark can build against it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::{env, fs};

use super::compiler::CCompiler;
use super::process::{ScratchFolder, run_tool};
use crate::error::bail;
use crate::{Error, Result};

/// Where NVIDIA's installers put the toolkit.
const USUAL_ROOT: &str = "/usr/local/cuda";
/// `CUDA_VERSION` for 13.0, which changed the arguments of `cuCtxCreate`, and the first Futhark that passes those.
const CUDA_13: u32 = 13_000;
const FUTHARK_FOR_CUDA_13: [u32; 3] = [0, 25, 34];

/// A toolkit that the C compiler finds, and that Futhark supports.
pub(super) struct Cuda {
    /// What the C compiler needs beside its own flags.
    pub flags: Vec<String>,
    /// The header's `CUDA_VERSION`.
    pub version: u32,
}

impl Cuda {
    /// The toolkit that `$CUDA_HOME` or `$CUDA_PATH` names, or the one in the usual place, or else the one on the
    /// compiler's own search paths. `futhark` is the number of Futhark's release.
    pub fn find(cc: &CCompiler, futhark: &str) -> Result<Self> {
        let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).find(|root| !root.is_empty());
        let root = named.map_or(USUAL_ROOT.into(), PathBuf::from);
        let root = std::path::absolute(&root).map_err(|error| Error::io(&root, &error))?;
        let flags = flags(&root);
        let Some(version) = version(cc, &flags)? else {
            bail!(
                Toolchain,
                "the `cuda` back end needs the CUDA toolkit, but `cuda.h` is neither under {} nor on the search path of \
                 {}; install the toolkit, or set CUDA_HOME to its folder",
                root.display(),
                cc.name()
            );
        };
        let release: Vec<u32> = futhark.split('.').map_while(|part| part.parse().ok()).collect();
        if version >= CUDA_13 && release[..] < FUTHARK_FOR_CUDA_13[..] {
            bail!(
                Toolchain,
                "CUDA {}.{} needs Futhark {} or later, and this is Futhark {futhark}; install a newer Futhark, or set \
                 CUDA_HOME to the folder of CUDA 12",
                version / 1000,
                version % 1000 / 10,
                FUTHARK_FOR_CUDA_13.map(|part| part.to_string()).join(".")
            );
        }
        Ok(Self { flags, version })
    }
}

/// The flags that reach the toolkit under `root`, as NVIDIA's installers and conda lay it out. The driver's library
/// is linked against a stub, and comes from the system when the program runs.
fn flags(root: &Path) -> Vec<String> {
    let target = root.join("targets").join(format!("{}-linux", env::consts::ARCH.replace("aarch64", "sbsa")));
    let mut flags = Vec::new();
    for root in [root, &target].into_iter().filter(|root| root.join("include/cuda.h").is_file()) {
        flags.push(format!("-I{}", root.join("include").display()));
        for folder in ["lib64", "lib"].map(|name| root.join(name)).into_iter().filter(|folder| folder.is_dir()) {
            let folder = folder.display();
            flags.extend([format!("-L{folder}"), format!("-L{folder}/stubs"), format!("-Wl,-rpath,{folder}")]);
        }
    }
    flags
}

/// The `CUDA_VERSION` of the header that `cc` finds with these `flags`, if it finds one.
fn version(cc: &CCompiler, flags: &[String]) -> Result<Option<u32>> {
    let scratch = ScratchFolder::new()?;
    let probe = scratch.path().join("probe.c");
    let source = "#if __has_include(<cuda.h>)\n#include <cuda.h>\n#endif\n";
    fs::write(&probe, source).map_err(|error| Error::io(&probe, &error))?;
    let mut command = Command::new(&cc.words()[0]);
    command.args(&cc.words()[1..]).args(flags).args(["-dM", "-E"]).arg(&probe);
    let macros = run_tool(&mut command, cc.name(), &AtomicBool::new(false))?.stdout;
    let macros = String::from_utf8_lossy(&macros);
    Ok(macros.lines().find_map(|line| line.strip_prefix("#define CUDA_VERSION ")?.trim().parse().ok()))
}
