//! Timing plans and kernels on the native engine.

use std::time::{Duration, Instant};

use super::statistics::median;
use crate::session::{Call, LaunchTime};
use crate::{Result, Session, Tensor};

/// A cache line. Inputs start on one, as the buffers that a kernel reads in a plan do.
const ALIGNMENT: usize = 64;

pub(super) fn outputs(session: &Session, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let names = session.inputs().iter().map(|port| port.name.as_str());
    Ok(session.run(names.zip(inputs))?.into_tensors())
}

/// The times of `runs` whole calls.
pub(super) fn time_runs(session: &Session, inputs: &[Tensor], runs: usize) -> Result<Vec<Duration>> {
    repeat_calls(session, inputs, runs, |call| {
        let start = Instant::now();
        call.run().map(|_| start.elapsed())
    })
}

/// For each launch, its median nanoseconds over `runs` calls, and how often it runs in one.
pub(super) fn time_each_launch(session: &Session, inputs: &[Tensor], runs: usize) -> Result<Vec<(f64, u64)>> {
    let calls = repeat_calls(session, inputs, runs, |call| Ok(call.profile()?.1))?;
    let launch = |(number, first): (usize, &LaunchTime)| {
        let times = Vec::from_iter(calls.iter().map(|call| call[number].time.as_nanos() as f64));
        (median(&times).unwrap_or_default(), first.count)
    };
    Ok(calls[0].iter().enumerate().map(launch).collect())
}

/// The time in the launches of each of `runs` calls. It leaves out the cost of calling, which a plan pays only once.
pub(super) fn time_launches(session: &Session, inputs: &[Tensor], runs: usize) -> Result<Vec<Duration>> {
    repeat_calls(session, inputs, runs, |call| Ok(call.profile()?.1.iter().map(|launch| launch.time).sum()))
}

/// Gives `measure` a call of `session` to make, `runs` times but at least once, after one more to warm up.
///
/// The `inputs` are in the session's order. They are copied to start on cache lines, and those that are donated are
/// set again before each call.
pub fn repeat_calls<T>(
    session: &Session,
    inputs: &[Tensor],
    runs: usize,
    measure: impl Fn(Call<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut copies = Vec::from_iter(inputs.iter().map(|input| Aligned::new(input.bytes())));
    let mut times = Vec::with_capacity(runs + 1);
    for _ in 0..=runs.max(1) {
        let mut call = session.call();
        for ((port, input), copy) in session.inputs().iter().zip(inputs).zip(&mut copies) {
            if port.donated {
                copy.bytes().copy_from_slice(input.bytes());
            }
            call.donate(&port.name, input.ty().clone(), copy.bytes())?;
        }
        times.push(measure(call)?);
    }
    Ok(times.split_off(1))
}

/// A copy of some bytes that starts on a cache line.
struct Aligned {
    memory: Vec<u8>,
    start: usize,
}

impl Aligned {
    fn new(bytes: &[u8]) -> Self {
        let mut memory = Vec::<u8>::with_capacity(bytes.len() + ALIGNMENT);
        let start = memory.as_ptr().addr().next_multiple_of(ALIGNMENT) - memory.as_ptr().addr();
        memory.resize(start, 0);
        memory.extend_from_slice(bytes);
        Self { memory, start }
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }
}
