//! `Loops` as text, for `optimize --dump loops`.

use std::fmt::{self, Display, Formatter};

use super::{
    Body, Delivery, Ending, Fold, FoldForm, GpuForm, Loop, Loops, Place, Spread, Stmt, Sweep, Term, Update, Value,
};
use crate::kernel::ArrayId;

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operand(number) => write!(f, "a{number}"),
            Self::Result(number) => write!(f, "r{number}"),
            Self::Tile(number) => write!(f, "tile{number}"),
            Self::Local(array) => write!(f, "local{array}"),
            Self::Element(array) => write!(f, "element{array}"),
            Self::Scratch(array) => write!(f, "scratch{array}"),
        }
    }
}

impl Display for Loop {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (first, end) = self.range();
        write!(f, "{} in {first}..{end}", self.var)
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => write!(f, "v{value}"),
            Self::Dot(a, b) => write!(f, "the dot product of the groups at v{a} and v{b}"),
            Self::Product(a, b) => write!(f, "v{a} * v{b}, fused"),
        }
    }
}

impl Display for Spread {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serial => f.write_str("on one thread"),
            Self::Shared => f.write_str("in parallel"),
            Self::Elements => f.write_str("with its lanes in parallel"),
            Self::Gpu(GpuForm::Threads) => f.write_str("a thread each"),
            Self::Gpu(GpuForm::Blocks { threads }) => write!(f, "a block of {threads} threads each"),
            Self::Gpu(GpuForm::Scans) => f.write_str("each scanned by the whole device"),
            Self::Gpu(GpuForm::Tiles) => f.write_str("in tiles through shared memory"),
            Self::Gpu(GpuForm::Transpose) => f.write_str("transposed through shared memory"),
            Self::Gpu(GpuForm::Scatter { when: None }) => f.write_str("a thread each, scattering"),
            Self::Gpu(GpuForm::Scatter { when: Some(when) }) => write!(f, "a thread each, scattering if v{when}"),
            Self::Tiles { delivery: Delivery::AsTheyLie, .. } => {
                f.write_str("in parallel, into tiles that are the result")
            }
            Self::Tiles { delivery: Delivery::Reordered { .. }, .. } => {
                f.write_str("in parallel, into tiles that are then put in order")
            }
            Self::Tiles { delivery: Delivery::Waves { items, .. }, .. } => {
                write!(f, "{items} at a time, into tiles that are then copied")
            }
        }
    }
}

impl Display for Loops {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { f, loops: self, depth: 0 };
        for pass in &self.passes {
            let grid = Vec::from_iter(pass.grid.iter().map(|&(var, extent)| Loop::whole(var, extent).to_string()));
            let items = if grid.is_empty() { "one item".into() } else { format!("items {}", grid.join(", ")) };
            printer.block(format_args!("{items}, {}", pass.spread), |own| own.stmts(&pass.body))?;
        }
        Ok(())
    }
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    loops: &'a Loops,
    depth: usize,
}

impl Printer<'_, '_> {
    fn line(&mut self, text: impl Display) -> fmt::Result {
        writeln!(self.f, "{:1$}{text}", "", 2 * self.depth)
    }

    fn block(&mut self, head: impl Display, inside: impl FnOnce(&mut Self) -> fmt::Result) -> fmt::Result {
        self.line(format_args!("{head}:"))?;
        self.depth += 1;
        inside(self)?;
        self.depth -= 1;
        Ok(())
    }

    fn place(&self, memory: ArrayId) -> Place {
        self.loops.memories[memory].place
    }

    fn stmts(&mut self, stmts: &[Stmt]) -> fmt::Result {
        stmts.iter().try_for_each(|stmt| match stmt {
            Stmt::Declare { memory, fill } => {
                let (own, fill) =
                    (&self.loops.memories[*memory], fill.map_or(String::new(), |fill| format!(" = {fill}")));
                self.line(format_args!("{}: {}[{}]{fill}", own.place, own.dtype, own.elements()))
            }
            Stmt::For(each, body) => self.block(format_args!("for {each}"), |own| own.stmts(body)),
            Stmt::Jam(jam, body) => {
                let sizes =
                    Vec::from_iter(jam.blocks.iter().map(|blocks| format!("{} of {}", blocks.count, blocks.rows)));
                self.block(format_args!("for {}, in blocks ({})", jam.over, sizes.join(", ")), |own| own.stmts(body))
            }
            Stmt::Sweep(sweep) => self.sweep(sweep),
            Stmt::Fold(fold) => self.fold(fold),
            Stmt::Extreme(extreme) => {
                let (place, which) = (self.place(extreme.memory), if extreme.max { "greatest" } else { "least" });
                let head =
                    format!("{place}[{}] = the {} with the {which} v{}", extreme.at, extreme.steps, extreme.value);
                self.block(head, |own| own.body(&extreme.body))
            }
        })
    }

    fn lanes(&mut self, lane: Option<&Loop>, inside: impl FnOnce(&mut Self) -> fmt::Result) -> fmt::Result {
        match lane {
            Some(lane) => self.block(format_args!("lanes {lane}"), inside),
            None => inside(self),
        }
    }

    fn sweep(&mut self, sweep: &Sweep) -> fmt::Result {
        self.lanes(sweep.lane.as_ref(), |own| {
            own.body(&sweep.body)?;
            let (place, at) = (own.place(sweep.store.memory), &sweep.store.at);
            match sweep.store.update {
                Update::Set(value) => own.line(format_args!("{place}[{at}] = v{value}")),
                Update::Combine(op, term) => own.line(format_args!("{place}[{at}] {op}= {term}")),
            }
        })
    }

    fn fold(&mut self, fold: &Fold) -> fmt::Result {
        let form = match fold.form {
            FoldForm::Tile => "a register tile",
            FoldForm::Registers => "registers",
            FoldForm::Array => "an array",
            FoldForm::Spread => "other threads",
        };
        self.line(format_args!("acc: {}[{}] in {form}", fold.dtype, fold.width))?;
        for part in &fold.parts {
            let steps = Vec::from_iter(part.steps.iter().map(Loop::to_string));
            self.block(if steps.is_empty() { "once".into() } else { format!("for {}", steps.join(", ")) }, |own| {
                if let Some((memory, at)) = &part.prefetch {
                    let place = own.place(*memory);
                    own.line(format_args!("prefetch {place}[{at}]"))?;
                }
                own.lanes(part.lane.as_ref(), |own| {
                    own.body(&part.body)?;
                    own.line(format_args!("acc {}= {}", fold.op, part.term))
                })?;
                if fold.ending == Ending::Running { own.sweep(&fold.finish) } else { Ok(()) }
            })?;
        }
        if fold.ending == Ending::Total && fold.width > 1 {
            self.line(format_args!("acc = the {} of acc", fold.op))?;
        }
        if fold.ending == Ending::Running { Ok(()) } else { self.sweep(&fold.finish) }
    }

    fn body(&mut self, body: &Body) -> fmt::Result {
        for (number, value) in body.values.iter().enumerate() {
            let text = match value {
                Value::Instr(instr) => instr.text(|memory| self.place(memory).to_string()),
                Value::MultiplyAdd(a, b, c) => format!("v{a} * v{b} + v{c}, fused"),
                Value::Accumulator => "acc".into(),
                Value::Unused => continue,
            };
            self.line(format_args!("v{number} = {text}"))?;
        }
        Ok(())
    }
}
