//! Running, timing and profiling a session for `eggja run`.

use std::fmt::Write;
use std::time::{Duration, Instant};

use eggja::experiment::repeat_calls;
use eggja::session::LaunchTime;
use eggja::{Result, Session, Tensor};

use super::units;

/// How many of a launch's source operations a profile names.
const SHOWN_SOURCES: usize = 8;

/// The outputs for `inputs`, which are in the session's order.
pub fn outputs(session: &Session, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(session.run(session.inputs().iter().map(|port| port.name.as_str()).zip(inputs))?.into_tensors())
}

pub fn times(session: &Session, inputs: &[Tensor], runs: u32) -> Result<Vec<Duration>> {
    repeat_calls(session, inputs, runs as usize, |call| {
        let start = Instant::now();
        call.run().map(|_| start.elapsed())
    })
}

/// A table of the launches in the plan's order, each with its median time over `runs` calls.
pub fn profile(session: &Session, inputs: &[Tensor], runs: u32) -> Result<String> {
    let mut launches = repeat_calls(session, inputs, 1, |call| Ok(call.profile()?.1))?.remove(0);
    let calls = repeat_calls(session, inputs, runs as usize, |call| {
        Ok(Vec::from_iter(call.profile()?.1.iter().map(|one| one.time)))
    })?;
    for (number, launch) in launches.iter_mut().enumerate() {
        let mut times = Vec::from_iter(calls.iter().map(|call| call[number]));
        times.sort_unstable();
        launch.time = times[times.len() / 2];
    }
    Ok(table(&launches))
}

fn table(launches: &[LaunchTime]) -> String {
    let microseconds = |launch: &LaunchTime| launch.time.as_secs_f64() * 1e6;
    let modelled = |launch: &LaunchTime| launch.cost * launch.count as f64 / 1e3;
    let total: f64 = launches.iter().map(microseconds).sum();
    let width = launches.iter().map(|launch| launch.function.len()).max().unwrap_or(0).max("function".len());
    let mut text = format!("launch         µs   share   cost/1000   count    items  {:width$}  sources\n", "function");
    for (number, launch) in launches.iter().enumerate().filter(|(_, launch)| launch.count > 0) {
        let mut sources = launch.sources[..launch.sources.len().min(SHOWN_SOURCES)].join(" ");
        if launch.sources.len() > SHOWN_SOURCES {
            let _ = write!(sources, " and {} more", launch.sources.len() - SHOWN_SOURCES);
        }
        let _ = writeln!(
            text,
            "{number:>6} {:>10} {:>6.1}% {:>11} {:>7} {:>8}  {:width$}  {}",
            units::figure(microseconds(launch)),
            100.0 * microseconds(launch) / total.max(f64::MIN_POSITIVE),
            units::figure(modelled(launch)),
            launch.count,
            launch.items,
            launch.function,
            sources.replace(char::is_control, "\u{fffd}")
        );
    }
    let cost = units::figure(launches.iter().map(modelled).sum());
    text + &format!(" total {:>10} {cost:>19}", units::figure(total))
}
