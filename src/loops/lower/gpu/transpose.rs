//! Transposing a large array first, where neighbouring threads would otherwise read far apart in it.

use super::{Passes, position};
use crate::ir::index::{Index, Var};
use crate::ir::row_major;
use crate::kernel::gpu::{Axis, points};
use crate::kernel::{ArrayId, Instr};
use crate::loops::{GpuForm, Place, Stmt, Value};

impl Passes<'_> {
    /// Transposes each array that `body`, with a thread for each point of `grid`, reads across its rows.
    pub(super) fn coalesce(&mut self, grid: &[Axis], body: &mut [Stmt]) {
        for memory in 0..self.lowering.memories.len() {
            let Some(shape) = self.crossed(memory, grid, body) else { continue };
            let (place, dtype) = (self.lowering.memories[memory].place, self.lowering.memories[memory].dtype);
            let [outer, rows, columns] = shape;
            let source = self.memory(|_| place, dtype, shape.to_vec());
            let turned = self.memory(Place::Scratch, dtype, vec![outer * rows * columns]);
            let axes = vec![(Var::Block, outer), (Var::Column, columns), (Var::Row, rows)];
            let at = [axes[0], axes[2], axes[1]].map(|axis| position(&[axis]));
            self.push(axes, GpuForm::Transpose, vec![self.copy(source, at.to_vec(), turned)]);
            for value in body.iter_mut().flat_map(Stmt::bodies_mut).flat_map(|body| &mut body.values) {
                let Value::Instr(Instr::Load { array, at }) = value else { continue };
                if *array == memory {
                    let mut digits = at[0].unflatten(&shape);
                    digits.swap(1, 2);
                    (*array, at[0]) = (turned, Index::flatten(&digits, &row_major(&[outer, columns, rows])));
                }
            }
        }
    }

    /// A shape of `memory` in which neighbouring threads all read neighbouring rows, if it is large and the pass
    /// reads most of it.
    fn crossed(&self, memory: ArrayId, grid: &[Axis], body: &[Stmt]) -> Option<[usize; 3]> {
        let (own, gpu) = (&self.lowering.memories[memory], self.gpu);
        let (elements, size) = (own.elements(), own.dtype.size());
        if elements * size < gpu.least_transposed_bytes || points(grid) < elements / 2 {
            return None;
        }
        let &(fastest, extent) = grid.iter().rev().find(|&&(_, extent)| extent > 1)?;
        let loads = body.iter().flat_map(Stmt::bodies).flat_map(|body| body.loads()).filter(|load| load.0 == memory);
        let mut strides = loads.map(|(_, at)| {
            let address = at.first().filter(|address| !address.any_var(&mut |var| matches!(var, Var::Data(_))))?;
            usize::try_from(address.stride(fastest)?).ok()
        });
        let first = strides.next()?;
        let columns = first.filter(|_| strides.all(|other| other == first))?;
        let is_far = columns * size >= gpu.sector_bytes && extent * size >= gpu.sector_bytes;
        if !is_far || !elements.is_multiple_of(columns) {
            return None;
        }
        let rows = if elements.is_multiple_of(extent * columns) { extent } else { elements / columns };
        Some([elements / (rows * columns), rows, columns])
    }
}
