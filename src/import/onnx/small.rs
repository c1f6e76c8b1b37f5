//! ONNX's element types of less than a byte, and its 8-bit floats.
//!
//! Nothing computes in these types, so a tensor of one is held in the next type that has all its values: `i8`,
//! `u8` or `f16`. The rules then find that a weight of 4-bit integers fits four bits. Only converting *to* such a
//! type must know it, so the importer remembers it for each name.

use rustc_hash::FxHashMap;

use super::proto;
use crate::Result;
use crate::error::bail;
use crate::ir::BinaryOp::{Add, Mul, Shl, Shr};
use crate::ir::{Builder, DType, Scalar, Tensor, TensorType, UnaryOp, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Small {
    Int {
        bits: u32,
        signed: bool,
    },
    Float(Format),
    /// A power of two, or NaN: `float8e8m0`. It is held as `f32`.
    Exponent,
}

/// A float with a sign, an exponent and a fraction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Format {
    bits: u32,
    fraction: i32,
    bias: i32,
    /// Any code that would stand for more is an infinity or a NaN.
    greatest: f64,
    has_infinity: bool,
    /// Whether the code of −0 stands for NaN.
    unsigned_zero: bool,
}

impl Small {
    /// The type with this number in ONNX.
    pub fn of(code: i64) -> Option<Self> {
        let float = |bits, fraction, bias, greatest| {
            let (has_infinity, unsigned_zero) = (code == 19, code == 18 || code == 20);
            Self::Float(Format { bits, fraction, bias, greatest, has_infinity, unsigned_zero })
        };
        Some(match code {
            17 => float(8, 3, 7, 448.0),
            18 => float(8, 3, 8, 240.0),
            19 => float(8, 2, 15, 57344.0),
            20 => float(8, 2, 16, 57344.0),
            21 | 22 => Self::Int { bits: 4, signed: code == 22 },
            23 => float(4, 1, 1, 6.0),
            24 => Self::Exponent,
            25 | 26 => Self::Int { bits: 2, signed: code == 26 },
            _ => return None,
        })
    }

    pub fn held_as(self) -> DType {
        match self {
            Self::Int { signed: true, .. } => DType::I8,
            Self::Int { .. } => DType::U8,
            Self::Float(_) => DType::F16,
            Self::Exponent => DType::F32,
        }
    }

    pub fn bits(self) -> usize {
        match self {
            Self::Int { bits, .. } | Self::Float(Format { bits, .. }) => bits as usize,
            Self::Exponent => 8,
        }
    }

    /// What `code` stands for.
    fn value(self, code: u8) -> f64 {
        let half = 1 << (self.bits() - 1);
        let format = match self {
            Self::Int { signed, .. } => {
                return f64::from(code) - f64::from(if signed && code >= half { 2 * half } else { 0 });
            }
            Self::Exponent => return if code == u8::MAX { f64::NAN } else { libm::ldexp(1.0, i32::from(code) - 127) },
            Self::Float(format) => format,
        };
        let (exponent, fraction) = (i32::from(code % half) >> format.fraction, code % (1 << format.fraction));
        let digits = f64::from(fraction + (u8::from(exponent > 0) << format.fraction));
        let size = match libm::ldexp(digits, exponent.max(1) - format.bias - format.fraction) {
            _ if format.unsigned_zero && code == half => f64::NAN,
            size if size <= format.greatest => size,
            _ if format.has_infinity && fraction == 0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if code >= half { -size } else { size }
    }

    /// The tensor of type `ty` whose codes are `packed`, the first in the lowest bits.
    pub fn unpack(self, packed: &[u8], ty: TensorType) -> Result<Tensor> {
        let (bits, count) = (self.bits(), 8 / self.bits());
        let values = Vec::from_iter((0..1 << bits).map(|code: u32| Scalar::from_f64(ty.dtype, self.value(code as u8))));
        Tensor::from_fn(ty, |at| values[usize::from(packed[at / count] >> (at % count * bits)) % values.len()])
    }

    /// `x` converted to this type as `Cast` does it. A float that is too large for it `saturates` or overflows.
    pub fn convert(self, b: &mut Builder, x: Value, saturates: bool) -> Result<Value> {
        let format = match self {
            Self::Int { bits, .. } => {
                let bytes = b.cast(x, DType::I64).and_then(|whole| b.cast(whole, self.held_as()))?;
                return b.with_numbers(bytes, &[(Shl, (8 - bits).into()), (Shr, (8 - bits).into())]);
            }
            Self::Exponent => bail!(Unsupported, "converting to the element type float8e8m0 is not supported"),
            Self::Float(format) => format,
        };
        let mut x = b.cast(x, b.ty(x)?.dtype.at_least_f32())?;
        // A type of four bits has no code for what overflows.
        let saturates = saturates || format.bits < 8;
        if saturates {
            x = b.clamp(x, -format.greatest, format.greatest)?;
        }
        // The power of two at or below the size is found one bit of its exponent at a time.
        let (size, mut power) = (b.unary(UnaryOp::Abs, x)?, b.number_like(x, libm::ldexp(1.0, 1 - format.bias))?);
        for bit in (0..format.bits as i32 - 1 - format.fraction).rev() {
            let higher = b.with_number(Mul, power, libm::ldexp(1.0, 1 << bit))?;
            power = b.ge(size, higher).and_then(|reaches| b.select(reaches, higher, power))?;
        }
        let unit = b.with_number(Mul, power, libm::ldexp(1.0, -format.fraction))?;
        let digits = b.div(x, unit).and_then(|digits| b.unary(UnaryOp::Round, digits))?;
        let mut rounded = b.mul(digits, unit)?;
        if !saturates {
            let (size, greatest) = (b.unary(UnaryOp::Abs, rounded)?, b.number_like(x, format.greatest)?);
            let beyond = b.with_number(Mul, rounded, if format.has_infinity { f64::INFINITY } else { f64::NAN })?;
            rounded = b.gt(size, greatest).and_then(|overflows| b.select(overflows, beyond, rounded))?;
        }
        if format.unsigned_zero {
            rounded = b.with_number(Add, rounded, 0.0)?;
        }
        b.cast(rounded, self.held_as())
    }
}

/// The small type of each name that has one, in a graph and the bodies within it.
#[derive(Default)]
pub(super) struct SmallTypes<'m>(FxHashMap<&'m str, Small>);

impl<'m> SmallTypes<'m> {
    pub fn get(&self, name: &str) -> Option<Small> {
        self.0.get(name).copied()
    }

    fn set(&mut self, name: &'m str, small: Option<Small>) {
        match small {
            Some(small) => self.0.insert(name, small),
            None => self.0.remove(name),
        };
    }

    /// Gives each of `names` the type that its one of `sources` has in `other`.
    pub fn pass(&mut self, names: &'m [String], other: &Self, sources: &[String]) {
        for (name, source) in names.iter().zip(sources) {
            self.set(name, other.get(source));
        }
    }

    /// Notes the inputs and the initializers of `graph`.
    pub fn declare(&mut self, graph: &'m proto::Graph) {
        for input in &graph.inputs {
            self.set(&input.name, input.tensor().and_then(|ty| Small::of(ty.data_type.into())));
        }
        for stored in graph.initializers.iter().chain(graph.sparse_initializers.iter().map(|sparse| &sparse.values)) {
            self.set(&stored.name, Small::of(stored.data_type.into()));
        }
    }

    /// Notes the outputs of `node`, which has these `attributes`. Most operators that take such a type only move it.
    pub fn follow(&mut self, node: &'m proto::Node, attributes: &[(&str, &proto::Attribute)]) {
        let of_input = |number: usize| self.get(node.inputs.get(number)?);
        let attribute = |wanted: &str| attributes.iter().find(|(name, _)| *name == wanted).map(|&(_, own)| own);
        let named_by = |wanted: &str| Small::of(attribute(wanted)?.int?);
        let small = match &*node.op_type {
            "Cast" | "BitCast" => named_by("to"),
            "CastLike" | "Where" => of_input(1),
            "QuantizeLinear" => of_input(2).or_else(|| named_by("output_dtype")),
            "Constant" | "ConstantOfShape" => {
                attribute("value").and_then(|own| Small::of(own.tensor.as_ref()?.data_type.into()))
            }
            "DequantizeLinear" | "GatherBlockQuantized" | "IsInf" | "IsNaN" | "Shape" | "Size" => None,
            _ => of_input(0),
        };
        // Control flow gives what its bodies declare, after a loop's condition.
        let declared = node
            .bodies()
            .next()
            .map(|body| &body.outputs[usize::from(node.op_type == "Loop").min(body.outputs.len())..]);
        for (number, output) in node.outputs.iter().enumerate() {
            let of_body = |outputs: &[proto::ValueInfo]| Small::of(outputs.get(number)?.tensor()?.data_type.into());
            self.set(output, declared.map_or(small, of_body));
        }
    }
}
