//! `entry main`: the plan's blocks as `let`, `if` and `loop`. Every buffer is an array of one axis. With ranged
//! dimensions this function is called `padded`, and `ranged` writes the entry point.

use rustc_hash::FxHashSet;

use super::code::{self, Code, tuple};
use super::functions::{Call, Functions, array_type, whole};
use super::{FutharkExtConfig, scalar};
use crate::ir::{AliasForm, Scalar, TensorType};
use crate::loops::Destination;
use crate::plan::{BlockId, BufferId, Carried, Launch, Plan, Step, Terminator};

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

struct Writer<'a> {
    out: Code,
    plan: &'a Plan,
    functions: &'a Functions,
    config: &'a FutharkExtConfig,
    /// The buffers whose values something uses.
    used: FxHashSet<BufferId>,
}

/// The text of `entry main`, and of what only it needs.
pub(super) fn main(plan: &Plan, functions: &Functions, config: &FutharkExtConfig) -> String {
    let mut writer = Writer { out: Code::default(), plan, functions, config, used: FxHashSet::default() };
    // The first draft finds which buffers are used, as Futhark warns of any other name.
    writer.main();
    writer.out = Code::default();
    writer.main();
    writer.out.text
}

pub(super) fn type_of(ty: &TensorType) -> String {
    format!("{}{}", ty.shape.iter().map(|extent| format!("[{extent}]")).collect::<String>(), ty.dtype)
}

impl Writer<'_> {
    /// The name that `buffer` is bound to.
    fn name(&self, buffer: BufferId) -> String {
        let unique = format!("{}{buffer}", if self.used.contains(&buffer) { "" } else { "_" });
        code::name(unique, &self.plan.buffer(buffer).name, self.config.mangle_names)
    }

    fn names(&self, buffers: impl IntoIterator<Item = BufferId>) -> String {
        tuple(buffers.into_iter().map(|buffer| self.name(buffer)))
    }

    /// The value of `buffer`. A window is sliced only here, where no kernel function can take its offset.
    fn value(&mut self, buffer: BufferId) -> String {
        let ((whole, offset), ty) = (whole(self.plan, buffer), array_type(self.plan, buffer));
        self.used.insert(whole);
        match array_type(self.plan, whole) == ty {
            true => self.name(whole),
            false => format!("({}[{offset}:{}] :> {ty})", self.name(whole), offset + ty.elements),
        }
    }

    fn values(&mut self, buffers: impl IntoIterator<Item = BufferId>) -> String {
        tuple(Vec::from_iter(buffers.into_iter().map(|buffer| self.value(buffer))))
    }

    fn main(&mut self) {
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
        self.out.open(if plan.boundary.is_some() { "def padded" } else { "entry main" });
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
        for &buffer in parameters
            .iter()
            .filter(|&&buffer| plan.buffer(buffer).kind.shape.len() != 1 && self.used.contains(&buffer))
        {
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
            let values: Vec<String> = fixed.scalars().map(scalar::element).collect();
            let name = self.value(BufferId(number));
            self.out.line(format!("let {name}_is_as_when_optimized = and (map2 (==) {name} [{}])", values.join(", ")));
            holding.push(format!("{name}_is_as_when_optimized"));
        }
        let outputs = self.blocks(BlockId(0));
        let shaped = |&buffer: &BufferId| {
            code::shaped(&self.value(buffer), &plan.buffer(buffer).kind.shape, plan.buffer(buffer).dtype)
        };
        let outputs = Vec::from_iter(outputs.iter().map(shaped));
        let result = holding.iter().fold(tuple(outputs), |result, holds| format!("(assert {holds} {result})"));
        self.out.line(format!("in {result}"));
        self.out.close(1, "");
    }

    /// Writes the blocks from `block` to the end of its branch or body. Gives the outputs if that is
    /// the function's end.
    fn blocks(&mut self, mut block: BlockId) -> Vec<BufferId> {
        let blocks = &self.plan.fabric.blocks;
        loop {
            let mut calls = self.functions.calls[block.0].iter();
            for step in &blocks[block.0].steps {
                match step {
                    Step::Launch(launch) => calls.next().into_iter().for_each(|call| self.launch(launch, call)),
                    Step::Window(_) => {}
                    Step::Reserve(buffer) => self.reserve(*buffer),
                }
            }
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
                    let condition = self.value(*condition);
                    self.out.open(format!("let {} = if {condition}[0]", self.names(results.iter().copied())));
                    for ((word, &target), yields) in ["then", "else"].into_iter().zip(targets).zip(yields) {
                        self.out.open(word);
                        self.body(target, yields.iter().copied(), None);
                    }
                    self.out.close(1, "");
                    *join
                }
                Terminator::Loop { counter, count, condition, carried, body, exit } => {
                    let result = self.names(carried.iter().map(|each| each.result));
                    let initial = self.values(carried.iter().map(|each| each.initial));
                    // Futhark takes a loop's results to alias each other unless its body consumes every
                    // parameter, and loses the sizes of parameters that trade places unless they are stated.
                    let several = carried.len() > 1;
                    let parameter = |each: &Carried| format!("carried{}", each.current.0);
                    let current = tuple(carried.iter().map(|each| {
                        if several {
                            format!("{}: *{}", parameter(each), array_type(self.plan, each.current))
                        } else {
                            self.name(each.current)
                        }
                    }));
                    let (trip, count) =
                        (format!("trip{}", counter.0), count.map(|count| format!("{}[0]", self.value(count))));
                    self.out.line(format!("let {trip}s = {}", count.unwrap_or_else(|| "i64.highest".into())));
                    let holds = condition.map(|number| &carried[number]);
                    let holds = holds.map(|each| if several { parameter(each) } else { self.value(each.current) });
                    self.out.open(match holds {
                        Some(holds) => format!("let (_, {result}) = loop ({trip}, {current}) = (0i64, {initial}) while {trip} < {trip}s && {holds}[0] do"),
                        None => format!("let {result} = loop {current} = {initial} for {trip} < {trip}s do"),
                    });
                    self.out.line(format!("let {} = [{trip}]", self.name(*counter)));
                    for each in carried.iter().filter(|_| several) {
                        self.out.line(format!("let {} = owned {}", self.name(each.current), parameter(each)));
                    }
                    self.body(*body, carried.iter().map(|each| each.next), condition.map(|_| format!("{trip} + 1")));
                    *exit
                }
            };
        }
    }

    /// Writes a branch or a loop's body, which yields `buffers` after any `first` value.
    fn body(&mut self, block: BlockId, buffers: impl IntoIterator<Item = BufferId>, first: Option<String>) {
        self.blocks(block);
        let yielded = self.values(buffers);
        // The tuple gets no name, which would make its parts alias each other.
        self.out.line(format!("in {}", first.map_or(yielded.clone(), |first| format!("({first}, {yielded})"))));
        self.out.close(1, "");
    }

    fn reserve(&mut self, buffer: BufferId) {
        if self.plan.alias(buffer).is_none_or(|alias| alias.form != AliasForm::Assemble) {
            let ty = array_type(self.plan, buffer);
            let zero = scalar::element(Scalar::from_int(ty.dtype, 0));
            self.out.line(format!("let {} = replicate {} {zero}", self.name(buffer), ty.elements));
        }
    }

    fn launch(&mut self, launch: &Launch, call: &Call) {
        let Some((signature, function)) = self.functions.all.get_index(call.function) else { return };
        if self.config.emit_comments {
            self.describe(launch);
        }
        let wholes = call.results.iter().zip(&signature.destinations).filter(|(_, own)| **own == Destination::Part);
        let buffers = call.operands.iter().chain(wholes.map(|(whole, _)| whole));
        let mut arguments: Vec<String> = buffers.map(|&buffer| self.value(buffer)).collect();
        let offsets = call.offsets.iter().zip(&function.offsets).filter(|(_, fixed)| fixed.is_none());
        arguments.extend(offsets.map(|(offset, _)| offset.to_string()));
        for size in &function.sizes {
            arguments.push(format!("({}[{size}])", self.value(BufferId(self.plan.inputs.len() - 1))));
        }
        let arguments = if arguments.is_empty() { "()".into() } else { arguments.join(" ") };
        self.out.line(format!("let {} = {} {arguments}", self.names(call.results.iter().copied()), function.name));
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
