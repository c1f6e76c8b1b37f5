//! An explanation in words, which the text and the page share.

use std::fmt;

use super::{AliasNote, Alternative, BufferNote, Explanation, Reason};
use crate::ir::AliasForm;
use crate::plan::{BufferId, Refusal};
use crate::report::Figures;
use crate::report::text::{bytes, number, printable};

/// The most names or kernels written out in one list.
const MAX_LISTED: usize = 12;

/// `items` with commas between them, cut short in the middle if they are many.
pub(super) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > MAX_LISTED + 1 {
        let cut = MAX_LISTED / 2..items.len() - MAX_LISTED / 2;
        items.splice(cut.clone(), [format!("… {} more …", cut.len())]);
    }
    items.join(", ")
}

pub(super) fn kernels(numbers: &[usize]) -> String {
    list(numbers.iter().map(|number| format!("k{number}")))
}

/// A cost, with its thousands set apart so that a column of them can be compared.
pub(super) fn cost(value: f64) -> String {
    if !(1e3..1e15).contains(&value) {
        return number(value);
    }
    let mut digits = format!("{value:.0}");
    (1..digits.len() - 2).rev().step_by(3).for_each(|at| digits.insert(at, ','));
    digits
}

/// Extents as `12×128`; none are one element.
pub(super) fn extents(extents: &[usize]) -> String {
    if extents.is_empty() { "1".into() } else { extents.iter().map(usize::to_string).collect::<Vec<_>>().join("×") }
}

impl BufferNote {
    /// Its type and size.
    pub(super) fn measure(&self) -> String {
        let workers = self.offsets.len();
        let each = if self.reason.is_local() && workers > 1 {
            format!(" for each of {workers} workers")
        } else {
            String::new()
        };
        format!("{} {}, {}{each}", self.dtype, extents(&self.shape), bytes(self.bytes as f64))
    }

    /// The source operations that it holds, or else the operation that rules made.
    pub(super) fn contents(&self) -> String {
        match &self.operation {
            Some(operation) if self.holds.is_empty() => format!("a `{operation}` that rules made"),
            _ => list(&self.holds),
        }
    }

    /// The kernels that write and read it.
    pub(super) fn traffic(&self) -> String {
        let written = self
            .writer
            .map(|writer| format!("{} k{writer}", if self.reason.is_local() { "inside" } else { "written by" }));
        let read = (!self.readers.is_empty() && !self.reason.is_local())
            .then(|| format!("read by {}", kernels(&self.readers)));
        written.into_iter().chain(read).collect::<Vec<_>>().join("; ")
    }
}

impl Explanation {
    /// A buffer's number and name.
    pub(super) fn label(&self, id: BufferId) -> String {
        self.buffer(id).map_or(id.to_string(), |buffer| format!("{id} {}", buffer.name))
    }

    /// Each figure's name, and its value before and after.
    pub(super) fn figures(&self) -> [(&'static str, [String; 2]); 4] {
        let both = |text: fn(&Figures) -> String| [text(&self.before), text(&self.after)];
        [
            ("kernels", both(|figures| figures.kernels.to_string())),
            ("bytes moved", both(|figures| bytes(figures.bytes_moved as f64))),
            ("peak memory", both(|figures| bytes(figures.peak_bytes as f64))),
            ("cost", both(|figures| cost(figures.cost))),
        ]
    }

    pub(super) fn settings(&self) -> String {
        let limit = self.memory_limit.map_or(String::new(), |limit| {
            format!(" The memory limit is {}; the alternatives below may exceed it.", bytes(limit as f64))
        });
        let screen =
            self.screen.as_ref().map_or(String::new(), |screen| format!(" (alternatives and `before`: {screen})"));
        format!("Strategy {}, cost model {}{screen}.{limit}", self.strategy, self.cost_model)
    }

    /// A change in cost, and its share of the plan's.
    fn change(&self, extra: f64) -> String {
        let share = Some(100.0 * extra.abs() / self.after.cost).filter(|share| share.is_finite());
        let share = share.map_or(String::new(), |share| format!(" ({}% of the plan)", number(share)));
        match extra {
            0.0 => "costs the same".into(),
            0.0.. => format!("costs {} more{share}", cost(extra)),
            _ => format!("costs {} less{share}", cost(-extra)),
        }
    }

    /// Why the buffer is stored: one line, or two if it could have been otherwise.
    pub(super) fn why(&self, buffer: &BufferNote) -> Vec<String> {
        let fixed = |reason: &str| vec![reason.to_owned()];
        let reason = match (buffer.reason, &buffer.alternative) {
            (Reason::Input, _) => return fixed("an input"),
            (Reason::Weight, _) => return fixed("a weight"),
            (Reason::Output, _) => return fixed("an output"),
            (Reason::Pinned, _) => return fixed("pinned"),
            (Reason::ControlFlow, _) => {
                return fixed("a loop or a branch uses it, gives it, or comes between its uses");
            }
            (Reason::Fold, _) => return fixed("the result of a fold, which has a loop of its own"),
            (Reason::Operand, _) => return fixed("a contraction reads it from memory"),
            (Reason::Packed, _) => return fixed("a copy in the order that a register tile reads"),
            (Reason::Reused, _) => return fixed("each element is used several times, and is computed once"),
            (Reason::Recomputed, _) => return fixed("computed again, since to hold it would pass the memory limit"),
            (Reason::Strategy, _) => format!("the {} strategy stores it", self.strategy),
            (Reason::Unavoidable, _) | (Reason::Chosen, None) => "no candidate avoids it".into(),
            (Reason::Chosen, Some(Alternative { extra_cost, stores }))
                if stores.is_empty() && buffer.inlining_cost.is_some_and(|extra| cost(extra) == cost(*extra_cost)) =>
            {
                return vec![format!("the best selection without it inlines it, and {}", self.change(*extra_cost))];
            }
            (Reason::Chosen, Some(alternative)) => {
                let instead = if alternative.stores.is_empty() {
                    String::new()
                } else {
                    format!(", and stores {} instead", list(&alternative.stores))
                };
                format!("the best selection without it {}{instead}", self.change(alternative.extra_cost))
            }
        };
        let inlining = buffer
            .inlining_cost
            .map_or("no kernel can inline it".into(), |extra| format!("inlining it {}", self.change(extra)));
        vec![reason, inlining]
    }

    /// What the buffer aliases, and under which guard.
    pub(super) fn sharing(&self, buffer: &BufferNote) -> Option<String> {
        let AliasNote { form, donor, offset, after } = buffer.alias.as_ref()?;
        let donor = self.label(*donor);
        let guard = match &after[..] {
            _ if buffer.reason.is_local() => "its stage is the last to read that".into(),
            [] if *form == AliasForm::Borrow => "no kernel has to finish first".into(),
            [] => "no other kernel reads that".into(),
            _ => format!("{} must finish first", kernels(after)),
        };
        Some(match form {
            AliasForm::Overwrite => format!("overwrites {donor}; guard: {guard}"),
            AliasForm::InPlace => format!("updates {donor} in place; guard: {guard}"),
            AliasForm::Borrow => format!("borrows {donor} until that is written; guard: {guard}"),
            AliasForm::Window => format!("a window on {donor} from element {offset}; it destroys nothing"),
            AliasForm::Assemble => format!("written straight into {donor} at element {offset}; it destroys nothing"),
        })
    }

    pub(super) fn refusal(&self, refusal: &Refusal) -> String {
        let other = refusal.buffer.map_or(String::new(), |other| self.label(other) + " ");
        format!("{}: {other}{}", refusal.form, refusal.obstacle)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{:<12}{:>12}{:>12}", printable(&self.settings()), "", "before", "after")?;
        for (label, [before, after]) in self.figures() {
            writeln!(f, "{label:<12}{before:>12}{after:>12}")?;
        }
        self.at.iter().try_for_each(|at| writeln!(f, "\n{at}"))?;
        writeln!(f)?;
        let (given, made): (Vec<_>, Vec<_>) =
            self.buffers.iter().partition(|buffer| matches!(buffer.reason, Reason::Input | Reason::Weight));
        for buffer in given {
            let read = if buffer.readers.is_empty() { String::new() } else { format!(", {}", buffer.traffic()) };
            writeln!(f, "{}  {}  {}{read}", printable(&self.label(buffer.id)), buffer.measure(), buffer.reason)?;
        }
        for buffer in made {
            let local = if buffer.reason.is_local() { "local " } else { "" };
            writeln!(f, "\n{}  {local}{}", printable(&self.label(buffer.id)), buffer.measure())?;
            let facts = [
                ("holds", vec![buffer.contents()]),
                ("fuses", vec![list(&buffer.fuses)]),
                ("kernels", vec![buffer.traffic()]),
                ("why", self.why(buffer)),
                ("alias", self.sharing(buffer).into_iter().collect()),
                ("refused", buffer.refused.iter().map(|refusal| self.refusal(refusal)).collect()),
            ];
            for (mut heading, lines) in facts {
                for line in lines.iter().filter(|line| !line.is_empty()) {
                    writeln!(f, "  {:<9}{}", std::mem::take(&mut heading), printable(line))?;
                }
            }
        }
        for (number, kernel) in self.kernels.iter().enumerate() {
            let writes = list(kernel.writes.iter().map(|&write| self.label(write)));
            writeln!(f, "\nk{number}  writes {}, cost {}", printable(&writes), cost(kernel.cost))?;
            if !kernel.rules.is_empty() {
                writeln!(f, "  {:<9}{}", "rules", printable(&kernel.rules.join(", ")))?;
            }
        }
        Ok(())
    }
}
