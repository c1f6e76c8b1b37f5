//! The ranged dimensions of a plan, as `plan.json` has them.

use serde::{Deserialize, Serialize};

use super::each;
use super::index::Index;
use crate::error::ensure;
use crate::ir::index::Var;
use crate::ir::sizes::Boundary;
use crate::plan::verify::kernel::magnitude;
use crate::{Dim, Error, Result};

/// The plan's last input says how far each dimension is above its least value, and so does an index's `size`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sizes {
    dims: Vec<Dim>,
    /// How far above its least value each dimension has room to be.
    bounds: Vec<usize>,
    /// The shapes that the caller sees.
    inputs: Vec<Vec<Size>>,
    outputs: Vec<Vec<Size>>,
}

/// `scale` times all the `factors`.
#[derive(Serialize, Deserialize)]
struct Size {
    scale: i64,
    factors: Vec<Index>,
}

impl From<Boundary> for Sizes {
    fn from(boundary: Boundary) -> Self {
        let size = |size: &crate::Size| Size { scale: size.parts().0, factors: each(size.parts().1) };
        let shapes =
            |shapes: &[Vec<crate::Size>]| shapes.iter().map(|shape| shape.iter().map(size).collect()).collect();
        let bounds = boundary.bounds.iter().map(|&most| most as usize).collect();
        Self { bounds, inputs: shapes(&boundary.inputs), outputs: shapes(&boundary.outputs), dims: boundary.dims }
    }
}

impl TryFrom<Sizes> for Boundary {
    type Error = Error;

    fn try_from(Sizes { dims, bounds, inputs, outputs }: Sizes) -> Result<Self> {
        ensure!(bounds.len() == dims.len(), "the dimensions and their bounds differ in number");
        for (dim, &most) in dims.iter().zip(&bounds) {
            ensure!(
                most as u64 <= Dim::new(&dim.name, dim.low..=dim.high)?.span() as u64,
                "`{}` has room beyond its range",
                dim.name
            );
        }
        let extent =
            |var| if let Var::Size(dim) = var { Some(dims.get(dim as usize)?.span() as usize + 1) } else { None };
        let size = |size: Size| {
            let mut product = Some(crate::Size::number(size.scale));
            for factor in each::<_, crate::ir::index::Index>(size.factors) {
                magnitude(&factor, &extent)?;
                product = product.and_then(|product| product.times(&crate::Size::sum(factor)));
            }
            product.filter(crate::Size::is_natural).ok_or_else(|| Error::invalid("a size is negative or too large"))
        };
        let shapes = |shapes: Vec<Vec<Size>>| -> Result<Vec<_>> {
            shapes.into_iter().map(|shape| shape.into_iter().map(size).collect()).collect()
        };
        let (inputs, outputs) = (shapes(inputs)?, shapes(outputs)?);
        let bounds = bounds.into_iter().map(|most| most as i64).collect();
        Ok(Self { bounds, ..Self::new(dims, inputs, outputs, |_| false)? })
    }
}

impl Serialize for Boundary {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Sizes::from(self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Boundary {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Sizes::deserialize(deserializer)?.try_into().map_err(serde::de::Error::custom)
    }
}
