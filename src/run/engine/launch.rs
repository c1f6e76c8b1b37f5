//! Running one launch: sharing its work items among workers, each on a thread with its own locals.

use std::thread;

use super::confine::Fence;
use super::memory::View;
use super::stage::{Nest, Scratch};
use crate::ir::index::Var;
use crate::kernel::{Kernel, Role};
use crate::loops::Clipping;
use crate::plan::{BufferId, Launch, Plan};
use crate::{Error, ErrorKind, Result};

/// Below this many scalar operations, the workers take turns on one thread, since starting one takes longer.
const WORTH_A_THREAD: usize = 200_000;

/// A kernel, with what every launch of it needs worked out once.
pub(super) struct Prepared<'k> {
    kernel: &'k Kernel,
    stages: Vec<Nest<'k>>,
    operations: usize,
}

impl<'k> Prepared<'k> {
    pub fn new(kernel: &'k Kernel) -> Self {
        let size = |stage: &crate::kernel::Stage| {
            kernel.loop_extents(stage).into_iter().fold(stage.body.len(), usize::saturating_mul)
        };
        let operations = kernel.stages.iter().map(size).fold(0, usize::saturating_add);
        let stages = kernel.stages.iter().map(|stage| Nest::new(kernel, stage)).collect();
        Self { kernel, stages, operations: operations.saturating_mul(kernel.item_count()) }
    }

    /// Runs what `clipping` leaves of `launch`, for the sizes at `point`.
    pub fn launch<'m>(
        &self,
        plan: &Plan,
        launch: &Launch,
        (clipping, point): (&Clipping, &[i64]),
        view: &dyn Fn(BufferId) -> View<'m>,
    ) -> Result<()> {
        let kernel = self.kernel;
        let buffers = launch.buffers(kernel).ok_or_else(|| Error::internal("a launch lacks a buffer"))?;
        let running = (0..self.stages.len()).filter(|&stage| Some(stage) != launch.skipped);
        let stages: Vec<(usize, Fence<'_>)> = running.map(|stage| (stage, Fence::new(plan, launch, stage))).collect();
        let views_of = |worker: usize| -> Vec<View<'m>> {
            let instance = |role, id: BufferId| if role == Role::Local { BufferId(id.0 + 1 + worker) } else { id };
            kernel.arrays.iter().zip(&buffers).map(|(array, &id)| view(instance(array.role, id))).collect()
        };
        let views: Vec<Vec<View<'m>>> = (0..launch.workers).map(views_of).collect();
        // Each worker has one run of items and stops at its first error, so the error reported is the first.
        let work = |worker: usize| -> Result<()> {
            let share =
                |worker: usize| (kernel.item_count() as u128 * worker as u128 / launch.workers as u128) as usize;
            let (mut item, mut scratch) = (vec![0; kernel.grid.len()], Scratch::default());
            for mut number in share(worker)..share(worker + 1) {
                for (at, &extent) in item.iter_mut().zip(&kernel.grid).rev() {
                    (*at, number) = ((number % extent) as i64, number / extent);
                }
                let value = |var| match var {
                    Var::Item(axis) => item[axis as usize],
                    Var::Size(dim) => point[dim as usize],
                    _ => 0,
                };
                if item.iter().zip(&clipping.items).any(|(&at, count)| at >= count.eval(&value)) {
                    continue;
                }
                for (stage, fence) in &stages {
                    let needed =
                        |number| clipping.of(*stage, number).map(|clip| clip.first.eval(&value)..clip.end.eval(&value));
                    self.stages[*stage].run(&item, &needed, &views[worker], fence, &mut scratch)?;
                }
            }
            Ok(())
        };
        if launch.workers == 1 || self.operations < WORTH_A_THREAD {
            return (0..launch.workers).try_for_each(work);
        }
        thread::scope(|scope| {
            let spawn = |worker| thread::Builder::new().spawn_scoped(scope, move || work(worker));
            let others: Vec<_> = (1..launch.workers).map(spawn).collect();
            others.into_iter().fold(work(0), |outcome, other| {
                let other =
                    other.map_err(|cause| Error::new(ErrorKind::Io, format!("cannot start a thread: {cause}")))?;
                outcome.and(other.join().unwrap_or_else(|_| Err(Error::internal("a worker panicked"))))
            })
        })
    }
}
