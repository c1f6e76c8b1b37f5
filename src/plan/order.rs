//! Ordering one region's launches for a low peak.
//!
//! The best order is NP-hard to find, so four list schedules are tried: the given order, a depth-first one that
//! starts with the hungriest operand, a greedy one, and one on demand. In each, a launch that could work in an
//! operand's memory waits, where it can, for the operand's other readers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::traits;
use crate::ir::AliasForm;
use crate::ir::regions::Slot;
use crate::kernel::Target;
use crate::select::{Choice, GlobalId, Launch, Origin, Shortcut};

type Few = SmallVec<[usize; 4]>;

/// What a region may do with the memory of one of its inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ownership {
    ReadOnly,
    /// It may be overwritten if it dies.
    Owned,
    /// Also, it is there anyway: a donated input or a carried buffer.
    Preallocated,
}

struct Task {
    /// The launches that write its operands.
    after: Few,
    /// The tensors whose memory it reads, windows resolved.
    reads: Few,
    writes: Few,
    /// The tensors whose memory it would take.
    wants: Few,
    allocates: usize,
    locals: usize,
}

struct Graph {
    tasks: Vec<Task>,
    before: Vec<Few>,
    /// For each tensor, the launches that read its memory.
    readers: Vec<Few>,
    /// For each tensor, the bytes that its last reader frees.
    frees: Vec<usize>,
}

/// The numbers of the launches of `choice`, in the order to run them.
pub(super) fn order(choice: &Choice, target: &Target, ownership: &impl Fn(Slot) -> Ownership) -> Vec<usize> {
    let given: Vec<usize> = (0..choice.launches.len()).collect();
    if !choice.order.is_empty() {
        return choice.order.clone();
    } else if given.len() < 2 {
        return given;
    }
    let graph = Graph::new(choice, target, ownership);
    let depth_first = graph.depth_first_ranks();
    let tried = [(&given, false), (&depth_first, false), (&depth_first, true), (&graph.demand_ranks(), false)];
    let tried = tried.map(|(ranks, greedy)| graph.schedule(ranks, greedy));
    tried.into_iter().min_by_key(|(peak, _)| *peak).map_or(given, |(_, order)| order)
}

/// The order in which a launch that shrinks its operands, such as a weight's gradient, runs as early as it can, and
/// any other only when one of those needs it.
pub(super) fn on_demand(choice: &Choice, target: &Target, ownership: &impl Fn(Slot) -> Ownership) -> Vec<usize> {
    let graph = Graph::new(choice, target, ownership);
    graph.schedule(&graph.demand_ranks(), false).1
}

impl Graph {
    fn new(choice: &Choice, target: &Target, ownership: &impl Fn(Slot) -> Ownership) -> Self {
        let count = choice.globals.len();
        let mut root: Vec<GlobalId> = (0..count).collect();
        let mut writer = vec![None; count];
        let mut graph = Self {
            tasks: Vec::new(),
            before: vec![Few::new(); choice.launches.len()],
            readers: vec![Few::new(); count],
            frees: vec![0; count],
        };
        let distinct = |mut list: Few| {
            list.sort_unstable();
            list.dedup();
            list
        };
        for (number, launch) in choice.launches.iter().enumerate() {
            let after = distinct(launch.reads.iter().filter_map(|&read| writer[read]).collect());
            let reads = distinct(launch.reads.iter().map(|&read| root[read]).collect());
            after.iter().for_each(|&earlier| graph.before[earlier].push(number));
            reads.iter().for_each(|&read| graph.readers[read].push(number));
            let wants = wanted(choice, launch, |read| match choice.globals[root[read]].origin {
                Origin::Slot(slot) => ownership(slot),
                Origin::Weight(_) => Ownership::ReadOnly,
                Origin::Computed => Ownership::Owned,
            });
            let wants = wants.into_iter().map(|read| root[read]).collect();
            for &write in &launch.writes {
                writer[write] = Some(number);
                let proposed = choice.globals[write].aliases.contains(&AliasForm::Window);
                match (&launch.shortcut, &launch.reads[..]) {
                    (Some(Shortcut::Window(_)), &[source]) if proposed => root[write] = root[source],
                    _ => graph.frees[write] = choice.globals[write].ty.bytes(),
                }
            }
            let allocates = launch.writes.iter().map(|&write| graph.frees[write]).sum();
            let locals = traits::local_bytes(&launch.kernel) * traits::workers(&launch.kernel, target);
            graph.tasks.push(Task { after, reads, writes: Few::from_slice(&launch.writes), wants, allocates, locals });
        }
        choice.outputs.iter().for_each(|&(output, _)| graph.frees[root[output]] = 0);
        graph
    }

    /// Each launch's place in a post-order that visits first the operand that needs the most memory
    /// beyond what it leaves behind, which is optimal for trees.
    fn depth_first_ranks(&self) -> Vec<usize> {
        let mut need: Vec<usize> = Vec::with_capacity(self.tasks.len());
        let mut sorted: Vec<Few> = Vec::with_capacity(self.tasks.len());
        let hungriest_first = |list: &mut [usize], need: &[usize]| {
            list.sort_by_key(|&task| Reverse(need[task] - self.tasks[task].allocates));
        };
        for task in &self.tasks {
            let mut after = task.after.clone();
            hungriest_first(&mut after, &need);
            let (mut held, mut most) = (0usize, 0);
            for &earlier in &after {
                most = most.max(held.saturating_add(need[earlier]));
                held = held.saturating_add(self.tasks[earlier].allocates);
            }
            need.push(most.max(held.saturating_add(task.allocates + task.locals)));
            sorted.push(after);
        }
        let mut sinks: Vec<usize> = (0..self.tasks.len()).filter(|&task| self.before[task].is_empty()).collect();
        hungriest_first(&mut sinks, &need);
        self.post_order(sinks, &sorted)
    }

    /// Each launch's place in the order [`on_demand`].
    fn demand_ranks(&self) -> Vec<usize> {
        let (mut depths, mut sorted) = (Vec::<usize>::new(), Vec::new());
        for task in &self.tasks {
            let mut after = task.after.clone();
            after.sort_by_key(|&earlier| Reverse(depths[earlier]));
            depths.push(after.first().map_or(0, |&deepest| depths[deepest] + 1));
            sorted.push(after);
        }
        let is_urgent = |&number: &usize| {
            let task = &self.tasks[number];
            let read: usize = task.reads.iter().map(|&read| self.frees[read]).sum();
            self.before[number].is_empty() || (task.allocates > 0 && 2 * task.allocates <= read)
        };
        let mut urgent = Vec::from_iter((0..self.tasks.len()).filter(is_urgent));
        urgent.sort_by_key(|&task| depths[task]);
        self.post_order(urgent, &sorted)
    }

    /// Each launch's place, when each of `roots` in turn comes after its `operands`, visited in their order.
    fn post_order(&self, roots: Vec<usize>, operands: &[Few]) -> Vec<usize> {
        let (mut ranks, mut ranked) = (vec![usize::MAX; self.tasks.len()], 0);
        let mut stack: Vec<(usize, usize)> = roots.into_iter().rev().map(|root| (root, 0)).collect();
        while let Some((task, next)) = stack.pop() {
            if let Some(&earlier) = operands[task].get(next) {
                stack.push((task, next + 1));
                stack.extend((ranks[earlier] == usize::MAX).then_some((earlier, 0)));
            } else if ranks[task] == usize::MAX {
                ranks[task] = ranked;
                ranked += 1;
            }
        }
        ranks
    }

    /// The estimated peak and the order that come of always running the ready launch of the lowest
    /// rank; if `greedy`, the one that adds the least memory.
    fn schedule(&self, ranks: &[usize], greedy: bool) -> (usize, Vec<usize>) {
        let mut unread: Vec<usize> = self.readers.iter().map(Few::len).collect();
        let mut blockers: Vec<usize> = self.tasks.iter().map(|task| task.after.len()).collect();
        let mut freed = vec![0usize; self.tasks.len()];
        for (readers, &bytes) in self.readers.iter().zip(&self.frees).filter(|(readers, _)| readers.len() == 1) {
            freed[readers[0]] += bytes;
        }
        // A key only ever falls, so a launch is queued again when it does and stale entries are skipped.
        let key = |number: usize, unread: &[usize], freed: &[usize]| {
            let task = &self.tasks[number];
            let growth = if greedy { task.allocates as i128 - freed[number] as i128 } else { 0 };
            let free = task.wants.iter().filter(|&&wanted| unread[wanted] <= 1).count();
            Reverse((free < task.wants.len().min(task.writes.len()), growth, ranks[number], number))
        };
        let first = (0..self.tasks.len()).filter(|&task| blockers[task] == 0);
        let mut ready: BinaryHeap<_> = first.map(|task| key(task, &unread, &freed)).collect();
        let (mut done, mut order) = (vec![false; self.tasks.len()], Vec::with_capacity(self.tasks.len()));
        let (mut live, mut peak) = (0usize, 0);
        while let Some(Reverse((.., number))) = ready.pop() {
            if std::mem::replace(&mut done[number], true) {
                continue;
            }
            order.push(number);
            let task = &self.tasks[number];
            live = live.saturating_add(task.allocates);
            peak = peak.max(live.saturating_add(task.locals));
            let unused = task.writes.iter().filter(|&&write| unread[write] == 0).map(|&write| self.frees[write]);
            live = live.saturating_sub(freed[number] + unused.sum::<usize>());
            for &read in &task.reads {
                unread[read] -= 1;
                if unread[read] == 1
                    && let Some(&last) = self.readers[read].iter().find(|&&reader| !done[reader])
                {
                    freed[last] += self.frees[read];
                    ready.extend((blockers[last] == 0).then(|| key(last, &unread, &freed)));
                }
            }
            for &later in &self.before[number] {
                blockers[later] -= 1;
                ready.extend((blockers[later] == 0).then(|| key(later, &unread, &freed)));
            }
        }
        (peak, order)
    }
}

/// The operands whose memory is worth waiting for.
fn wanted(choice: &Choice, launch: &Launch, ownership: impl Fn(GlobalId) -> Ownership) -> Few {
    let proposes = |result: usize, form| choice.globals[launch.writes[result]].aliases.contains(&form);
    if let Some(update) = traits::update(&launch.kernel) {
        let base = launch.reads[update.operand];
        let possible = !update.read_elsewhere && ownership(base) != Ownership::ReadOnly;
        return (possible && proposes(update.result, AliasForm::InPlace)).then_some(base).into_iter().collect();
    }
    let preallocated = launch.reads.iter().enumerate().filter(|&(_, &read)| ownership(read) == Ownership::Preallocated);
    let taken = preallocated.filter(|&(operand, &read)| {
        launch.writes.iter().enumerate().any(|(result, &write)| {
            let (from, to) = (&choice.globals[read].ty, &choice.globals[write].ty);
            proposes(result, AliasForm::Overwrite)
                && (from.dtype, from.elements()) == (to.dtype, to.elements())
                && traits::may_overwrite(&launch.kernel, operand, result)
        })
    });
    taken.map(|(_, &read)| read).collect()
}
