//! The loops that are written for a kernel.

use serde::Serialize;

use super::{Index, Var};
use crate::kernel::{Instr, Profile};
use crate::loops::{self, Body, FoldForm, Spread, Stmt, Value};
use crate::plan::Plan;

/// A kernel as the code that runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Loops {
    /// Each ends before the next starts.
    pub passes: Vec<Pass>,
    /// The same, as `eggja optimize --dump loops` prints it.
    pub text: String,
}

/// A loop over work items.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pass {
    /// The coordinates of an item.
    pub grid: Vec<Loop>,
    /// Whether several workers share it.
    pub parallel: bool,
    /// What each item runs.
    pub body: Vec<Statement>,
}

/// A counter that runs over `first..end`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Loop {
    /// The counter.
    pub var: Var,
    /// Its steps where nothing clips it.
    pub extent: usize,
    /// Its first value, which may depend on the counters around it.
    pub first: Index,
    /// The value after its last.
    pub end: Index,
}

/// A part of a loop nest.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Statement {
    /// A counted loop.
    #[non_exhaustive]
    For {
        /// Its counter.
        over: Loop,
        /// The most steps that each leaf inside does at once, so that they share loads.
        rows: usize,
        /// What each step runs.
        body: Vec<Statement>,
    },
    /// Stores one value at each step of its lane loop.
    Sweep(Leaf),
    /// Folds values into accumulators, and then stores those.
    #[non_exhaustive]
    Fold {
        /// Whether the accumulators are a contraction's register tile.
        tiled: bool,
        /// The accumulators of each row.
        width: usize,
        /// The loops that fold, one after another. They store nothing.
        parts: Vec<Leaf>,
        /// What stores the result.
        finish: Leaf,
    },
    /// Stores the step at which a value is greatest or least.
    Extreme(Leaf),
}

/// Innermost loops, and the straight-line code in them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Leaf {
    /// The loops whose steps run one by one, outermost first.
    pub steps: Vec<Loop>,
    /// The loop inside those, whose steps run as the lanes of vectors.
    pub lane: Option<Loop>,
    /// The name of each operation of a step, less loads, indices and constants.
    pub operations: Vec<&'static str>,
    /// The loads of a step.
    pub loads: Vec<Touch>,
    /// Its store, if it has one.
    pub store: Option<Touch>,
}

/// A load or a store.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Touch {
    /// The kernel's array with this number. Higher numbers are arrays that lowering has added.
    pub array: usize,
    /// The element's address in it. Only a GPU's loads may have one for each axis.
    pub at: Vec<Index>,
}

impl Plan {
    /// The loops of each of its [launches](Self::launches), for the emitter that it was made for. Launches that
    /// differ only in where their arrays start have the same.
    pub fn loops(&self) -> Vec<Loops> {
        let lowered = self.lower(&Profile::new(&self.target));
        lowered.launches.iter().map(|launch| Loops::of(&lowered.loops[launch.loops])).collect()
    }
}

impl Loops {
    pub(super) fn of(loops: &loops::Loops) -> Self {
        let pass = |pass: &loops::Pass| Pass {
            grid: pass.grid.iter().map(|&(var, extent)| Loop::of(&loops::Loop::whole(var, extent))).collect(),
            parallel: pass.spread != Spread::Serial,
            body: statements(&pass.body),
        };
        Self { passes: loops.passes.iter().map(pass).collect(), text: loops.to_string() }
    }
}

impl Loop {
    fn of(each: &loops::Loop) -> Self {
        let (first, end) = each.range();
        Self { var: each.var, extent: each.extent, first: Index(first), end: Index(end) }
    }
}

fn statements(stmts: &[Stmt]) -> Vec<Statement> {
    let statement = |stmt: &Stmt| {
        Some(match stmt {
            Stmt::Declare { .. } => return None,
            Stmt::For(over, body) => Statement::For { over: Loop::of(over), rows: 1, body: statements(body) },
            Stmt::Jam(jam, body) => {
                let rows = jam.blocks.first().map_or(1, |blocks| blocks.rows);
                Statement::For { over: Loop::of(&jam.over), rows, body: statements(body) }
            }
            Stmt::Sweep(sweep) => Statement::Sweep(Leaf::of_sweep(sweep)),
            Stmt::Fold(fold) => Statement::Fold {
                tiled: fold.form == FoldForm::Tile,
                width: fold.width,
                parts: fold.parts.iter().map(|part| Leaf::new(&part.steps, part.lane.as_ref(), &part.body)).collect(),
                finish: Leaf::of_sweep(&fold.finish),
            },
            Stmt::Extreme(extreme) => Statement::Extreme(Leaf {
                store: Some(Touch { array: extreme.memory, at: vec![Index(extreme.at.clone())] }),
                ..Leaf::new(std::slice::from_ref(&extreme.steps), None, &extreme.body)
            }),
        })
    };
    stmts.iter().filter_map(statement).collect()
}

impl Leaf {
    fn new(steps: &[loops::Loop], lane: Option<&loops::Loop>, body: &Body) -> Self {
        let name = |value: &Value| match value {
            Value::MultiplyAdd(..) => Some("multiply-add"),
            Value::Instr(Instr::Unary(op, _)) => Some(op.name()),
            Value::Instr(Instr::Binary(op, ..)) => Some(op.name()),
            Value::Instr(Instr::Select(..)) => Some("select"),
            Value::Instr(Instr::Cast(..)) => Some("cast"),
            Value::Instr(Instr::Check { .. }) => Some("check"),
            _ => None,
        };
        Self {
            steps: steps.iter().map(Loop::of).collect(),
            lane: lane.map(Loop::of),
            operations: body.values.iter().filter_map(name).collect(),
            loads: body.loads().map(|(array, at)| Touch { array, at: Index::all(at) }).collect(),
            store: None,
        }
    }

    fn of_sweep(sweep: &loops::Sweep) -> Self {
        let store = Touch { array: sweep.store.memory, at: vec![Index(sweep.store.at.clone())] };
        Self { store: Some(store), ..Self::new(&[], sweep.lane.as_ref(), &sweep.body) }
    }
}
