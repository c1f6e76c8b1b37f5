//! Named tensors, and binding them to a program's inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{npy, onnx};
use crate::error::{bail, ensure};
use crate::ir::{Input, Tensor};
use crate::{Error, Result};

/// Values for a program's inputs, by name.
///
/// Where no input is called `input_N`, that name stands for the `N`th input that has no default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inputs {
    tensors: BTreeMap<String, Given>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Given {
    pub tensor: Tensor,
    file: Option<PathBuf>,
}

impl Given {
    /// The error for a tensor that is not of the `expected` type.
    pub fn misfit(&self, input: &str, expected: impl std::fmt::Display) -> Error {
        self.blame(format!("input `{input}` is {}, but {expected} was expected", self.tensor.ty()))
    }

    fn blame(&self, message: String) -> Error {
        self.file.iter().fold(Error::invalid(message), |error, file| error.at(file.display()))
    }
}

/// Reads the tensors in a folder: each `NAME.npy`, and each `input_N.pb` under the name it holds.
/// Other files, `output_N.npy` among them, are passed over.
pub fn read_inputs(folder: impl AsRef<Path>) -> Result<Inputs> {
    let folder = folder.as_ref();
    let list = || std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<BTreeSet<_>>>();
    let mut inputs = Inputs::default();
    for path in list().map_err(|cause| Error::io(folder, &cause))? {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let numbered = |prefix| stem.strip_prefix(prefix).is_some_and(|number| number.parse::<usize>().is_ok());
        let (name, tensor) = match path.extension().and_then(|extension| extension.to_str()) {
            // macOS leaves a `._NAME` file of metadata beside each file that it copies.
            Some("npy") if !numbered("output_") && !stem.starts_with("._") => (String::new(), npy::read_npy(&path)?),
            Some("pb") if numbered("input_") => onnx::read_tensor(&path)?,
            _ => continue,
        };
        let name = if name.is_empty() { stem } else { name };
        if let Some(earlier) = inputs.tensors.insert(name.clone(), Given { tensor, file: Some(path.clone()) }) {
            return Err(earlier.blame(format!("input `{name}` is also given by {}", path.display())));
        }
    }
    Ok(inputs)
}

impl Inputs {
    /// No tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the input called `name` a value, in place of any that it had.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.tensors.insert(name.into(), Given { tensor, file: None });
    }

    /// The tensor called `name`.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name).map(|given| &given.tensor)
    }

    /// Whether there are no tensors.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// The tensor for each input, given its name and whether it has a default.
    pub(crate) fn assign(&self, inputs: &[(&str, bool)]) -> Vec<Option<&Given>> {
        let names: BTreeSet<&str> = inputs.iter().map(|&(name, _)| name).collect();
        let mut positions = (0..).map(|position| format!("input_{position}"));
        let find = |&(name, has_default): &(&str, bool)| {
            let alias = if has_default { None } else { positions.next() }.filter(|alias| !names.contains(&**alias));
            self.tensors.get(name).or_else(|| self.tensors.get(&alias?))
        };
        inputs.iter().map(find).collect()
    }

    /// One value for each of `inputs`, in order: the tensor of its name, or else its default.
    ///
    /// While an input has no tensor, a tensor that no input takes is an error, as it is likely misnamed.
    pub fn bind(&self, inputs: &[Input]) -> Result<Vec<Tensor>> {
        let assigned = self.assign(&Vec::from_iter(inputs.iter().map(|input| (&*input.name, input.default.is_some()))));
        let unset = || inputs.iter().zip(&assigned).filter(|(_, given)| given.is_none()).map(|(input, _)| input);
        let list = |inputs: Vec<&Input>| {
            inputs.iter().map(|input| format!("`{}` ({})", input.name, input.ty)).collect::<Vec<_>>().join(", ")
        };
        if unset().next().is_some() {
            let taken = |given| assigned.iter().flatten().any(|&other| std::ptr::eq(other, given));
            if let Some((name, stray)) = self.tensors.iter().find(|&(_, given)| !taken(given)) {
                let unset = list(unset().collect());
                return Err(stray.blame(format!("no input is called `{name}`, and nothing is given for {unset}")));
            }
        }
        let missing: Vec<&Input> = unset().filter(|input| input.default.is_none() && input.fixed.is_none()).collect();
        ensure!(
            missing.is_empty(),
            "no value for input {}: `--inputs` needs a NAME.npy or input_N.pb for each",
            list(missing)
        );
        let value = |(input, given): (&Input, &Option<&Given>)| match (
            given,
            input.fixed.as_ref().or(input.default.as_ref()),
        ) {
            (Some(given), _) if !input.admits(given.tensor.ty()) => Err(given.misfit(&input.name, &input.ty)),
            (Some(Given { tensor, .. }), _) | (None, Some(tensor)) => Ok(tensor.clone()),
            (None, None) => bail!(Invalid, "no value for input `{}`", input.name),
        };
        let values = inputs.iter().zip(&assigned).map(value).collect::<Result<Vec<_>>>()?;
        Input::check_all(inputs, &values)?;
        Ok(values)
    }
}
