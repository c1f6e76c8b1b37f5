//! Passes in which an item is a block, whose threads share its rows and its long folds.
//!
//! Every loop that the threads share counts with [`Var::Column`], so loads of one row in different stages are equal.

use super::{Passes, coordinates, fold, substitute};
use crate::ir::index::{Index, Var};
use crate::kernel::gpu::points;
use crate::kernel::{ArrayId, Instr, Stage};
use crate::loops::{FoldForm, GpuForm, Loop, Place, Stmt, Value};

/// `stmt`, which is one thread's fold or extreme, with one loop for several threads to share.
pub(super) fn spread(mut stmt: Stmt) -> Stmt {
    let Some((steps, _)) = fold::terms(&stmt) else { return stmt };
    let shared = Loop::whole(Var::Column, points(&steps));
    stmt.bodies_mut().into_iter().for_each(|body| substitute(body, &coordinates(&steps, &shared.counter())));
    match &mut stmt {
        Stmt::Fold(fold) => {
            fold.form = FoldForm::Spread;
            fold.parts.iter_mut().for_each(|part| part.steps = vec![shared.clone()]);
        }
        Stmt::Extreme(extreme) => extreme.steps = shared,
        _ => {}
    }
    stmt
}

/// A row of `extent` elements, each of which `stmt` computes.
fn row(mut stmt: Stmt, extent: usize) -> Stmt {
    let columns = Loop::whole(Var::Column, extent);
    match &mut stmt {
        Stmt::Sweep(sweep) => sweep.store.at = columns.counter(),
        Stmt::Fold(fold) => fold.finish.store.at = columns.counter(),
        Stmt::Extreme(extreme) => extreme.at = columns.counter(),
        _ => {}
    }
    Stmt::For(columns, vec![stmt])
}

/// A row of an array in device memory.
#[derive(PartialEq)]
struct Row {
    memory: ArrayId,
    address: Index,
    extent: usize,
}

impl Passes<'_> {
    /// Lowers a kernel whose items have rows.
    pub(super) fn rows(&mut self, stages: &[&Stage]) {
        let lowered = |stage: &&Stage| {
            let (mut stmt, region) = (self.alone(stage), self.kernel.region_axes(stage));
            if points(&region) > 1 {
                let values = coordinates(&region, &Index::var(Var::Column, points(&region)));
                stmt.bodies_mut().into_iter().for_each(|body| substitute(body, &values));
                row(stmt, points(&region))
            } else if points(&self.kernel.folded_axes(stage)) > 1 {
                spread(stmt)
            } else {
                stmt
            }
        };
        self.blocks(stages.iter().map(lowered).collect());
    }

    /// Adds a pass with a block for each item.
    pub(super) fn blocks(&mut self, mut body: Vec<Stmt>) {
        let gpu = self.gpu;
        let mut room = gpu.shared_bytes.saturating_sub(self.kernel.shared_bytes(gpu));
        for row in self.reread(&body) {
            let bytes =
                row.extent.next_multiple_of(gpu.block_threads) * self.lowering.memories[row.memory].dtype.size();
            if let Some(left) = room.checked_sub(bytes) {
                room = left;
                self.keep(&row, &mut body);
            }
        }
        let widest = body.iter().filter_map(Stmt::shared_loop).map(|each| each.extent).max().unwrap_or(1);
        // A power of two, so that whole pieces of a row are never more than was allowed for. Few rows take all the
        // threads that they can.
        let wanted = widest.div_ceil(gpu.thread_elements).max(gpu.threads / points(&self.items));
        let threads = wanted.clamp(gpu.warp, gpu.block_threads).next_power_of_two();
        self.push(self.items.clone(), GpuForm::Blocks { threads: threads.min(widest) }, body);
    }

    /// The item's own rows of device memory that several statements of `body` read. A row that all items read
    /// stays in the cache anyway.
    fn reread(&self, body: &[Stmt]) -> Vec<Row> {
        let (mut once, mut again) = (Vec::new(), Vec::new());
        for stmt in body {
            let Some(&Loop { extent, .. }) = stmt.shared_loop() else { continue };
            let earlier = once.len();
            stmt.walk(&mut |leaf| {
                for (memory, at) in leaf.bodies().into_iter().flat_map(|body| body.loads()) {
                    let ([address], Place::Operand(_)) = (at, self.lowering.memories[memory].place) else { continue };
                    let is_own = self.items.is_empty() || address.any_var(&mut |var| matches!(var, Var::Item(_)));
                    let is_row = address.uses(Var::Column)
                        && !address.any_var(&mut |var| !matches!(var, Var::Item(_) | Var::Column));
                    let row = Row { memory, address: address.clone(), extent };
                    if is_own && is_row && !again.contains(&row) {
                        if once[..earlier].contains(&row) { again.push(row) } else { once.push(row) }
                    }
                }
            });
        }
        again
    }

    /// Makes `body` read `kept` once, into shared memory.
    fn keep(&mut self, kept: &Row, body: &mut Vec<Stmt>) {
        let local = self.memory(Place::Local, self.lowering.memories[kept.memory].dtype, vec![kept.extent]);
        let load = Value::Instr(Instr::Load { array: kept.memory, at: vec![kept.address.clone()] });
        let readers = body.iter_mut().filter(|stmt| stmt.shared_loop().is_some_and(|each| each.extent == kept.extent));
        for value in readers.flat_map(Stmt::bodies_mut).flat_map(|body| &mut body.values) {
            if *value == load {
                *value = Value::Instr(Instr::Load { array: local, at: vec![Index::var(Var::Column, kept.extent)] });
            }
        }
        body.insert(0, row(self.copy(kept.memory, vec![kept.address.clone()], local), kept.extent));
    }
}
