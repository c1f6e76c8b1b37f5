//! `entry main`: the plan's blocks as `let`, `if` and `loop`. Every buffer is an array of one axis.

use indexmap::IndexSet;

use super::code::{self, Code, tuple};
use super::{Destination, FutharkExtConfig, Signature, scalar};
use crate::ir::{AliasForm, TensorType};
use crate::plan::{BlockId, BufferId, BufferRole, Carried, Launch, Plan, Step, Terminator};

/// At first glibc gives the system back any free block of this size, whose pages then fault anew in every run.
const TRIMMED_BYTES: usize = 128 << 10;
/// Once it has freed a large block, of up to 32 MiB, it keeps twice as much. Futhark allocates this one
/// ahead of the loop, which never runs, so no page of it is touched.
const KEEP_HEAP: &str = "\
-- Allocates and frees a large block, untouched, so that the C library keeps freed memory for the next run.
#[noinline]
def eggja_keep_heap (never: i64) : bool =
  #[unsafe] (loop at = 0 for i < never do (opaque (replicate 4000000 i))[at]) == 0
";

pub(super) struct Writer<'a> {
    pub out: Code,
    pub plan: &'a Plan,
    pub config: &'a FutharkExtConfig,
    /// The kernel functions that are called, in order.
    pub signatures: IndexSet<Signature>,
    /// How many loops are open.
    pub loops: usize,
}

fn type_of(ty: &TensorType) -> String {
    format!("{}{}", ty.shape.iter().map(|extent| format!("[{extent}]")).collect::<String>(), ty.dtype)
}

impl Writer<'_> {
    fn name(&self, buffer: BufferId) -> String {
        code::name(buffer.to_string(), &self.plan.buffer(buffer).name, self.config.mangle_names)
    }

    fn names(&self, buffers: impl IntoIterator<Item = BufferId>) -> String {
        tuple(buffers.into_iter().map(|buffer| self.name(buffer)))
    }

    pub fn main(&mut self) {
        let plan = self.plan;
        let inputs = plan.inputs.len();
        let parameters: Vec<BufferId> = (inputs..inputs + plan.weights.len()).chain(0..inputs).map(BufferId).collect();
        let carries_several = |end: &Terminator| matches!(end, Terminator::Loop { carried, .. } if carried.len() > 1);
        if plan.fabric.blocks.iter().any(|block| carries_several(&block.terminator)) {
            self.out.line("def owned [n] 't (array: *[n]t) : *[n]t = array\n");
        }
        let keeps_heap = !plan.target.backend.is_gpu() && plan.peak_bytes() >= TRIMMED_BYTES;
        if keeps_heap {
            self.out.line(KEEP_HEAP);
        }
        self.out.open("entry main");
        for &buffer in &parameters {
            let unique = plan.inputs.get(buffer.0).is_some_and(|input| input.donated && input.ty.rank() > 0);
            self.out.line(format!(
                "({}: {}{})",
                self.name(buffer),
                if unique { "*" } else { "" },
                type_of(&plan.buffer(buffer).ty())
            ));
        }
        self.out
            .line(format!(": {} =", tuple(plan.outputs.iter().map(|&(_, buffer)| type_of(&plan.buffer(buffer).ty())))));
        for &buffer in parameters.iter().filter(|&&buffer| plan.buffer(buffer).kind.shape.len() != 1) {
            let (name, own) = (self.name(buffer), plan.buffer(buffer));
            self.out.line(format!("let {name} = {}", code::flattened(&name, &own.kind.shape, own.dtype)));
        }
        let mut holding = Vec::new();
        if keeps_heap {
            self.out.line("let heap_is_kept = eggja_keep_heap (opaque 0)");
            holding.push("heap_is_kept".into());
        }
        for (number, input) in plan.inputs.iter().enumerate() {
            let Some(fixed) = input.fixed.as_ref().filter(|fixed| fixed.ty().elements() > 0) else { continue };
            let values: Vec<String> =
                fixed.scalars().map(|value| scalar::stored(&scalar::literal(value), value.dtype())).collect();
            let name = self.name(BufferId(number));
            self.out.line(format!("let {name}_is_as_when_optimized = and (map2 (==) {name} [{}])", values.join(", ")));
            holding.push(format!("{name}_is_as_when_optimized"));
        }
        let outputs = self.blocks(BlockId(0));
        let shaped = |&buffer: &BufferId| {
            code::shaped(&self.name(buffer), &plan.buffer(buffer).kind.shape, plan.buffer(buffer).dtype)
        };
        let result = holding
            .iter()
            .fold(tuple(outputs.iter().map(shaped)), |result, holds| format!("(assert {holds} {result})"));
        self.out.line(format!("in {result}"));
        self.out.close(1, "");
    }

    /// Writes the blocks from `block` to the end of its branch or body. Gives the outputs if that is
    /// the function's end.
    fn blocks(&mut self, mut block: BlockId) -> Vec<BufferId> {
        let blocks = &self.plan.fabric.blocks;
        loop {
            blocks[block.0].steps.iter().for_each(|step| self.step(step));
            block = match &blocks[block.0].terminator {
                Terminator::Return(outputs) => return outputs.clone(),
                Terminator::Jump(next)
                    if *next > block
                        && matches!(blocks[next.0].terminator, Terminator::Loop { .. })
                        && blocks[next.0].steps.is_empty() =>
                {
                    *next
                }
                Terminator::Jump(_) => return Vec::new(),
                Terminator::Branch { condition, targets, join, yields, results } => {
                    self.out.open(format!(
                        "let {} = if {}[0]",
                        self.names(results.iter().copied()),
                        self.name(*condition)
                    ));
                    for ((word, &target), yields) in ["then", "else"].into_iter().zip(targets).zip(yields) {
                        self.out.open(word);
                        self.body(target, yields.iter().copied(), None);
                    }
                    self.out.close(1, "");
                    *join
                }
                Terminator::Loop { counter, count, condition, carried, body, exit } => {
                    let of = |pick: fn(&Carried) -> BufferId| self.names(carried.iter().map(pick));
                    let (result, initial) = (of(|each| each.result), of(|each| each.initial));
                    // Futhark takes a loop's results to alias each other unless its body consumes every
                    // parameter, and loses the sizes of parameters that trade places unless they are stated.
                    let several = carried.len() > 1;
                    let current = tuple(carried.iter().map(|each| {
                        let (name, own) = (self.name(each.current), self.plan.buffer(each.current));
                        if several { format!("{name}: *[{}]{}", own.kind.elements, own.dtype) } else { name }
                    }));
                    let (trip, count) =
                        (format!("trip{}", counter.0), count.map(|count| format!("{}[0]", self.name(count))));
                    self.out.line(format!("let {trip}s = {}", count.unwrap_or_else(|| "i64.highest".into())));
                    self.out.open(match condition.map(|number| self.name(carried[number].current)) {
                        Some(holds) => format!("let (_, {result}) = loop ({trip}, {current}) = (0i64, {initial}) while {trip} < {trip}s && {holds}[0] do"),
                        None => format!("let {result} = loop {current} = {initial} for {trip} < {trip}s do"),
                    });
                    self.out.line(format!("let {} = [{trip}]", self.name(*counter)));
                    for each in carried.iter().filter(|_| several) {
                        self.out.line(format!("let {0} = owned {0}", self.name(each.current)));
                    }
                    self.loops += 1;
                    self.body(*body, carried.iter().map(|each| each.next), condition.map(|_| format!("{trip} + 1")));
                    self.loops -= 1;
                    *exit
                }
            };
        }
    }

    /// Writes a branch or a loop's body, which yields `buffers` after any `first` value.
    fn body(&mut self, block: BlockId, buffers: impl IntoIterator<Item = BufferId>, first: Option<String>) {
        self.blocks(block);
        let yielded = self.names(buffers);
        // The tuple gets no name, which would make its parts alias each other.
        self.out.line(format!("in {}", first.map_or(yielded.clone(), |first| format!("({first}, {yielded})"))));
        self.out.close(1, "");
    }

    fn step(&mut self, step: &Step) {
        let plan = self.plan;
        match *step {
            Step::Launch(ref launch) => self.launch(launch),
            Step::Window(buffer) => {
                let (Some(alias), own) = (plan.alias(buffer), plan.buffer(buffer)) else { return };
                let (count, donor) = (own.kind.elements, self.name(alias.donor));
                let run = match plan.buffer(alias.donor).kind.elements == count {
                    true => donor,
                    false => format!("{donor}[{}:{}] :> [{count}]{}", alias.offset, alias.offset + count, own.dtype),
                };
                self.out.line(format!("let {} = {run}", self.name(buffer)));
            }
            Step::Reserve(buffer) => {
                let own = plan.buffer(buffer);
                if plan.alias(buffer).is_none_or(|alias| alias.form != AliasForm::Assemble) {
                    let zero = scalar::stored(&scalar::literal(crate::ir::Scalar::from_int(own.dtype, 0)), own.dtype);
                    self.out.line(format!("let {} = replicate {} {zero}", self.name(buffer), own.kind.elements));
                }
            }
        }
    }

    fn launch(&mut self, launch: &Launch) {
        let plan = self.plan;
        let mut arguments = launch.reads.clone();
        let mut results = launch.writes.clone();
        let mut destinations = Vec::new();
        for result in &mut results {
            let alias = plan.alias(*result);
            let operand = alias.and_then(|alias| launch.reads.iter().position(|&read| read == alias.donor));
            destinations.push(match (alias, operand) {
                (Some(alias), Some(operand)) if alias.form == AliasForm::Overwrite => Destination::Over(operand),
                (Some(alias), Some(operand)) if alias.form == AliasForm::InPlace => Destination::InPlace(operand),
                (Some(alias), _) if alias.form == AliasForm::Assemble => {
                    *result = alias.donor;
                    arguments.push(alias.donor);
                    Destination::Into { whole: plan.buffer(alias.donor).kind.elements, offset: alias.offset }
                }
                _ => Destination::Fresh,
            });
        }
        if self.config.emit_comments {
            self.describe(launch);
        }
        let source = |&buffer: &BufferId| {
            plan.alias(buffer).filter(|alias| alias.form == AliasForm::Window).map(|alias| alias.donor)
        };
        let mut read = launch.reads.iter().flat_map(|&read| std::iter::successors(Some(read), source));
        let consumes = destinations.iter().any(|destination| *destination != Destination::Fresh);
        let in_loop =
            self.loops > 0 && (consumes || read.any(|read| plan.buffer(read).kind.role == BufferRole::Carried));
        let signature = Signature { kernel: launch.kernel, destinations, must_inline: in_loop };
        let number = self.signatures.insert_full(signature).0;
        let function = self.signatures[number].name(number, plan, self.config);
        let arguments: String = arguments.into_iter().map(|buffer| format!(" {}", self.name(buffer))).collect();
        self.out.line(format!(
            "let {} = {function}{}",
            self.names(results),
            if arguments.is_empty() { " ()" } else { &arguments }
        ));
    }

    fn describe(&mut self, launch: &Launch) {
        self.out.line(format!("-- Computes {}. Cost {:.0}.", code::comment(&launch.sources.join(", ")), launch.cost()));
        for access in &launch.accesses {
            let (pattern, verb) = (&access.pattern, if access.load.is_some() { "loads" } else { "stores" });
            self.out.line(format!(
                "--   stage {} {verb} {}: {} x {} tiles of {:?} from tile {} by {:?}{}",
                access.stage,
                self.name(access.buffer),
                pattern.block_h,
                pattern.block_w,
                self.plan.placements[access.buffer.0].tile,
                pattern.origin.base,
                pattern.origin.strides,
                if access.inexact { ", inexact" } else { "" },
            ));
        }
    }
}
