//! Kernels as text, for `optimize --dump kernels`.

use std::fmt::{self, Display, Formatter};

use super::{ArrayId, Instr, Kernel, Role, Work};
use crate::ir::index::Var;

fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

impl Instr {
    /// The instruction, with the value of instruction `n` as `vn`, and each array by its `name`.
    pub fn text(&self, name: impl Fn(ArrayId) -> String) -> String {
        match self {
            Self::Const(value) => value.to_string(),
            Self::Index(index) => index.to_string(),
            Self::Inside { index, least, most } => format!("{least} <= {index} <= {most}"),
            Self::Load { array, at } => format!("{}[{}]", name(*array), listed(at)),
            Self::Check { index, extent } => format!("check v{index} against {extent}"),
            Self::Unary(op, a) => format!("{op} v{a}"),
            Self::Binary(op, a, b) => format!("{op} v{a} v{b}"),
            Self::Select(condition, a, b) => format!("if v{condition} then v{a} else v{b}"),
            Self::Cast(to, a) => format!("{to} v{a}"),
        }
    }
}

impl Kernel {
    fn name(&self, array: ArrayId) -> String {
        match self.arrays[array].role {
            Role::Read(number) => format!("a{number}"),
            Role::Write(number) => format!("r{number}"),
            Role::Local => format!("local{array}"),
        }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ranges = |var: fn(u32) -> Var, first: usize, extents: &[usize]| {
            listed((first as u32..).zip(extents).map(|(number, extent)| format!("{} in 0..{extent}", var(number))))
        };
        if !self.grid.is_empty() {
            writeln!(f, "items {}", ranges(Var::Item, 0, &self.grid))?;
        }
        for (number, array) in self.arrays.iter().enumerate() {
            write!(f, "{}: {}", self.name(number), array.ty)?;
            if !array.region.is_empty() {
                let origins = listed(array.region.iter().map(|span| &span.origin));
                write!(f, ", of which an item has [{}] from [{origins}]", listed(array.extents()))?;
            }
            writeln!(f, "{}", array.reuses.map_or(String::new(), |donor| format!(", over {}", self.name(donor))))?;
        }
        for stage in &self.stages {
            let (name, rank) = (self.name(stage.target), self.arrays[stage.target].region.len());
            let own = || listed(self.arrays[stage.target].coordinates());
            let folded = |first: usize| ranges(Var::Loop, first, &stage.folded);
            match &stage.work {
                Work::Map(value) => write!(f, "{name}[{}] = v{value}", own()),
                Work::Reduce(op, value) => write!(f, "{name}[{}] = {op} of v{value} for {}", own(), folded(rank)),
                Work::Contract { scalars, vectors, rows, columns } => {
                    write!(
                        f,
                        "{name}[{}] = sum of v{scalars} * v{vectors} for {}, in tiles of {rows} x {columns}",
                        own(),
                        folded(rank)
                    )
                }
                Work::ArgReduce { max, value, .. } => {
                    write!(
                        f,
                        "{name}[{}] = arg{} of v{value} for {}",
                        own(),
                        if *max { "max" } else { "min" },
                        folded(rank)
                    )
                }
                Work::Scan { op, axis, value } => {
                    write!(f, "{name}[{}] = running {op} of v{value} along i{axis}", own())
                }
                Work::Scatter { at, combine, value } => {
                    let op = combine.map_or("", |op| op.name());
                    write!(f, "{name}[{}] {op}= v{value} for {}", listed(at), folded(0))
                }
            }?;
            writeln!(f, "{}:", stage.lane.map_or(String::new(), |lane| format!(", lanes along i{lane}")))?;
            for (number, instr) in stage.body.iter().enumerate() {
                writeln!(f, "  v{number} = {}", instr.text(|array| self.name(array)))?;
            }
        }
        Ok(())
    }
}
