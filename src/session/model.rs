//! A model's source, which a session builds from for each new type of its inputs.
//!
//! A file is only hashed, and is read and imported just when the cache lacks what is asked for.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use super::build::{Build, Given, same_value};
use super::{SessionOptions, key};
use crate::error::ensure;
use crate::import::outline::{Extent, Outline, Port, outline};
use crate::import::{self, Inputs, LoadOptions};
use crate::ir::{Program, Tensor};
use crate::native::Compiler;
use crate::run::cache;
use crate::{Error, Result};

const OUTLINE: &str = "outline.json";

enum Held {
    /// An open file serves even once its name is gone.
    File(File),
    Bytes(Bytes),
}

/// The bytes of a model, and the path that they came from.
pub(super) struct Source {
    held: Held,
    path: Option<PathBuf>,
    hash: u128,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            if file.metadata()?.is_file() {
                let hash = key::content(&file)?;
                return Ok(Self { held: Held::File(file), path: Some(path.into()), hash });
            }
            // A pipe can be read only once.
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Ok(Self { path: Some(path.into()), ..Self::in_memory(bytes) })
        };
        open().map_err(|cause| Error::io(path, &cause))
    }

    pub fn in_memory(bytes: Vec<u8>) -> Self {
        Self { hash: xxh3_128(&bytes), held: Held::Bytes(bytes.into()), path: None }
    }

    fn read(&self) -> Result<Bytes> {
        let mut file = match &self.held {
            Held::Bytes(bytes) => return Ok(bytes.clone()),
            Held::File(file) => file,
        };
        let (mut bytes, path) = (Vec::new(), self.path.as_deref().unwrap_or(Path::new("")));
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(|cause| Error::io(path, &cause))?;
        ensure!(xxh3_128(&bytes) == self.hash, "{}: the file has changed since the session opened it", path.display());
        Ok(bytes.into())
    }

    /// The hash of each of the files beside it that it takes data from; `None` for one that cannot be read.
    fn hash_files(&self, files: &[String]) -> Vec<Option<u128>> {
        let hash = |file: &String| {
            let path = self.path.as_ref()?.with_file_name(file);
            // Opening anything else might never end.
            path.is_file().then(|| File::open(&path).and_then(key::content).ok())?
        };
        files.iter().map(hash).collect()
    }
}

pub(super) struct Model {
    source: Source,
    pub outline: Outline,
    file_hashes: Vec<Option<u128>>,
    options: SessionOptions,
    /// A digest of all that decides a build but the inputs, if builds can be told apart by one.
    key: Option<String>,
    compiler: OnceLock<Compiler>,
}

impl Model {
    /// It takes from `options` the inputs to build for first, and gives them in the order of the outline's.
    pub fn new(source: Source, mut options: SessionOptions) -> Result<(Self, Vec<Option<Tensor>>)> {
        // The file's name decides whether it is read as text.
        let kind = source.path.as_ref().map(|path| path.extension());
        let examples = std::mem::take(&mut options.load.inputs);
        let reading = format!("{} {:032x} {kind:?} {:?}", key::THIS_EGGJA, source.hash, options.load);
        let outline = read_outline(&source, &reading, &examples, &options)?;
        let file_hashes = source.hash_files(&outline.files);
        let key = key::settings(&options).map(|settings| format!("{settings} {reading} {file_hashes:?}"));
        let names = Vec::from_iter(outline.inputs.iter().map(|port| (port.name.as_str(), port.optional)));
        let first = examples.assign(&names).into_iter().map(|given| Some(given?.tensor.clone())).collect();
        Ok((Self { source, outline, file_hashes, options, key, compiler: OnceLock::new() }, first))
    }

    /// Makes later builds independent of the working folder.
    pub fn anchor(&mut self) {
        for path in self.source.path.iter_mut().chain(&mut self.options.cache) {
            *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
    }

    /// The build for these inputs, from the cache or else made now.
    pub fn build(&self, given: &[Option<Given<'_>>], others: &[Arc<Build>]) -> Result<Build> {
        let types = Vec::from_iter(given.iter().map(|given| given.map(|given| given.ty)));
        let mut key = self.key.as_ref().map(|key| cache::digest(&[format!("{key} {types:?}").as_bytes()]));
        // Only importing tells which inputs decide a shape. So a build for other values of them says
        // which to add to the key, and the search goes on under that.
        while let Some(tried) = &key
            && let Some(found) = Build::find(self.options.cache.as_deref(), tried, others)
        {
            let (mut parts, mut fits) = (vec![tried.as_bytes()], true);
            for (slot, given) in found.interface().inputs.iter().zip(given) {
                if let (Some(fixed), Some(given)) = (found.stored(slot, slot.fixed), given) {
                    parts.push(given.bytes);
                    fits &= same_value(slot.ty.dtype, fixed, given.bytes);
                }
            }
            if fits {
                return Ok(found);
            }
            key = Some(cache::digest(&parts));
        }
        let build = self.make(given, key.as_deref(), others)?;
        build.loaded.trim_heap();
        Ok(build)
    }

    fn make(&self, given: &[Option<Given<'_>>], key: Option<&str>, others: &[Arc<Build>]) -> Result<Build> {
        let (program, options) = (self.import(given)?, &self.options.optimizer);
        let compiler = match self.compiler.get() {
            Some(compiler) => compiler,
            None => {
                let found = self.options.compiler()?;
                self.compiler.get_or_init(|| found)
            }
        };
        let optimized = crate::optimize(&program, options).map_err(|error| self.blame(error))?;
        drop(program);
        Build::new(optimized.plan(), optimized.weights(), compiler, key, others, options)
    }

    fn import(&self, given: &[Option<Given<'_>>]) -> Result<Program> {
        let mut values = Vec::new();
        for (port, given) in self.outline.inputs.iter().zip(given) {
            if let Some(given) = given {
                values.push((port, Tensor::from_bytes(given.ty.clone(), given.bytes.to_vec())?));
            }
        }
        let program = self.import_with_fewest(&values)?;
        let now = self.source.hash_files(&self.outline.files);
        for ((file, before), now) in self.outline.files.iter().zip(&self.file_hashes).zip(now) {
            if *before != now {
                return Err(self.blame(Error::invalid(format!("`{file}` has changed since the session opened it"))));
            }
        }
        if !program.inputs().iter().map(|input| &input.name).eq(self.outline.inputs.iter().map(|port| &port.name)) {
            return Err(Error::internal("a model's program and its outline have different inputs"));
        }
        if !program.outputs().map(|(name, _)| name).eq(self.outline.outputs.iter().map(|port| &port.name)) {
            return Err(self.blame(Error::invalid("for these inputs, an output is a sequence of another length")));
        }
        for input in program.inputs() {
            if let Some((_, value)) = values.iter().find(|(port, _)| port.name == input.name) {
                crate::Input::check_all(std::slice::from_ref(input), std::slice::from_ref(value))?;
            }
        }
        Ok(program)
    }

    /// Importing may fix an input whose value it is shown, such as the start of a slice, where it could have
    /// left that open. So it is told the dimensions, and shown only the values that it cannot do without.
    fn import_with_fewest(&self, values: &[(&Port, Tensor)]) -> Result<Program> {
        let bytes = self.source.read()?;
        let import = |load: &LoadOptions| import::load_bytes(bytes.clone(), self.source.path.as_deref(), load);
        let (mut fewest, mut all, mut consistent) = (self.options.load.clone(), self.options.load.clone(), true);
        for (port, value) in values {
            all.inputs.insert(&port.name, value.clone());
            if port.optional || port.dtype.is_none() || port.shape.is_none() {
                fewest.inputs.insert(&port.name, value.clone());
            }
            for (extent, &actual) in port.shape.iter().flatten().zip(value.shape()) {
                if let Extent::Named(name) = extent {
                    consistent &= *fewest.dims.entry(name.clone()).or_insert(actual) == actual;
                }
            }
        }
        while consistent && fewest.inputs != all.inputs {
            let error = match import(&fewest) {
                Ok(program) => return Ok(program),
                Err(error) => error,
            };
            // Values would not mend this, or only by a build for every call.
            if error.kind() == crate::ErrorKind::Unsupported {
                return Err(error);
            }
            let is_wanted =
                |(port, _): &&(&Port, Tensor)| fewest.inputs.get(&port.name).is_none() && port.is_wanted_by(&error);
            let Some((port, value)) = values.iter().find(is_wanted) else { break };
            fewest.inputs.insert(&port.name, value.clone());
        }
        // With every value, an error is also worded by what was given.
        import(&all)
    }

    fn blame(&self, error: Error) -> Error {
        self.source.path.iter().fold(error, |error, path| error.at(path.display()))
    }
}

/// The outline under the session's options and its first inputs, from the cache if it is there.
fn read_outline(source: &Source, reading: &str, examples: &Inputs, options: &SessionOptions) -> Result<Outline> {
    let mut load = options.load.clone();
    load.inputs = examples.clone();
    let entry = cache::get(
        options.cache.as_deref(),
        &cache::digest(&[format!("{reading} {examples:?}").as_bytes()]),
        |folder| {
            let outline = outline(source.read()?, source.path.as_deref(), &load)?;
            let json = serde_json::to_vec(&outline).map_err(Error::internal)?;
            fs::write(folder.join(OUTLINE), json).map_err(|cause| Error::io(folder, &cause))
        },
    )?;
    let path = entry.folder().join(OUTLINE);
    serde_json::from_slice(&fs::read(&path).map_err(|cause| Error::io(&path, &cause))?).map_err(Error::internal)
}
