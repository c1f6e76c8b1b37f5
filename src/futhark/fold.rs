//! Folds other than register tiles, for CPU targets.
//!
//! The C compiler may not reorder a float sum, so partial results are written out: as scalars that it packs
//! into registers, or as an array that a lane loop updates.

use super::code::{self, Code};
use super::statements::Leaf;
use super::{Library, Writer, scalar};
use crate::ir::{DType, ReduceOp};
use crate::loops::{Binding, Ending, Fold, FoldForm, Loop, Part};

impl Writer<'_> {
    pub(super) fn fold(&mut self, fold: &Fold) {
        let (identity, once) = (fold.op.identity(fold.dtype), [Binding::default()]);
        let Some((first, later)) = fold.parts.split_first() else { return };
        let Some(lane) = &first.lane else {
            self.in_scalars(fold, first, &["p0".into()]);
            if fold.ending != Ending::Running {
                self.sweep(&fold.finish, &once, "p0");
            }
            return;
        };
        let in_array = if fold.form == FoldForm::Registers && lane.extent == fold.width {
            let names = Vec::from_iter((0..fold.width).map(|lane| format!("p{lane}")));
            self.in_scalars(fold, first, &names);
            // The array is what makes clang try to pack the scalars.
            let elements = Vec::from_iter(names.iter().map(|name| scalar::stored(name, fold.dtype)));
            self.out.line(format!("let lanes = opaque [{}]", elements.join(", ")));
            later
        } else {
            self.array("lanes", &fold.width.to_string(), identity, false);
            &fold.parts[..]
        };
        let attribute = self.attribute;
        let element = |lane: &Loop| scalar::loaded(&format!("({attribute}lanes[{}])", lane.var), fold.dtype);
        let state = self.carried(fold, &["lanes".into()]);
        for part in in_array {
            let depth = self.enter(&state, &part.steps);
            self.lanes("lanes", Leaf::new(part.lane.as_ref(), &part.body, &once), |own, _, bound| {
                own.out.line(format!("let old = {}", element(lane)));
                let total = own.combined(fold.op, fold.dtype, "old", bound, part.term);
                own.set("lanes", &lane.var.to_string(), &scalar::stored(&total, fold.dtype));
            });
            if fold.ending == Ending::Running {
                self.sweep(&fold.finish, &once, &element(lane));
            }
            self.leave(&state, depth);
        }
        match fold.ending {
            Ending::Each => self.sweep(&fold.finish, &once, &element(lane)),
            Ending::Running => self.out.line("let _ = lanes"),
            Ending::Total => {
                self.library.totals.insert((fold.op, fold.dtype, fold.width));
                self.sweep(&fold.finish, &once, &format!("{} lanes", total_name(fold.op, fold.dtype, fold.width)));
            }
        }
    }

    /// The state of a fold's loops: its `accumulators`, and for a scan its target.
    fn carried(&self, fold: &Fold, accumulators: &[String]) -> String {
        let target = (fold.ending == Ending::Running).then(|| self.name(fold.finish.store.memory));
        code::tuple(accumulators.iter().cloned().chain(target))
    }

    /// Folds `part` into the scalars `names`, with its body written out for each.
    fn in_scalars(&mut self, fold: &Fold, part: &Part, names: &[String]) {
        let identity = scalar::literal(fold.op.identity(fold.dtype));
        self.out.line(format!(
            "let {} = {}",
            code::tuple(names.iter().cloned()),
            code::tuple(vec![identity; names.len()])
        ));
        let once = [Binding::default()];
        let copies = match &part.lane {
            Some(lane) => Vec::from_iter((0..lane.extent as i64).map(|at| once[0].with(lane.var, at.into()))),
            None => once.to_vec(),
        };
        let state = self.carried(fold, names);
        let depth = self.enter(&state, &part.steps);
        self.lanes(&state, Leaf::new(None, &part.body, &copies), |own, number, bound| {
            let total = own.combined(fold.op, fold.dtype, &names[number], bound, part.term);
            own.out.line(format!("let {} = {total}", names[number]));
        });
        if fold.ending == Ending::Running {
            self.sweep(&fold.finish, &once, &names[0]);
        }
        self.leave(&state, depth);
        if fold.ending == Ending::Running {
            self.out.line(format!("let _ = {}", names[0]));
        }
    }
}

fn total_name(op: ReduceOp, dtype: DType, lanes: usize) -> String {
    format!("eggja_{op}_{dtype}_{lanes}")
}

/// Defines the function that folds an array of `lanes` partial results, as a tree.
pub(super) fn define_total(out: &mut Code, library: &mut Library, (op, dtype, lanes): (ReduceOp, DType, usize)) {
    out.line("#[inline]");
    out.open(format!("def {} (lanes: [{lanes}]{dtype}) : {dtype} =", total_name(op, dtype, lanes)));
    let load = |lane| format!("let p{lane} = {}", scalar::loaded(&format!("lanes[{lane}]"), dtype));
    out.line((0..lanes).map(load).collect::<Vec<_>>().join(" "));
    for half in std::iter::successors(Some(lanes / 2), |half| Some(half / 2)).take_while(|&half| half > 0) {
        let mut pair = |lane| library.binary(op.binary(), dtype, &format!("p{lane}"), &format!("p{}", lane + half));
        out.line((0..half).map(|lane| format!("let p{lane} = {}", pair(lane))).collect::<Vec<_>>().join(" "));
    }
    out.line(format!("in {}", scalar::stored("p0", dtype)));
    out.close(1, "\n");
}
