//! The elements of a weight or of an input's default: listed, drawn from a seed, or read from a file.

use std::f64::consts::TAU;
use std::path::{Component, Path};

use super::call::Call;
use super::scope::Scope;
use super::{Parsed, Placed};
use crate::import::sexp::Form;
use crate::{DType, Scalar, Tensor, TensorType};

/// The tensor of type `ty` that `form` describes. Files are looked for in `folder`.
pub(super) fn tensor(scope: &Scope, form: &Form, ty: &TensorType, folder: &Path) -> Parsed<Tensor> {
    match form.call() {
        Some(("normal", _)) => normal(scope, form, ty),
        Some(("uniform", _)) => uniform(scope, form, ty),
        Some(("hex", _)) => hex(Call::new(form, "hex DIGITS")?.attributes[0], ty),
        Some(("file", _)) => file(Call::new(form, "file PATH")?.attributes[0], ty, folder),
        _ if form.array().is_some() => listed(scope, form, ty),
        _ if form.text().is_some() => Err(form.error("expected data").help("a file is `(file \"w.npy\")`").into()),
        _ => {
            let value = scope.scalar(form, ty.dtype)?;
            Tensor::from_fn(ty.clone(), |_| value).placed(form)
        }
    }
}

/// One flat list in row-major order, or lists nested as the shape is.
fn listed(scope: &Scope, form: &Form, ty: &TensorType) -> Parsed<Tensor> {
    let nested = form.array().and_then(<[Form]>::first).is_some_and(|first| first.array().is_some());
    let mut level = vec![form];
    for extent in if nested { ty.shape.clone() } else { vec![ty.elements()] } {
        let mut below = Vec::new();
        for list in level {
            let items = list.array().filter(|items| items.len() == extent);
            below.extend(items.ok_or_else(|| list.error(format!("{ty} needs a list of {extent} here")))?);
        }
        level = below;
    }
    let elements = level.into_iter().map(|item| scope.scalar(item, ty.dtype)).collect::<Parsed<Vec<_>>>()?;
    Tensor::from_fn(ty.clone(), |position| elements[position]).placed(form)
}

fn hex(form: &Form, ty: &TensorType) -> Parsed<Tensor> {
    let byte =
        |pair: &[u8]| Some((char::from(pair[0]).to_digit(16)? * 16 + char::from(*pair.get(1)?).to_digit(16)?) as u8);
    let bytes = form.text().and_then(|digits| digits.as_bytes().chunks(2).map(byte).collect());
    Tensor::from_bytes(ty.clone(), bytes.ok_or_else(|| form.error("expected pairs of hexadecimal digits in quotes"))?)
        .placed(form)
}

fn file(form: &Form, ty: &TensorType, folder: &Path) -> Parsed<Tensor> {
    let name = Path::new(form.text().ok_or_else(|| form.error("expected a file's name in quotes"))?);
    let path = folder.join(name);
    // A program from a stranger must not copy other files into `weights.data`.
    let inside = |path: &Path| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder));
    let relative = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !relative || path.canonicalize().is_ok_and(|path| !inside(&path)) {
        return Err(form.error("a weight's file must be inside the program's folder").into());
    }
    let tensor = crate::import::read_npy(&path).placed(form)?;
    if tensor.ty() != ty {
        return Err(form.error(format!("{} holds {}, but {ty} was expected", path.display(), tensor.ty())).into());
    }
    Ok(tensor)
}

fn normal(scope: &Scope, form: &Form, ty: &TensorType) -> Parsed<Tensor> {
    let call = Call::new(form, "normal SEED :mean NUMBER :std NUMBER")?;
    let real = |form| Ok(scope.number(form)?.to_f64());
    let (mean, deviation) = (call.or(":mean", 0.0, real)?, call.or(":std", 1.0, real)?);
    if !ty.dtype.is_float() {
        return Err(form.error(format!("`normal` draws floats, not {}", ty.dtype)).help("use `uniform`").into());
    }
    let mut random = SplitMix(scope.size(call.attributes[0])? as u64);
    let mut gauss = || libm::sqrt(-2.0 * libm::log(1.0 - random.unit())) * libm::cos(TAU * random.unit());
    Tensor::from_fn(ty.clone(), |_| Scalar::from_f64(ty.dtype, mean + deviation * gauss())).placed(form)
}

/// From `LOW` up to, but not including, `HIGH`.
fn uniform(scope: &Scope, form: &Form, ty: &TensorType) -> Parsed<Tensor> {
    let words = Call::new(form, "uniform SEED LOW HIGH")?.attributes;
    let mut random = SplitMix(scope.size(words[0])? as u64);
    let (low, high) = (scope.scalar(words[1], ty.dtype)?, scope.number(words[2])?);
    let empty = || form.error(format!("there is no range of {} from {low} up to {high}", ty.dtype));
    if ty.dtype.is_float() {
        let width = Some(high.to_f64() - low.to_f64()).filter(|width| width.is_finite() && *width > 0.0);
        let width = width.ok_or_else(empty)?;
        let draw = |_| Scalar::from_f64(DType::F64, low.to_f64() + width * random.unit());
        return Tensor::from_fn(ty.clone(), draw).placed(form);
    }
    let high = high.whole().filter(|&high| low.to_int() < high && high - 1 <= ty.dtype.int_range().1);
    let width = high.ok_or_else(empty)? - low.to_int();
    let draw = |_| Scalar::from_int(ty.dtype, low.to_int() + i128::from(random.next()) % width);
    Tensor::from_fn(ty.clone(), draw).placed(form)
}

/// SplitMix64. A seed is part of a program's meaning, so the stream cannot be one that a library may change.
struct SplitMix(u64);

impl SplitMix {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// In `[0, 1)`.
    fn unit(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }
}
