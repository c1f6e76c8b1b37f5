//! NumPy's `.npy` files: read in either order and either byte order, written row-major and little-endian.

use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order};

use crate::error::{bail, ensure};
use crate::ir::{DType, IndexMap, Op, Tensor, TensorType};
use crate::{Error, Result, eval};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The longest header, as in NumPy's own reader.
const MAX_HEADER_BYTES: usize = 10_000;
/// NumPy starts the data at a multiple of this.
const ALIGNMENT: usize = 64;

/// Reads a `.npy` file.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    decode(super::files::read(path)?).map_err(|error| error.at(path.display()))
}

/// Writes a `.npy` file. An earlier file at `path` stays whole until the new one replaces it.
pub fn write_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    let path = path.as_ref();
    let write = || -> std::io::Result<()> {
        let create = |path: &Path| std::fs::File::create_new(path);
        let mut file = tempfile::Builder::new().make_in(super::folder_of(path), create)?;
        file.write_all(&header(tensor.ty()))?;
        file.write_all(tensor.bytes())?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|cause| Error::io(path, &cause))
}

/// NumPy's letter for the kind of an element type.
fn kind(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "b",
        // NumPy has no such type, and saves those of `ml_dtypes` and JAX as plain bytes.
        DType::BF16 => "V",
        _ if dtype.is_float() => "f",
        _ if dtype.is_signed_int() => "i",
        _ => "u",
    }
}

/// What precedes a tensor's bytes in its `.npy` file.
pub(crate) fn header(ty: &TensorType) -> Vec<u8> {
    let (kind, size) = (kind(ty.dtype), ty.dtype.size());
    let order = if size == 1 { '|' } else { '<' };
    let shape: String = ty.shape.iter().map(|extent| format!("{extent},")).collect();
    let text = format!("{{'descr': '{order}{kind}{size}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{text:0$}\n", length - 1).as_bytes()].concat()
}

/// NumPy's other spellings of element types: its kind and size, its letter, and its names. C's `long`
/// is missing, as its size depends on the machine that wrote the file.
const SPELLINGS: [(&str, &[&str]); 12] = [
    ("b1", &["?", "bool"]),
    ("i1", &["b", "int8", "byte"]),
    ("i2", &["h", "int16", "short"]),
    ("i4", &["i", "int32", "intc"]),
    ("i8", &["q", "int64", "longlong"]),
    ("u1", &["B", "uint8", "ubyte"]),
    ("u2", &["H", "uint16", "ushort"]),
    ("u4", &["I", "uint32", "uintc"]),
    ("u8", &["Q", "uint64", "ulonglong"]),
    ("f2", &["e", "float16", "half"]),
    ("f4", &["f", "float32", "single"]),
    ("f8", &["d", "float64", "double", "float"]),
];

/// A header's text as today's NumPy writes it, which is all that `npyz` reads. The format also allows any
/// spelling of the element type, line breaks, and Python 2's `3L` and `u'…'`.
fn modernized(text: &str) -> String {
    let mut modern = String::new();
    for (number, part) in text.split(['\'', '"']).enumerate() {
        if number % 2 == 0 {
            modern.extend(part.trim_end_matches('u').chars().filter(|&c| !c.is_whitespace() && c != 'L'));
            continue;
        }
        let name = part.strip_prefix(['<', '>', '=', '|']).unwrap_or(part);
        modern += &match SPELLINGS.iter().find(|(code, others)| *code == name || others.contains(&name)) {
            Some((code, _)) if part.starts_with('>') => format!("'>{code}'"),
            Some((code, _)) => format!("'<{code}'"),
            None => format!("'{part}'"),
        };
    }
    modern
}

/// The header, and the bytes after it. `npyz` trusts a header's length, nesting and extents, so those
/// that would exhaust it are refused first.
fn read_header(bytes: &[u8]) -> Result<(NpyHeader, &[u8])> {
    ensure!(
        !bytes.starts_with(b"PK"),
        "this is a zip archive, such as a `.npz` file; save each array with `numpy.save`"
    );
    ensure!(bytes.starts_with(MAGIC), "this is not a `.npy` file");
    let parts = match &bytes[MAGIC.len()..] {
        [1, 0, a, b, rest @ ..] => rest.split_at_checked(u16::from_le_bytes([*a, *b]).into()),
        [2 | 3, 0, a, b, c, d, rest @ ..] => rest.split_at_checked(u32::from_le_bytes([*a, *b, *c, *d]) as usize),
        [major, minor, _, _, _, _, ..] => bail!(Unsupported, "version {major}.{minor} of the format is not known"),
        _ => None,
    };
    let Some((text, rest)) = parts else { bail!(Invalid, "the file is truncated within its header") };
    ensure!(text.len() <= MAX_HEADER_BYTES, "the header is longer than {MAX_HEADER_BYTES} bytes");
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        bail!(Unsupported, "the elements are records or dates, but a tensor holds numbers");
    }
    let text = modernized(&String::from_utf8_lossy(text));
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut extents = words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let product = extents.try_fold(1u64, |product, word| product.checked_mul(word.parse::<u64>().ok()?.max(1)));
    ensure!(product.is_some(), "the shape in the header is malformed or too large");
    let whole = [MAGIC, &[3, 0], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let header = NpyHeader::from_reader(&whole[..]).map_err(|cause| Error::invalid(format!("bad header: {cause}")))?;
    Ok((header, rest))
}

fn decode(bytes: Bytes) -> Result<Tensor> {
    let (header, rest) = read_header(&bytes)?;
    let npyz::DType::Plain(element) = header.dtype() else { bail!(Unsupported, "the elements are not numbers") };
    let same =
        |dtype: &&DType| (kind(**dtype), dtype.size() as u64) == (element.type_char().to_str(), element.size_field());
    let Some(&dtype) = DType::ALL.iter().find(same) else {
        bail!(Unsupported, "the element type `{element}` is not bool, an integer, or a float of 16, 32 or 64 bits");
    };
    let ty = TensorType::new(dtype, Vec::from_iter(header.shape().iter().map(|&extent| extent as usize)))?;
    ensure!(
        rest.len() >= ty.bytes(),
        "the file is truncated: {ty} takes {} bytes, but it has {}",
        ty.bytes(),
        rest.len()
    );
    ensure!(!rest[ty.bytes()..].starts_with(MAGIC), "the file holds several arrays; save each in a file of its own");
    let mut data = bytes.slice_ref(rest);
    if element.endianness() == Endianness::Big {
        data = data.chunks(dtype.size()).flat_map(|element| element.iter().rev().copied()).collect();
    }
    let tensor = Tensor::shared(ty, data)?;
    if header.order() == Order::C {
        return Ok(tensor);
    }
    let stored: Vec<usize> = tensor.shape().iter().rev().copied().collect();
    let reversal = IndexMap::permute(&stored, &Vec::from_iter((0..stored.len()).rev()))?;
    eval::apply(&Op::View(reversal), &[tensor.reshaped(&stored)?])
}
