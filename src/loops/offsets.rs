//! Taking constant offsets out of loads, so that kernels which differ only in those have equal loops.

use super::{Body, Loops, Place, Stmt, Value};
use crate::ir::index::Index;
use crate::kernel::{ArrayId, Instr};

impl Loops {
    /// Moves the start of each operand's memory up to the first element that is read. Gives the elements
    /// that each memory has moved by, which its caller must add.
    pub fn take_offsets(&mut self) -> Vec<usize> {
        // The least and greatest first coordinate of each memory's loads.
        let mut reach: Vec<Option<(i64, i64)>> = vec![None; self.memories.len()];
        self.walk(&mut |stmt| {
            for (memory, at) in stmt.bodies().into_iter().flat_map(Body::loads) {
                let Some((least, most)) = at.first().map(Index::bounds) else { continue };
                reach[memory] =
                    Some(reach[memory].map_or((least, most), |known| (known.0.min(least), known.1.max(most))));
            }
        });
        let mut shifts = vec![0; self.memories.len()];
        let mut offsets = vec![0; self.memories.len()];
        let places: Vec<Place> = self.memories.iter().map(|memory| memory.place).collect();
        for (number, memory) in self.memories.iter_mut().enumerate() {
            let (Place::Operand(_), Some((least, most))) = (memory.place, reach[number]) else { continue };
            // An operand that is read in several shapes has one start for all.
            if places.iter().filter(|&&place| place == memory.place).count() > 1 {
                continue;
            }
            let length = memory.shape[0] as i64;
            shifts[number] = least.clamp(0, length);
            offsets[number] = shifts[number] as usize * memory.shape[1..].iter().product::<usize>();
            memory.shape[0] = (most.saturating_add(1).clamp(shifts[number], length) - shifts[number]) as usize;
        }
        self.passes.iter_mut().flat_map(|pass| &mut pass.body).for_each(|stmt| shift(stmt, &shifts));
        offsets
    }
}

fn shift(stmt: &mut Stmt, shifts: &[i64]) {
    let moved = |memory: ArrayId, at: &mut Index| at.constant -= shifts[memory];
    let shift_body = |body: &mut Body| {
        for value in &mut body.values {
            if let Value::Instr(Instr::Load { array, at }) = value {
                at.iter_mut().take(1).for_each(|at| moved(*array, at));
            }
        }
    };
    match stmt {
        Stmt::Declare { .. } => {}
        Stmt::For(_, body) | Stmt::Jam(_, body) => body.iter_mut().for_each(|inner| shift(inner, shifts)),
        Stmt::Sweep(sweep) => shift_body(&mut sweep.body),
        Stmt::Extreme(extreme) => shift_body(&mut extreme.body),
        Stmt::Fold(fold) => {
            shift_body(&mut fold.finish.body);
            for part in &mut fold.parts {
                shift_body(&mut part.body);
                part.prefetch.iter_mut().for_each(|(memory, at)| moved(*memory, at));
            }
        }
    }
}
