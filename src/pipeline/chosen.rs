//! The program that a plan computes: the chosen algebra, without its kernels and buffers.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{Clock, Saturated};
use crate::error::ensure;
use crate::ir::regions::{Slot, Step};
use crate::ir::{Builder, Op, Program, Value};
use crate::kernel::ConeOp;
use crate::options::Options;
use crate::saturate::{ClassId, StoredId};
use crate::select::{Choice, Operand};
use crate::{Error, Result};

impl Saturated {
    /// The program that the plan of [`select`](Self::select) computes, with the same inputs and outputs. It has the
    /// algebra that search chose, and the source's pins. A folded value is written as the operations that give it.
    /// A program whose dimensions have ranges is refused.
    ///
    /// ```
    /// use eggja::{Options, Saturated};
    ///
    /// let source = "(input x f32 [4]) (output y (neg (neg (exp x))))";
    /// let program = eggja::import::text::parse(source, "twice.eggja", &Default::default())?;
    /// let options = Options::default();
    /// let chosen = Saturated::new(&program, &options)?.chosen_program(&options)?;
    /// assert!(!chosen.to_string().contains("neg"));
    /// # Ok::<(), eggja::Error>(())
    /// ```
    pub fn chosen_program(&self, options: &Options) -> Result<Program> {
        ensure!(
            self.program.ranges.boundary.is_none(),
            "the chosen program can be printed for one size only; give each dimension a value, not a range"
        );
        let choices = &self.search(options, &mut Clock::default())?.best.choices;
        let (writer, mut b) = (
            Writer { saturated: self, choices, slots: RefCell::default(), weights: RefCell::default() },
            Builder::new(),
        );
        for (number, input) in self.program.inputs().iter().enumerate() {
            writer.fill(&[Slot(number)], &[b.input(&input.name, input.ty.dtype, &input.ty.shape)?]);
        }
        b.inputs_mut().clone_from_slice(self.program.inputs());
        writer.steps(&mut b, &self.function.steps)?;
        for ((name, _), value) in self.program.outputs().zip(writer.values(&self.function.outputs)?) {
            b.output(name, value)?;
        }
        b.finish()
    }
}

/// Writes the picked kernels' operations. Both branches of an `if` are built from one writer, hence the cells.
struct Writer<'a> {
    saturated: &'a Saturated,
    choices: &'a [Choice],
    slots: RefCell<FxHashMap<Slot, Value>>,
    /// The weights of the source that were declared, by number.
    weights: RefCell<FxHashMap<usize, Value>>,
}

impl Writer<'_> {
    fn fill(&self, slots: &[Slot], values: &[Value]) {
        self.slots.borrow_mut().extend(slots.iter().copied().zip(values.iter().copied()));
    }

    fn value(&self, slot: Slot) -> Result<Value> {
        self.slots.borrow().get(&slot).copied().ok_or_else(|| Error::internal("a slot is read before it is written"))
    }

    fn values(&self, slots: &[Slot]) -> Result<Vec<Value>> {
        slots.iter().map(|&slot| self.value(slot)).collect()
    }

    /// Recursion follows the nesting of bodies, which is limited.
    fn steps(&self, b: &mut Builder, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Region(number) => self.region(b, *number)?,
                Step::If { condition, branches: [yes, no], results } => {
                    let branch = |b: &mut Builder, steps| self.steps(b, steps).and_then(|()| self.values(results));
                    let values = b.branch(self.value(*condition)?, |b| branch(b, yes), |b| branch(b, no))?;
                    self.fill(results, &values);
                }
                Step::Loop { count, condition, counter, carried, next, body } => {
                    let count = count.map(|count| self.value(count)).transpose()?;
                    let condition = carried.iter().position(|slot| Some(*slot) == *condition);
                    let values = b.repeat(count, condition, &self.values(carried)?, |b, trip| {
                        self.fill(&[*counter], &[trip.counter]);
                        self.fill(carried, &trip.carried);
                        self.steps(b, body)?;
                        self.values(next)
                    })?;
                    self.fill(carried, &values);
                }
            }
        }
        Ok(())
    }

    fn region(&self, b: &mut Builder, number: usize) -> Result<()> {
        let (region, source) = (&self.saturated.regions[number], &self.saturated.function.regions[number]);
        let (mut stored, mut folded) = (FxHashMap::<StoredId, Value>::default(), FxHashMap::default());
        for pick in &self.choices[number].picked {
            let (cone, mut operands, mut values) = (&pick.priced.cone, pick.operands.iter(), Vec::<Value>::new());
            for (node, &class) in cone.nodes.iter().zip(&pick.classes) {
                let value = match &node.op {
                    ConeOp::Compute(op) => {
                        b.apply(op.clone(), &Vec::from_iter(node.args.iter().map(|&arg| values[arg])))?
                    }
                    ConeOp::Load(_) => match operands.next().ok_or_else(|| Error::internal("a load has no operand"))? {
                        Operand::Input(input) => self.value(source.inputs[*input])?,
                        Operand::Static(class, _) => self.folded(b, number, *class, &mut folded)?,
                        Operand::Stored(own) => stored[own],
                    },
                };
                self.name(b, number, class, value);
                values.push(value);
            }
            for (&own, &node) in pick.results.iter().zip(&cone.results) {
                let is_pinned = !region.space.buffers[own.0].opts.removable;
                stored.insert(own, if is_pinned { b.pin(values[node])? } else { values[node] });
            }
        }
        for (own, &(_, slot)) in region.outputs.iter().zip(&source.outputs) {
            self.fill(&[slot], &[stored[own]]);
        }
        Ok(())
    }

    /// The operations by which `class` is folded. `known` has those that were written already.
    fn folded(
        &self,
        b: &mut Builder,
        region: usize,
        class: ClassId,
        known: &mut FxHashMap<ClassId, Value>,
    ) -> Result<Value> {
        let prepared = &self.saturated.regions[region];
        for (class, way) in prepared.folding_steps(class, |class| known.contains_key(&class)) {
            let args: Vec<Value> = way.args(&prepared.space, class).iter().map(|arg| known[arg]).collect();
            let value = match way.recipe(&prepared.space, class).map(|recipe| &recipe.op) {
                Some(Op::Weight(number, _)) => self.weight(b, *number)?,
                Some(op) => b.apply(op.clone(), &args)?,
                None => args[0],
            };
            self.name(b, region, class, value);
            known.insert(class, value);
        }
        known.get(&class).copied().ok_or_else(|| Error::internal("a weight has no value"))
    }

    fn weight(&self, b: &mut Builder, number: usize) -> Result<Value> {
        if let Some(&value) = self.weights.borrow().get(&number) {
            return Ok(value);
        }
        let value = b.weight(self.saturated.program.weights[number].clone())?;
        self.weights.borrow_mut().insert(number, value);
        Ok(value)
    }

    /// Gives `value` the name that the source has for `class`, if it has one.
    fn name(&self, b: &mut Builder, region: usize, class: ClassId, value: Value) {
        let sources = self.saturated.regions[region].values(class);
        if let Some(name) = sources.iter().find_map(|source| self.saturated.program.names.get(source)) {
            b.name(value, name);
        }
    }
}
