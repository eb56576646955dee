//! What the agent's own process takes: time to start, memory and wake-ups.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    agent,
    case::{Answer, Figure},
    load::Workload,
    process::{Process, status_field},
};

const POLL_EVERY: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(10);
/// Less than any hook adds to a call, and more than the clock's steps.
const PROBED_NS: f64 = 100.0;

/// Long enough to catch a slow timer. Idle time is skipped, so it costs nothing.
const INTERVAL: Duration = Duration::from_secs(10);
/// Keeps clear of the work at an interval's ends.
const MARGIN: Duration = Duration::from_millis(200);

pub fn measure(workload: &Workload) -> Result<Answer> {
    let bare = fastest_call(workload)?;
    let start = Instant::now();
    let mut process = agent::start(workload, &format!("-I {}", INTERVAL.as_millis()))?;
    // The target itself tells when it is probed, whatever else the agent attaches before.
    while fastest_call(workload)? < bare + PROBED_NS {
        process.ensure_running()?;
        ensure!(start.elapsed() < PATIENCE, "the target never slowed down");
        thread::sleep(POLL_EVERY);
    }
    let first_probe = start.elapsed();
    process.await_command()?;
    let counting = start.elapsed();

    thread::sleep(INTERVAL + MARGIN);
    let before = sleeps(&process)?;
    thread::sleep(INTERVAL.saturating_sub(2 * MARGIN));
    let wakeups = sleeps(&process)?.checked_sub(before).context("a thread ended while idle")?;
    let peak_kib: f64 = status_field(&process.directory(), "VmHWM")?.parse()?;
    process.finish()?;
    Ok(vec![
        (Figure::FirstProbeMs, first_probe.as_secs_f64() * 1000.0),
        (Figure::CountingMs, counting.as_secs_f64() * 1000.0),
        (Figure::PeakResidentMib, peak_kib / 1024.0),
        (Figure::IdleWakeups, wakeups as f64),
    ])
}

/// An interrupt can slow one call, but not both.
fn fastest_call(workload: &Workload) -> Result<f64> {
    Ok(workload.call(1)?.min(workload.call(1)?))
}

/// The voluntary context switches of all its threads.
fn sleeps(process: &Process) -> Result<u64> {
    fs::read_dir(process.directory().join("task"))?
        .map(|task| Ok(status_field(&task?.path(), "voluntary_ctxt_switches")?.parse::<u64>()?))
        .sum()
}
