//! Kernels as `plan.json` has them. `crate::kernel` says what each part means.

use serde::{Deserialize, Serialize};

use super::index::Index;
use super::{TensorType, each};
use crate::ir::{BinaryOp, DType, ReduceOp, Scalar, UnaryOp};
use crate::kernel as ir;

#[derive(Serialize, Deserialize)]
pub(super) struct Kernel {
    grid: Vec<usize>,
    arrays: Vec<Array>,
    stages: Vec<Stage>,
}

#[derive(Serialize, Deserialize)]
struct Array {
    role: Role,
    ty: TensorType,
    region: Vec<Span>,
    strides: Vec<i64>,
    capacity: usize,
    reuses: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    Read(usize),
    Write(usize),
    Local,
}

#[derive(Serialize, Deserialize)]
struct Span {
    origin: Index,
    extent: usize,
}

#[derive(Serialize, Deserialize)]
struct Stage {
    target: usize,
    folded: Vec<usize>,
    body: Vec<Instr>,
    work: Work,
    lane: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Instr {
    Const { dtype: DType, bits: u64 },
    Index(Index),
    Inside { index: Index, least: i64, most: i64 },
    Load { array: usize, at: Vec<Index> },
    Check { index: usize, extent: usize },
    Unary(UnaryOp, usize),
    Binary(BinaryOp, usize, usize),
    Select(usize, usize, usize),
    Cast(DType, usize),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Work {
    Map(usize),
    Reduce(ReduceOp, usize),
    Contract { scalars: usize, vectors: usize, rows: usize, columns: usize },
    ArgReduce { max: bool, last: bool, value: usize },
    Scan { op: ReduceOp, axis: usize, value: usize },
    Scatter { at: Vec<Index>, combine: Option<ReduceOp>, value: usize },
}

impl From<&ir::Kernel> for Kernel {
    fn from(kernel: &ir::Kernel) -> Self {
        Self { grid: kernel.grid.clone(), arrays: each(&kernel.arrays), stages: each(&kernel.stages) }
    }
}

impl From<Kernel> for ir::Kernel {
    fn from(kernel: Kernel) -> Self {
        Self { grid: kernel.grid, arrays: each(kernel.arrays), stages: each(kernel.stages) }
    }
}

impl From<&ir::Array> for Array {
    fn from(array: &ir::Array) -> Self {
        let span = |span: &ir::Span| Span { origin: (&span.origin).into(), extent: span.extent };
        Self {
            role: match array.role {
                ir::Role::Read(operand) => Role::Read(operand),
                ir::Role::Write(result) => Role::Write(result),
                ir::Role::Local => Role::Local,
            },
            ty: (&array.ty).into(),
            region: array.region.iter().map(span).collect(),
            strides: array.strides.clone(),
            capacity: array.capacity,
            reuses: array.reuses,
        }
    }
}

impl From<Array> for ir::Array {
    fn from(array: Array) -> Self {
        let span = |span: Span| ir::Span { origin: span.origin.into(), extent: span.extent };
        Self {
            role: match array.role {
                Role::Read(operand) => ir::Role::Read(operand),
                Role::Write(result) => ir::Role::Write(result),
                Role::Local => ir::Role::Local,
            },
            ty: array.ty.into(),
            region: array.region.into_iter().map(span).collect(),
            strides: array.strides,
            capacity: array.capacity,
            reuses: array.reuses,
        }
    }
}

impl From<&ir::Stage> for Stage {
    fn from(stage: &ir::Stage) -> Self {
        let (body, work) = (each(&stage.body), (&stage.work).into());
        Self { target: stage.target, folded: stage.folded.clone(), body, work, lane: stage.lane }
    }
}

impl From<Stage> for ir::Stage {
    fn from(stage: Stage) -> Self {
        let (body, work) = (each(stage.body), stage.work.into());
        Self { target: stage.target, folded: stage.folded, body, work, lane: stage.lane }
    }
}

impl From<&ir::Instr> for Instr {
    fn from(instr: &ir::Instr) -> Self {
        match *instr {
            ir::Instr::Const(value) => Self::Const { dtype: value.dtype(), bits: value.bits() },
            ir::Instr::Index(ref index) => Self::Index(index.into()),
            ir::Instr::Inside { ref index, least, most } => Self::Inside { index: index.into(), least, most },
            ir::Instr::Load { array, ref at } => Self::Load { array, at: each(at) },
            ir::Instr::Check { index, extent } => Self::Check { index, extent },
            ir::Instr::Unary(op, a) => Self::Unary(op, a),
            ir::Instr::Binary(op, a, b) => Self::Binary(op, a, b),
            ir::Instr::Select(condition, a, b) => Self::Select(condition, a, b),
            ir::Instr::Cast(to, a) => Self::Cast(to, a),
        }
    }
}

impl From<Instr> for ir::Instr {
    fn from(instr: Instr) -> Self {
        match instr {
            Instr::Const { dtype, bits } => Self::Const(Scalar::from_bits(dtype, bits)),
            Instr::Index(index) => Self::Index(index.into()),
            Instr::Inside { index, least, most } => Self::Inside { index: index.into(), least, most },
            Instr::Load { array, at } => Self::Load { array, at: each(at) },
            Instr::Check { index, extent } => Self::Check { index, extent },
            Instr::Unary(op, a) => Self::Unary(op, a),
            Instr::Binary(op, a, b) => Self::Binary(op, a, b),
            Instr::Select(condition, a, b) => Self::Select(condition, a, b),
            Instr::Cast(to, a) => Self::Cast(to, a),
        }
    }
}

impl From<&ir::Work> for Work {
    fn from(work: &ir::Work) -> Self {
        match *work {
            ir::Work::Map(value) => Self::Map(value),
            ir::Work::Reduce(op, value) => Self::Reduce(op, value),
            ir::Work::Contract { scalars, vectors, rows, columns } => {
                Self::Contract { scalars, vectors, rows, columns }
            }
            ir::Work::ArgReduce { max, last, value } => Self::ArgReduce { max, last, value },
            ir::Work::Scan { op, axis, value } => Self::Scan { op, axis, value },
            ir::Work::Scatter { ref at, combine, value } => Self::Scatter { at: each(at), combine, value },
        }
    }
}

impl From<Work> for ir::Work {
    fn from(work: Work) -> Self {
        match work {
            Work::Map(value) => Self::Map(value),
            Work::Reduce(op, value) => Self::Reduce(op, value),
            Work::Contract { scalars, vectors, rows, columns } => Self::Contract { scalars, vectors, rows, columns },
            Work::ArgReduce { max, last, value } => Self::ArgReduce { max, last, value },
            Work::Scan { op, axis, value } => Self::Scan { op, axis, value },
            Work::Scatter { at, combine, value } => Self::Scatter { at: each(at), combine, value },
        }
    }
}
