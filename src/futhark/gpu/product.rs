//! A product in the form that Futhark tiles in shared memory and registers.
//!
//! It does so for a nest of `map`s with one scalar result, whose body starts with a sequential `reduce` over two
//! slices, each of which varies with one of the two innermost `map`s. So each factor is sliced and transposed,
//! which copies nothing, until its axes are those of the nest and then that of the sum.

use super::{term_value, zero};
use crate::futhark::values::{Reads, Scope};
use crate::futhark::{Writer, scalar};
use crate::ir::index::{Atom, Index, Var};
use crate::kernel::ArrayId;
use crate::loops::{Binding, Fold, Pass, Place, Stmt};

/// The names of the two factors, and of an element of each.
const FACTORS: [(&str, &str); 2] = [("left", "x"), ("right", "y")];

impl Writer<'_> {
    pub(super) fn product(&mut self, pass: &Pass, fold: &Fold, epilogue: &[Stmt]) {
        let Some(part) = fold.parts.first() else { return };
        let loads: Vec<(ArrayId, &[Index])> = part.body.loads().collect();
        let order: Vec<Var> =
            pass.grid.iter().map(|axis| axis.0).chain(part.steps.iter().map(|step| step.var)).collect();
        for (&(memory, at), (name, _)) in loads.iter().zip(FACTORS) {
            self.out.line(format!("let {name} = {}", self.arranged(memory, at, &order)));
        }
        // The parameters of each `map` beside its counter, and so its arguments.
        let factors_along = |var: Var| -> Vec<&str> {
            let moving = loads.iter().zip(FACTORS).filter(|((_, at), _)| at.iter().any(|index| index.uses(var)));
            moving.map(|(_, (name, _))| name).collect()
        };
        let start = self.out.text.len();
        for (depth, &(var, _)) in pass.grid.iter().enumerate() {
            let (head, names) = (if depth == 0 { "let items = " } else { "" }, factors_along(var));
            let map = ["map", "map2", "map3"][names.len()];
            self.out.open(format!("{head}{map} (\\{var}_at {} ->", names.join(" ")));
        }
        let (operator, identity) = (self.operator(fold), scalar::literal(fold.op.identity(fold.dtype)));
        self.out.open(format!("let total = #[sequential] reduce_comm {operator} {identity} (map2 (\\x y ->"));
        let element = |memory: ArrayId, at: &[Index]| {
            loads.iter().zip(FACTORS).find(|(load, _)| **load == (memory, at)).map(|(_, (_, element))| element.into())
        };
        let binding = Binding::default();
        let bound =
            self.bind(&mut Scope::default(), &part.body, &binding, Reads { load: &element, ..Reads::default() });
        self.out.line(format!("in {}", term_value(&bound, part.term)));
        self.out.close(1, ") left right)");

        self.out.line(zero(format_args!("{}_at", Var::Column)));
        pass.grid.iter().for_each(|(var, _)| self.out.line(format!("let {var} = {var}_at + zero")));
        self.out.open(format!("let {} =", Place::Element(fold.finish.store.memory)));
        self.stored(pass, &fold.finish);
        self.out.close(1, "");
        epilogue.iter().for_each(|stmt| self.scalar(pass, stmt));
        self.give(pass);
        for &(var, extent) in pass.grid.iter().rev() {
            self.out.close(1, &format!(") (iota {extent}) {}", factors_along(var).join(" ")));
        }
        self.out.mark_unused(start, pass.grid.iter().map(|&(var, _)| var));
        self.keep(pass, pass.grid.len());
    }

    /// The elements `at` of `memory`, with an axis for each counter of `order` that it uses.
    fn arranged(&self, memory: ArrayId, at: &[Index], order: &[Var]) -> String {
        let (mut slices, mut axes) = (Vec::new(), Vec::new());
        for index in at {
            if let [(Atom::Var(var, extent), _)] = index.terms[..] {
                slices.push(format!("{}:{}", index.constant, index.constant + extent));
                axes.push((order.iter().position(|&own| own == var), extent));
            } else {
                slices.push(index.constant.to_string());
            }
        }
        let mut array = format!("{}[{}]", self.whole(memory), slices.join(", "));
        while let Some(axis) = axes.windows(2).position(|pair| pair[0] > pair[1]) {
            axes.swap(axis, axis + 1);
            array = format!("{}transpose{} ({array})", "map (".repeat(axis), ")".repeat(axis));
        }
        let shape: String = axes.iter().map(|(_, extent)| format!("[{extent}]")).collect();
        format!("{array} :> {shape}{}", self.loops.memories[memory].dtype)
    }
}
