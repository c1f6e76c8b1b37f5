//! Which elements of each array something needs, and so which steps of each loop.
//!
//! A need is a list of limits over an array's coordinates, for which loop counters stand. An element that is
//! not needed may hold anything, and may or may not be computed.

use super::at_coordinates;
use super::bound::{Domain, MAX_COMPLEXITY, in_item, in_launch, is_at_most, least, simplest};
use super::facts::{Fact, LaunchFacts, absorbed, resolved};
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{AliasForm, BinaryOp, ReduceOp};
use crate::kernel::{Instr, Kernel, Role, Stage, Work};
use crate::loops::{Clip, Clipping, StageClips};
use crate::plan::{BufferId, Launch, Plan, Step, Terminator, nest};
use crate::rules::FloatTier;

/// An array with more distinct readers is needed whole, which keeps the work linear.
const MAX_READERS: usize = 64;
/// The most limits in one need, so that their number does not grow from kernel to kernel.
const MAX_LIMITS: usize = 12;

/// Indices that are all at least 0 where something is needed.
type Limits = Vec<Index>;

/// A read of the elements `at`, wherever all `limits` are at least 0.
#[derive(Clone, PartialEq)]
struct Reader {
    at: Vec<Index>,
    limits: Vec<Index>,
}

struct Needs<'a> {
    plan: &'a Plan,
    /// For each buffer, its readers so far; none once it is needed whole.
    readers: Vec<Option<Vec<Reader>>>,
}

pub(super) fn clippings(plan: &Plan, facts: &[LaunchFacts]) -> Vec<Clipping> {
    let mut needs = Needs { plan, readers: vec![Some(Vec::new()); plan.buffers.len()] };
    needs.start();
    let (mut facts, mut clippings) = (facts.iter().rev(), Vec::new());
    for step in plan.fabric.blocks.iter().flat_map(|block| &block.steps).rev() {
        match *step {
            Step::Launch(ref launch) => clippings.extend(facts.next().map(|facts| needs.launch(launch, facts))),
            Step::Window(window) => {
                if let Some(alias) = plan.alias(window) {
                    let limits = needs.of(window, &plan.buffer(window).kind.shape, in_launch);
                    needs.read(alias.donor, plan.in_donor(window, alias), limits);
                }
            }
            Step::Reserve(_) => {}
        }
    }
    clippings.reverse();
    clippings
}

impl Needs<'_> {
    /// Notes what the caller and the control flow need.
    fn start(&mut self) {
        let plan = self.plan;
        let mut whole = Vec::new();
        for block in &plan.fabric.blocks {
            match &block.terminator {
                Terminator::Branch { condition, yields, .. } => {
                    whole.extend(yields.iter().flatten().chain([condition]))
                }
                Terminator::Loop { count, carried, .. } => {
                    whole.extend(carried.iter().flat_map(|each| [each.initial, each.next]).chain(*count));
                }
                Terminator::Jump(_) | Terminator::Return(_) => {}
            }
        }
        for (number, &(_, output)) in plan.outputs.iter().enumerate() {
            let at = Index::loops(0, &plan.buffer(output).kind.shape);
            let sizes = plan
                .boundary
                .iter()
                .flat_map(|boundary| boundary.outputs[number].iter().map(|size| boundary.bounded(size)));
            let limit = |(at, size): (&Index, Option<crate::Size>)| Some(size?.linear()?.plus(at, -1).offset(-1));
            self.read(output, at.clone(), at.iter().zip(sizes).filter_map(limit).collect());
        }
        whole.into_iter().for_each(|buffer: BufferId| self.readers[buffer.0] = None);
    }

    fn read(&mut self, buffer: BufferId, at: Vec<Index>, mut limits: Vec<Index>) {
        limits.retain(|limit| limit.bounds().0 < 0);
        // A clamp is a padded window, which may be narrow without any limit.
        let is_window = |index: &Index| index.terms.iter().any(|term| matches!(term.0, Atom::Clamp(..)));
        let may_be_part = !limits.is_empty() || at.iter().any(is_window);
        let (reader, slot) = (Reader { at, limits }, &mut self.readers[buffer.0]);
        match slot {
            Some(readers) if readers.contains(&reader) => {}
            Some(readers) if readers.len() < MAX_READERS && may_be_part => readers.push(reader),
            _ => *slot = None,
        }
        // A part is written for its whole alone, so any other reader needs that whole.
        if let Some(alias) = self.plan.alias(buffer).filter(|alias| alias.form == AliasForm::Assemble) {
            self.readers[alias.donor.0] = None;
        }
    }

    /// The need of `buffer`, as an array of `shape`.
    fn of(&self, buffer: BufferId, shape: &[usize], is_free: fn(Var) -> bool) -> Vec<Index> {
        if let Some(alias) = self.plan.alias(buffer).filter(|alias| alias.form == AliasForm::Assemble) {
            let (whole, at) = (&self.plan.buffer(alias.donor).kind.shape, self.plan.in_donor(buffer, alias));
            let limits = self.by_readers(alias.donor, whole, is_free);
            return limits.iter().map(|limit| at_coordinates(limit, &at)).collect();
        }
        self.by_readers(buffer, shape, is_free)
    }

    fn by_readers(&self, buffer: BufferId, shape: &[usize], is_free: fn(Var) -> bool) -> Vec<Index> {
        let Some(readers) = &self.readers[buffer.0] else { return Vec::new() };
        // What rules out a whole item rules out all of its locals.
        let fixed = |reader: &Reader| {
            let domain = Domain { limits: &[], is_free };
            Vec::from_iter(reader.limits.iter().filter(|limit| !domain.varies(limit)).cloned())
        };
        let mut limits = common(readers.iter().map(fixed).collect());
        for form in forms(shape, readers, is_free) {
            let read = |reader: &Reader| at_coordinates(&form, &reader.at);
            let uppers = |reader: &Reader| Domain { limits: &reader.limits, is_free }.uppers(&read(reader));
            let mut each = Vec::from_iter(readers.iter().map(uppers));
            if each.iter().all(Vec::is_empty) {
                continue;
            }
            for (own, reader) in each.iter_mut().zip(readers).filter(|(own, _)| own.is_empty()) {
                let plain = Domain { limits: &[], is_free }.plain_upper(&read(reader));
                own.extend((plain.complexity() <= MAX_COMPLEXITY && !is_at_most(&form, &plain)).then_some(plain));
            }
            limits.extend(common(each).into_iter().map(|most| most.plus(&form, -1)));
        }
        simplest(limits, MAX_LIMITS)
    }

    fn launch(&mut self, launch: &Launch, facts: &LaunchFacts) -> Clipping {
        let kernel = &*self.plan.kernels[launch.kernel];
        let ids = launch.buffers(kernel).unwrap_or_default();
        let fits = |array: usize| {
            kernel.arrays[array].role == Role::Local || kernel.arrays[array].ty == self.plan.buffer(ids[array]).ty()
        };
        let fits = Vec::from_iter((0..ids.len()).map(fits));
        let mut clipping = Clipping::default();
        // For each axis of the grid, the last item that each result needs.
        let mut last_items: Vec<Vec<Vec<Index>>> = vec![Vec::new(); kernel.grid.len()];
        for (stage, facts) in kernel.stages.iter().zip(facts).rev() {
            let target = &kernel.arrays[stage.target];
            let is_free = if target.role == Role::Local { in_item } else { in_launch };
            let need =
                if fits[stage.target] { self.of(ids[stage.target], &target.ty.shape, is_free) } else { Vec::new() };
            let at = Vec::from_iter(nest::written_at(kernel, stage).iter().map(|index| resolved(index, facts)));
            let mut limits = Vec::from_iter(need.iter().map(|limit| at_coordinates(limit, &at)));
            for (axis, last) in (0..).zip(&mut last_items).filter(|_| target.role != Role::Local) {
                let item = Index::var(Var::Item(axis), kernel.grid[axis as usize]);
                last.push(Domain { limits: &limits, is_free: in_launch }.uppers(&item));
            }
            let loops = clip_loops(kernel, stage, facts, &mut limits, self.plan.target.float_tier != FloatTier::Exact);
            let (wanted, settled) = wanted(stage, facts, limits);
            for (instr, limits) in stage.body.iter().zip(wanted) {
                if let (Instr::Load { array, at }, Some(limits)) = (instr, limits) {
                    let at = at.iter().map(|index| resolved(index, facts)).collect();
                    self.read(ids[*array], at, if fits[*array] { limits } else { Vec::new() });
                }
            }
            clipping.stages.push(StageClips { loops, settled });
        }
        clipping.stages.reverse();
        for (last, &extent) in last_items.into_iter().zip(&kernel.grid) {
            let last = least(common(last));
            clipping.items.push(last.map_or((extent as i64).into(), |last| last.offset(1).clamped(0, extent as i64)));
        }
        clipping
    }
}

/// The sums over the coordinates of an array that are worth bounding: each coordinate, and any other that is just
/// what a reader's limit bounds, such as a diagonal, or the position that a panel and a column stand for.
fn forms(shape: &[usize], readers: &[Reader], is_free: fn(Var) -> bool) -> Vec<Index> {
    let coordinates = Index::loops(0, shape);
    let long = Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] > 1));
    let mut forms =
        Vec::from_iter(long.iter().flat_map(|&axis| [coordinates[axis].clone(), coordinates[axis].scaled(-1)]));
    let domain = Domain { limits: &[], is_free };
    for reader in readers {
        let mut others = Vec::new();
        for &axis in &long {
            let strides = reader.at[axis].terms.iter().map(|term| term.1).filter(|&stride| stride > 1);
            others.extend(strides.map(|stride| coordinates[axis].div_mod(stride).1));
            for &other in long.iter().filter(|&&other| other != axis) {
                others.push(coordinates[axis].clone().plus(&coordinates[other], -1));
                others.push(coordinates[other].clone().plus(&coordinates[axis], shape[other] as i64));
            }
        }
        for form in others {
            let read = at_coordinates(&form, &reader.at);
            let is_bounded = |limit: &Index| domain.varies(&read) && !domain.varies(&limit.clone().plus(&read, 1));
            if !forms.contains(&form) && reader.limits.iter().any(is_bounded) {
                forms.push(form);
            }
        }
    }
    forms
}

/// The upper bounds that hold for all, given those of each.
fn common(each: Vec<Vec<Index>>) -> Vec<Index> {
    let mut shared: Vec<Index> = Vec::new();
    for bound in each.iter().flatten() {
        if !shared.contains(bound) && each.iter().all(|own| own.iter().any(|own| is_at_most(own, bound))) {
            shared.push(bound.clone());
        }
    }
    if shared.is_empty() {
        let firsts = each.iter().map(|own| own.first().cloned()).collect::<Option<Vec<_>>>();
        let widest = firsts.into_iter().flatten().try_fold(None, |widest: Option<Index>, next| {
            let widest = widest.map_or(next.clone(), |widest| widest.greatest_with(&next));
            (widest.complexity() <= MAX_COMPLEXITY).then_some(Some(widest))
        });
        shared.extend(widest.flatten());
    }
    shared
}

/// The clip of each loop of `stage`. `limits` says which points of its target are needed, and then which points
/// of all its loops.
fn clip_loops(
    kernel: &Kernel,
    stage: &Stage,
    facts: &[Option<Fact>],
    limits: &mut Vec<Index>,
    assumes: bool,
) -> Vec<Option<Clip>> {
    let extents = kernel.loop_extents(stage);
    let counters = Index::loops(0, &extents);
    let rank = if nest::is_scatter(stage) { extents.len() } else { extents.len() - stage.folded.len() };
    let clip = |limits: &[Index], number: usize| {
        let domain = Domain { limits, is_free: in_item };
        let (first, last) = (domain.lower(&counters[number]), domain.upper(&counters[number]));
        let end = || last.clone().map_or((extents[number] as i64).into(), |last| last.offset(1));
        (extents[number] > 1 && (first.is_some() || last.is_some()))
            .then(|| Clip { end: end(), first: first.unwrap_or_default() })
    };
    let mut clips = Vec::from_iter((0..rank).map(|number| clip(limits, number)));
    if let Work::Scan { axis, .. } = stage.work {
        // An element needs all before it.
        limits.retain(|limit| limit.stride(Var::Loop(axis as u32)).is_some_and(|stride| stride <= 0));
        clips[axis] = clip(limits, axis);
        clips[axis].iter_mut().for_each(|clip| clip.first = Index::default());
    }

    let mask = |instr: usize| facts[instr].as_ref().and_then(Fact::mask);
    let (op, terms) = match stage.work {
        Work::Reduce(op, value) => (op, mask(value).cloned()),
        Work::Contract { scalars, vectors, .. } => {
            let product =
                absorbed(BinaryOp::Mul, [mask(scalars), mask(vectors)], kernel.dtypes(&stage.body)[scalars], assumes);
            (ReduceOp::Sum, product.as_ref().and_then(Fact::mask).cloned())
        }
        _ => (ReduceOp::Sum, None),
    };
    let is_identity = |value: crate::Scalar| {
        let identity = op.identity(value.dtype());
        value == identity || (value.dtype().is_float() && value.to_f64() == identity.to_f64())
    };
    let terms = terms.filter(|mask| is_identity(mask.outside)).map_or(Vec::new(), |mask| mask.limits);
    let [known, all] = [false, true].map(|with_assumed| {
        let own = terms.iter().filter(|limit| with_assumed || !limit.assumed).map(|limit| limit.index.clone());
        Vec::from_iter(limits.iter().cloned().chain(own))
    });
    for number in rank..extents.len() {
        let (sure, mut own) = (clip(&known, number), clip(&all, number));
        if let Some(Clip { first, end }) = own.as_mut().filter(|own| Some(&**own) != sure.as_ref()) {
            // One term stays, so that a row which is hidden altogether is still NaN.
            *first = first.clamped(0, extents[number] as i64 - 1);
            *end = end.greatest_with(&first.clone().offset(1));
            if let Some(sure) = &sure {
                *end = end.least_with(&sure.end);
                limits.push(sure.end.clone().plus(&counters[number], -1).offset(-1));
            }
        }
        if let Some(Clip { first, end }) = &own {
            limits
                .extend([counters[number].clone().plus(first, -1), end.clone().plus(&counters[number], -1).offset(-1)]);
        }
        clips.push(own);
    }
    limits.retain(|limit| limit.bounds().0 < 0);
    clips
}

/// For each instruction of `stage`, the limits within which its value matters, if it ever does; and the
/// conditions that have one value there.
fn wanted(stage: &Stage, facts: &[Option<Fact>], limits: Vec<Index>) -> (Vec<Option<Limits>>, Vec<(usize, bool)>) {
    let mut wanted: Vec<Option<Limits>> = vec![None; stage.body.len()];
    let want = |wanted: &mut [Option<Limits>], instr: usize, limits: &[Index]| match &mut wanted[instr] {
        Some(known) => known.retain(|limit| limits.contains(limit)),
        slot => *slot = Some(limits.to_vec()),
    };
    want(&mut wanted, stage.work.value(), &limits);
    if let Work::Contract { scalars, .. } = stage.work {
        want(&mut wanted, scalars, &limits);
    }
    let mut settled = Vec::new();
    for (number, instr) in stage.body.iter().enumerate().rev() {
        if let Instr::Check { .. } = instr {
            // An engine may run steps that are not needed, and their indices must not be errors.
            wanted[number] = Some(Vec::new());
        }
        let Some(own) = wanted[number].clone() else { continue };
        let mask_of = |instr: usize| facts[instr].as_ref().and_then(Fact::mask);
        if let Some((mask, inside)) = mask_of(number).and_then(|mask| Some((mask, mask.inside?))) {
            let domain = Domain { limits: &own, is_free: in_item };
            if inside.dtype() == crate::DType::Bool && mask.limits.iter().all(|limit| domain.implies(&limit.index)) {
                settled.push((number, inside.bits() != 0));
            }
        }
        let guard = if let Instr::Select(condition, ..) = *instr { mask_of(condition) } else { None };
        for (place, operand) in instr.operands().into_iter().enumerate() {
            let mut limits = own.clone();
            // The branch that is not taken beyond the condition's limits matters only within them.
            if let Some(mask) =
                guard.filter(|_| place > 0).and_then(|mask| mask.facing(|holds| (holds.bits() == 0) == (place == 1)))
            {
                limits.extend(mask.limits.iter().filter(|limit| !limit.assumed).map(|limit| limit.index.clone()));
            }
            want(&mut wanted, operand, &limits);
        }
    }
    (wanted, settled)
}
