//! Futhark's binary value format.
//!
//! A value is `b`, the version 2, the rank, the element type in four characters, each extent as a
//! little-endian `u64`, and the row-major data. White space may lie between values. Futhark has no
//! `bf16`, so that goes as the `u16` of its bits.

use std::io::{self, Write};

use bytes::Bytes;

use crate::error::{bail, ensure};
use crate::{DType, Error, Result, Tensor, TensorType};

const VERSION: u8 = 2;

/// Writes `values` one after another, without copying their data.
pub(crate) fn write<'a>(mut out: impl Write, values: impl IntoIterator<Item = &'a Tensor>) -> io::Result<()> {
    for value in values {
        let mut header = vec![b'b', VERSION, value.shape().len() as u8];
        write!(header, "{:>4}", if value.dtype() == DType::BF16 { DType::U16 } else { value.dtype() })?;
        header.extend(value.shape().iter().flat_map(|&extent| (extent as u64).to_le_bytes()));
        out.write_all(&header)?;
        out.write_all(value.bytes())?;
    }
    out.flush()
}

/// Every value in `data`. The tensors share its memory.
pub(crate) fn read(data: impl Into<Bytes>) -> Result<Vec<Tensor>> {
    let mut rest = data.into();
    let mut values = Vec::new();
    loop {
        rest = rest.slice(rest.len() - rest.trim_ascii_start().len()..);
        if rest.is_empty() {
            return Ok(values);
        }
        values.push(read_value(&mut rest).map_err(|error| error.at(format_args!("value {}", values.len())))?);
    }
}

/// `values`, with each `u16` as `bf16` where `is_bf16` says that it stands for one.
pub(crate) fn with_bf16(values: Vec<Tensor>, is_bf16: impl Fn(usize) -> bool) -> Result<Vec<Tensor>> {
    let restored = |(number, value): (usize, Tensor)| {
        if value.dtype() == DType::U16 && is_bf16(number) { value.retyped(DType::BF16) } else { Ok(value) }
    };
    values.into_iter().enumerate().map(restored).collect()
}

fn read_value(rest: &mut Bytes) -> Result<Tensor> {
    ensure!(rest.starts_with(b"b"), "it is not in Futhark's binary format");
    let header = take(rest, 7)?;
    if header[1] != VERSION {
        bail!(Unsupported, "it is in version {} of Futhark's binary format, not {VERSION}", header[1]);
    }
    let name = String::from_utf8_lossy(&header[3..]);
    let dtype = DType::from_name(name.trim_start())
        .ok_or_else(|| Error::invalid(format!("{name:?} is not an element type")))?;
    let extents = take(rest, 8 * usize::from(header[2]))?;
    let extent = |bytes: &[u8; 8]| usize::try_from(u64::from_le_bytes(*bytes)).unwrap_or(usize::MAX);
    let ty = TensorType::new(dtype, extents.as_chunks().0.iter().map(extent).collect::<Vec<_>>())?;
    let data = take(rest, ty.bytes())?;
    Tensor::shared(ty, data)
}

fn take(rest: &mut Bytes, count: usize) -> Result<Bytes> {
    ensure!(count <= rest.len(), "it is truncated: {count} more bytes were expected, and {} are left", rest.len());
    Ok(rest.split_to(count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scalar;

    #[test]
    fn a_value_has_the_documented_bytes() {
        let mut bytes = Vec::new();
        write(&mut bytes, [&Tensor::from_f32(&[1], &[1.0]).unwrap()]).unwrap();
        assert_eq!(bytes, b"b\x02\x01 f32\x01\0\0\0\0\0\0\0\0\0\x80\x3f");
    }

    #[test]
    fn values_read_back_and_truncated_ones_are_refused() {
        for &dtype in DType::ALL {
            let values = [&[][..], &[2, 0], &[2, 3]].map(|shape| {
                Tensor::from_fn(TensorType::new(dtype, shape).unwrap(), |at| Scalar::from_int(dtype, at as i128 + 9))
                    .unwrap()
            });
            let mut bytes = b"\n ".to_vec();
            write(&mut bytes, &values).unwrap();
            let back = read([&bytes[..], b"\n"].concat()).unwrap();
            assert_eq!(with_bf16(back, |_| dtype == DType::BF16).unwrap(), values);
            bytes.pop();
            assert!(read(bytes).unwrap_err().to_string().starts_with("value 2: it is truncated"));
        }
    }
}
