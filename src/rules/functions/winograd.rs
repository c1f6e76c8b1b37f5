//! The maps and tables of Winograd's F(2×2, 3×3) convolution.
//!
//! Along one axis, four inputs `d` and three taps `g` give two outputs from four products:
//!
//! ```text
//! m0 = (d0 − d2) g0                    m2 = (d1 − d2) (g1 − g0 − g2) / 2
//! m1 = (d1 + d2) (g0 + g1 + g2) / 2    m3 = (d1 − d3) g2
//! y0 = m0 + m1 + m2                    y1 = m1 − m2 − m3
//! ```
//!
//! No input is multiplied by zero, so a NaN reaches just the outputs that it reaches directly.

use super::Functions;
use crate::ir::{Contraction, DType, IndexMap, Padding, Scalar, Strided, row_major};
use crate::rules::attr::Sort::{self, Map, Number, Tensor};
use crate::rules::value::{Args, Val};

const FIRST: [f64; 4] = [0.0, 1.0, 1.0, 1.0];
const SECOND: [f64; 4] = [2.0, 2.0, 2.0, 3.0];
const SIGN: [f64; 4] = [-1.0, 1.0, -1.0, -1.0];
const TAPS: [[f64; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [-0.5, 0.5, -0.5], [0.0, 0.0, 1.0]];
/// Output `i` is the sum of products `i..i + 3` with these signs.
const SUMS: [[f64; 3]; 2] = [[1.0, 1.0, 1.0], [1.0, -1.0, -1.0]];

/// A convolution of the first two arguments: an image `[n, c, h, w]` and filters `[m, c, 3, 3]`.
#[derive(Clone, Copy)]
struct Sizes {
    dtype: DType,
    image: [usize; 4],
    filters: usize,
}

impl Sizes {
    fn of(args: &Args<'_>) -> Option<Self> {
        let (ty, &[filters, channels, 3, 3]) = (args.ty(0)?, args.shape(1)?) else { return None };
        let image: [usize; 4] = ty.shape[..].try_into().ok()?;
        let fits = channels == image[1] && image[2] >= 3 && image[3] >= 3 && ty.elements() * filters > 0;
        (fits && matches!(ty.dtype, DType::F32 | DType::F64)).then_some(Self { dtype: ty.dtype, image, filters })
    }

    /// The tiles of 2×2 outputs, down and across.
    fn tiles(self) -> [usize; 2] {
        [self.image[2], self.image[3]].map(|extent| (extent - 2).div_ceil(2))
    }

    /// The shape of the transformed image, or with the filters as `channels` that of the products.
    fn transformed(self, channels: usize) -> Vec<usize> {
        [&[4, 4, self.image[0], channels][..], &self.tiles()].concat()
    }

    /// For each output `[n, m, tile row, row, tile column, column]`, the 3×3 products that it sums.
    fn summed(self) -> Vec<usize> {
        vec![self.image[0], self.filters, self.tiles()[0], 2, self.tiles()[1], 2, 3, 3]
    }
}

pub(super) fn define(all: &mut Functions) {
    all.guard("three-by-three", &[Tensor, Tensor, Sort::Contraction, Map], |a| {
        let [n, c, h, w] = Sizes::of(a)?.image;
        let window =
            image_view(&[n, c, h, w], vec![n, c, h - 2, w - 2, 3, 3], [0, 1, 2, 3, 2, 3].map(|axis| (axis, 1)))?;
        Some(*a.contraction(2)? == labels("ncyxab", "mcab", "nmyx")? && *a.map(3)? == window)
    });
    let pair = [Tensor, Tensor];
    all.function("winograd-edges", &pair, Sort::Padding, |a| {
        let Sizes { dtype, image, .. } = Sizes::of(a)?;
        Some(Padding {
            edges: vec![(0, 0), (0, 0), (0, image[2] % 2), (0, image[3] % 2)],
            fill: Scalar::from_int(dtype, 0),
        })
    });
    all.function("winograd-tiles", &pair, Map, |a| {
        let (sizes, [n, c, h, w]) = (Sizes::of(a)?, Sizes::of(a)?.image);
        image_view(
            &[n, c, h + h % 2, w + w % 2],
            sizes.transformed(c),
            [(2, 1), (3, 1), (0, 1), (1, 1), (2, 2), (3, 2)],
        )
    });
    all.function("winograd-first", &pair, Tensor, |_| table(DType::I64, FIRST, vec![4], vec![1]));
    all.function("winograd-second", &pair, Tensor, |_| table(DType::I64, SECOND, vec![4], vec![1]));
    all.function("winograd-signs", &[Tensor, Tensor, Number], Tensor, |a| {
        let (sizes, axis) = (Sizes::of(a)?, a.index(2).filter(|&axis| axis < 2)?);
        table(
            sizes.dtype,
            SIGN,
            sizes.transformed(sizes.image[1]),
            (0..6).map(|other| i64::from(other == axis)).collect(),
        )
    });
    all.function("winograd-taps", &pair, Tensor, |a| {
        table(Sizes::of(a)?.dtype, square(&TAPS), vec![4, 4, 3, 3], vec![36, 3, 12, 1])
    });
    all.function("winograd-filtering", &[], Sort::Contraction, |_| labels("uvab", "mcab", "uvmc"));
    all.function("winograd-products", &[], Sort::Contraction, |_| labels("uvncyx", "uvmc", "uvnmyx"));
    all.function("winograd-terms", &pair, Map, |a| {
        let sizes = Sizes::of(a)?;
        image_view(&sizes.transformed(sizes.filters), sizes.summed(), [2, 3, 4, 0, 5, 1, 0, 1].map(|axis| (axis, 1)))
    });
    all.function("winograd-sums", &pair, Tensor, |a| {
        table(Sizes::of(a)?.dtype, square(&SUMS), Sizes::of(a)?.summed(), vec![0, 0, 0, 18, 0, 3, 6, 1])
    });
    all.function("winograd-outputs", &pair, Map, |a| {
        let sizes = Sizes::of(a)?;
        let ([n, _, h, w], [down, across]) = (sizes.image, sizes.tiles());
        let whole = [n, sizes.filters, 2 * down, 2 * across];
        image_view(&whole, vec![n, sizes.filters, h - 2, w - 2], [0, 1, 2, 3].map(|axis| (axis, 1)))
    });
}

fn labels(left: &str, right: &str, result: &str) -> Option<Contraction> {
    Contraction::new(left.as_bytes(), right.as_bytes(), result.as_bytes()).ok()
}

/// The view of `shape` whose every axis takes a number of steps along one axis of `source`.
fn image_view<const RANK: usize>(source: &[usize], shape: Vec<usize>, along: [(usize, i64); RANK]) -> Option<IndexMap> {
    let dense = row_major(source);
    let strides = along.iter().map(|&(axis, step)| dense[axis] * step).collect();
    IndexMap::strided(source, Strided { shape, strides, offset: 0 }).ok()
}

/// Every product of two entries of `matrix`.
fn square(matrix: &[[f64; 3]]) -> Vec<f64> {
    let entries = matrix.as_flattened();
    entries.iter().flat_map(|a| entries.iter().map(move |b| a * b)).collect()
}

fn table(dtype: DType, values: impl IntoIterator<Item = f64>, shape: Vec<usize>, strides: Vec<i64>) -> Option<Val> {
    let values: Vec<Scalar> = values.into_iter().map(|value| Scalar::from_f64(dtype, value)).collect();
    let map = IndexMap::strided(&[values.len()], Strided { shape, strides, offset: 0 }).ok()?;
    Some(Val::Table(values.into(), map.into()))
}
