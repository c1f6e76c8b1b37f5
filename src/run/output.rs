//! Writing results so that a failed or interrupted run leaves the earlier ones whole.
//!
//! Files are written under a hidden folder beside their destination, and renamed once all are complete.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::process::ScratchFolder;
use crate::error::bail;
use crate::import::npy;
use crate::{Error, Result, Tensor};

/// Files that appear in a folder together, on [`commit`](Self::commit), or not at all.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let path = scratch.path().join("out");
/// let mut folder = eggja::run::OutputFolder::new(&path)?;
/// folder.add("note.txt", |out| out.write_all(b"whole"))?;
/// assert!(!path.exists());
/// folder.commit()?;
/// assert!(path.join("note.txt").exists());
/// # Ok::<(), eggja::Error>(())
/// ```
#[derive(Debug)]
pub struct OutputFolder {
    path: PathBuf,
    staging: ScratchFolder,
    names: Vec<PathBuf>,
}

impl OutputFolder {
    /// Prepares to write into `path`, which is made if it is missing. Its other files are left alone.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // The nearest folder that exists is on the destination's file system, which renaming needs.
        let near = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
        if !near.is_dir() {
            bail!(Io, "{}: cannot write there: {} is not a folder", path.display(), near.display());
        }
        let staging = ScratchFolder::new_in(near, ".eggja-");
        let staging = staging.map_err(|error| Error::io(path, &error.kind().into()))?;
        Ok(Self { path: path.into(), staging, names: Vec::new() })
    }

    /// Writes the file called `name`, out of sight for now.
    pub fn add(&mut self, name: impl AsRef<Path>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let destination = self.path.join(&name);
        if destination.is_dir() {
            bail!(Io, "{}: cannot write there: it is a folder", destination.display());
        }
        fill(&self.staged(self.names.len()), write).map_err(|error| Error::io(&destination, &error))?;
        self.names.push(name.as_ref().into());
        Ok(())
    }

    /// Moves every added file into place.
    pub fn commit(self) -> Result<()> {
        fs::create_dir_all(&self.path).map_err(|error| Error::io(&self.path, &error))?;
        self.names.iter().enumerate().try_for_each(|(number, name)| {
            let destination = self.path.join(name);
            fs::rename(self.staged(number), &destination).map_err(|error| Error::io(&destination, &error))
        })
    }

    fn staged(&self, number: usize) -> PathBuf {
        self.staging.path().join(number.to_string())
    }
}

/// Replaces the file at `path` in one step, following a link. A pipe or device is written as it is.
pub fn write_file(path: impl AsRef<Path>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let path = path.as_ref();
    if path.exists() && !path.is_file() {
        return fill(path, write).map_err(|error| Error::io(path, &error));
    }
    let real = if path.is_symlink() { path.canonicalize().unwrap_or_else(|_| path.into()) } else { path.into() };
    let (Some(parent), Some(name)) = (real.parent(), real.file_name()) else {
        bail!(Io, "`{}` is not the name of a file", path.display());
    };
    let mut folder = OutputFolder::new(parent)?;
    folder.add(name, write)?;
    folder.commit()
}

/// Writes `output_0.npy`, `output_1.npy` and so on in `folder`, and removes any further ones of an earlier run.
pub fn write_outputs(folder: impl AsRef<Path>, outputs: &[Tensor]) -> Result<()> {
    let name = |number| format!("output_{number}.npy");
    let mut files = OutputFolder::new(&folder)?;
    for (number, output) in outputs.iter().enumerate() {
        files.add(name(number), |out| {
            out.write_all(&npy::header(output.ty())).and_then(|()| out.write_all(output.bytes()))
        })?;
    }
    files.commit()?;
    let mut stale =
        (outputs.len()..).map(|number| folder.as_ref().join(name(number))).take_while(|path| path.is_file());
    stale.try_for_each(|path| fs::remove_file(&path).map_err(|error| Error::io(&path, &error)))
}

fn fill(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    write(&mut file)?;
    file.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_folder_as_it_was() {
        let scratch = tempfile::tempdir().unwrap();
        write_file(scratch.path().join("a"), |out| out.write_all(b"old")).unwrap();
        let mut folder = OutputFolder::new(scratch.path()).unwrap();
        folder.add("a", |out| out.write_all(b"new")).unwrap();
        let error = folder.add("b", |_| Err(io::ErrorKind::StorageFull.into())).unwrap_err();
        assert!(error.to_string().starts_with(scratch.path().join("b").to_str().unwrap()));
        drop(folder);
        assert_eq!(fs::read(scratch.path().join("a")).unwrap(), b"old");
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_file_in_the_way_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(OutputFolder::new(file.path().join("out")).unwrap_err().to_string().contains("is not a folder"));
    }
}
