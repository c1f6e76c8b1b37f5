//! A model's source, which a session builds from for each call that its builds do not serve.
//!
//! A file is only hashed, and is read and imported just when the cache lacks what is asked for.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use super::bounds::{self, Ranges, Seen};
use super::build::{Build, Given, plans, same_value};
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
    /// The ranges that the options or the model state.
    stated: Ranges,
    seen: Seen,
    /// Whether it has proved unable to keep its dimensions symbolic.
    builds_each_shape: bool,
    /// What the session has yet to tell its user.
    pub notices: Vec<String>,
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
        let mut stated = std::mem::take(&mut options.load.ranges);
        stated.extend(outline.ranges.iter().map(|dim| (dim.name.clone(), dim.low..=dim.high)));
        let (compiler, seen, builds_each_shape, notices) = Default::default();
        Ok((
            Self { source, outline, file_hashes, options, key, compiler, stated, seen, builds_each_shape, notices },
            first,
        ))
    }

    /// Makes later builds independent of the working folder.
    pub fn anchor(&mut self) {
        for path in self.source.path.iter_mut().chain(&mut self.options.cache) {
            *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
    }

    /// The builds to open with, where the options give every dimension a value or a range.
    pub fn first_builds(&mut self, examples: &[Option<Given<'_>>]) -> Result<Vec<Build>> {
        if self.stated.is_empty() {
            return self.exact(examples, &[], true).map(Option::unwrap_or_default);
        }
        if examples.iter().any(Option::is_some) {
            return self.builds(examples, &[]);
        }
        match self.ranged(&Ranges::new(), None, &[])? {
            Ok(builds) => Ok(builds),
            Err(cause) => {
                // A model that is broken at any one size is refused now.
                let mut load = self.options.load.clone();
                load.dims.extend(self.stated.iter().map(|(name, range)| (name.clone(), *range.start())));
                let is_sound =
                    |load: &LoadOptions| import::load_bytes(self.source.read()?, self.source.path.as_deref(), load);
                if let Err(error) = is_sound(&load)
                    && error.kind() == crate::ErrorKind::Unsupported
                {
                    return Err(error);
                }
                self.give_up_ranges(&cause);
                Ok(Vec::new())
            }
        }
    }

    /// Builds for a call that none of `others` serves: for ranges that hold it, or else for its shapes alone.
    pub fn builds(&mut self, given: &[Option<Given<'_>>], others: &[Arc<Build>]) -> Result<Vec<Build>> {
        bounds::check(&self.stated, &self.outline.inputs, given)?;
        let mut seen = self.seen.clone();
        let mut load = self.options.load.clone();
        load.ranges.clone_from(&self.stated);
        seen.add(&load, &self.outline.inputs, given);
        if seen.is_empty() {
            // The stated ranges are built for, so this call's shapes disagree, unless a value decides one.
            others.iter().try_for_each(|build| build.point(given).map(drop))?;
        }
        let is_open = !(seen.is_empty() && (self.stated.is_empty() || !others.is_empty()));
        if let Some(found) = self.exact(given, others, self.builds_each_shape || !is_open)? {
            return Ok(found);
        }
        let mut cause = None;
        for ranges in seen.choices() {
            match self.ranged(&ranges, Some(given), others)? {
                Err(error) => cause = cause.or(Some(error)),
                Ok(builds) => {
                    if self.seen.is_empty() && ranges.values().any(|range| range.start() != range.end()) {
                        self.notices.push(format!(
                            "no range was given for the model's symbolic dimensions, so the session has built for {}, and \
                             will build again for a size beyond that; give `dims` to choose the ranges",
                            bounds::show(&ranges)
                        ));
                    }
                    if !builds[0].interface().dims().is_empty() {
                        self.seen = Seen { built: ranges, ..seen };
                    }
                    return Ok(builds);
                }
            }
        }
        let builds = self.exact(given, others, true)?.unwrap_or_default();
        // One odd call, such as with an input that broadcasts, does not end the ranges that serve the others.
        if let (Some(cause), true) = (cause, self.seen.is_empty()) {
            self.give_up_ranges(&cause);
        }
        Ok(builds)
    }

    fn give_up_ranges(&mut self, cause: &Error) {
        self.builds_each_shape = true;
        self.notices.push(format!(
            "the model cannot keep its dimensions symbolic, so the session builds for each new shape: {cause}"
        ));
    }

    /// The builds for the stated ranges and these further ones. The inner error says why the model cannot have
    /// them, or why they would not serve `given`.
    fn ranged(
        &self,
        further: &Ranges,
        given: Option<&[Option<Given<'_>>]>,
        others: &[Arc<Build>],
    ) -> Result<Result<Vec<Build>>> {
        let mut load = self.options.load.clone();
        load.ranges = self.stated.clone().into_iter().chain(further.clone()).collect();
        let key = self.key.as_ref().map(|key| cache::digest(&[format!("{key} {:?}", load.ranges).as_bytes()]));
        let found = key.as_ref().and_then(|key| Build::find(self.options.cache.as_deref(), key, others));
        if let Some(found) = found.filter(|found| given.is_none_or(|given| found[0].serves(given))) {
            return Ok(Ok(found));
        }
        let fitting = |program: Program| {
            let Some(given) = given else { return Ok(program) };
            let types =
                program.inputs().iter().zip(given).map(|(input, given)| given.map_or(&input.ty, |given| given.ty));
            let fits =
                program.inputs().iter().zip(types.clone()).all(|(input, ty)| input.admits(ty) && input.fixed.is_none());
            ensure!(fits, "the inputs do not have the types that the model declares");
            let shapes = Vec::from_iter(types.map(|ty| &ty.shape[..]));
            program.boundary()?.point(|input| program.inputs()[input].name.clone(), &shapes)?;
            Ok(program)
        };
        let program = import::load_bytes(self.source.read()?, self.source.path.as_deref(), &load);
        match program.and_then(|program| self.check(&program).map(|()| program)).and_then(fitting) {
            Ok(program) => self.make(program, key.as_deref(), others).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    /// The build for just these inputs, from the cache, or else made now if it `may_make` one.
    fn exact(&self, given: &[Option<Given<'_>>], others: &[Arc<Build>], may_make: bool) -> Result<Option<Vec<Build>>> {
        let types = Vec::from_iter(given.iter().map(|given| given.map(|given| given.ty)));
        let mut key = self.key.as_ref().map(|key| cache::digest(&[format!("{key} {types:?}").as_bytes()]));
        // Only importing tells which inputs decide a shape. So a build for other values of them says
        // which to add to the key, and the search goes on under that.
        while let Some(tried) = &key
            && let Some(found) = Build::find(self.options.cache.as_deref(), tried, others)
        {
            let (mut parts, mut fits) = (vec![tried.as_bytes()], true);
            for (slot, given) in found[0].interface().inputs.iter().zip(given) {
                if let (Some(fixed), Some(given)) = (found[0].stored(slot, slot.fixed), given) {
                    parts.push(given.bytes);
                    fits &= same_value(slot.ty.dtype, fixed, given.bytes);
                }
            }
            if fits {
                return Ok(Some(found));
            }
            key = Some(cache::digest(&parts));
        }
        may_make.then(|| self.make(self.import(given)?, key.as_deref(), others)).transpose()
    }

    fn make(&self, program: Program, key: Option<&str>, others: &[Arc<Build>]) -> Result<Vec<Build>> {
        let options = &self.options.optimizer;
        let compiler = match self.compiler.get() {
            Some(compiler) => compiler,
            None => {
                let found = self.options.compiler()?;
                self.compiler.get_or_init(|| found)
            }
        };
        let optimized = crate::pipeline::schedules(&program, options).map_err(|error| self.blame(error))?;
        drop(program);
        let builds = Build::new(&plans(&optimized), compiler, key, others, options)?;
        drop(optimized);
        builds[0].loaded.trim_heap();
        Ok(builds)
    }

    fn import(&self, given: &[Option<Given<'_>>]) -> Result<Program> {
        let mut values = Vec::new();
        for (port, given) in self.outline.inputs.iter().zip(given) {
            if let Some(given) = given {
                values.push((port, given.to_tensor()?));
            }
        }
        let program = self.import_with_fewest(&values)?;
        self.check(&program)?;
        for input in program.inputs() {
            if let Some((_, value)) = values.iter().find(|(port, _)| port.name == input.name) {
                crate::Input::check_all(std::slice::from_ref(input), std::slice::from_ref(value))?;
            }
        }
        Ok(program)
    }

    /// Refuses a program that is not of the model as it was opened.
    fn check(&self, program: &Program) -> Result<()> {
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
        Ok(())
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
