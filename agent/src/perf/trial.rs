//! Tries counters and SPE as a run would, for a moment.

use std::{
    hint,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    CpuCounters, SpeCpus, SpeOptions, SpeRings, USUAL_BUDGET, pair_clocks,
    perf_event::{PerfEvent, explain},
    ring::{Drained, Ring},
    spe::{mean_jitter, usable_period, usual_attributes},
};
use crate::{
    base::{Cpu, CpuSet, Thread},
    event::Event,
    profile::MuxGroup,
};

const RECORDS_WANTED: u64 = 100;
/// Only an SPE that writes nothing makes a trial wait this long.
const LONGEST_TRIAL: Duration = Duration::from_secs(3);

/// What `stat -u` asks for unless told otherwise.
const USUAL: SpeOptions = SpeOptions {
    period: None,
    budget: USUAL_BUDGET,
    min_latency: 0,
    buffer_bytes: None,
    user_code: true,
};
/// Options whose rings fit in any user's allowance of locked memory.
const FRUGAL: SpeOptions =
    SpeOptions { period: Some(1 << 16), buffer_bytes: Some(32 << 10), ..USUAL };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterTrial {
    Moved,
    Unsupported,
    /// Others have pinned all counters of some CPU.
    Starved,
    StoodStill,
}

/// Opens the events on all of `cpus`, and watches them on `here`, where this thread is bound.
pub fn count(events: &[Event], cpus: &CpuSet, here: Cpu) -> Result<CounterTrial> {
    let counters = CpuCounters::taking_turns(events, cpus)?;
    if !counters.starved().is_empty() {
        return Ok(CounterTrial::Starved);
    }
    if counters.places(here).mask(|_| true) == 0 {
        return Ok(CounterTrial::Unsupported);
    }
    counters.take_turn(MuxGroup(0))?;
    let sum = || anyhow::Ok(counters.read(here)?.iter().flatten().map(|it| it.count).sum::<u64>());
    let before = sum()?;
    work();
    Ok(if sum()? > before { CounterTrial::Moved } else { CounterTrial::StoodStill })
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SpeTrial {
    pub records: u64,
    pub with_thread: u64,
    /// The records whose timestamp lies within the trial, by the timer that the agent reads.
    pub in_time: u64,
}

pub fn is_spe_free(cpus: &SpeCpus) -> bool {
    SpeRings::open(cpus, FRUGAL).is_ok()
}

/// Opens SPE on all of `cpus`, and samples `here`, where this thread is bound.
pub fn sample(cpus: &SpeCpus, here: Cpu) -> Result<SpeTrial> {
    let mut rings = SpeRings::open(cpus, FRUGAL)?;
    rings.list.retain(|ring| ring.cpu == here);
    let (start, deadline) = (pair_clocks()?.ticks, Instant::now() + LONGEST_TRIAL);
    let mut sampled = SpeTrial::default();
    rings.flush()?;
    while sampled.records < RECORDS_WANTED && Instant::now() < deadline {
        work();
        rings.flush()?;
        let (mut times, ring) =
            (Vec::new(), rings.list.first_mut().context("this CPU has no SPE")?);
        ring.drain(|record| {
            sampled.records += 1;
            sampled.with_thread += u64::from(record.thread.is_some());
            times.extend(record.time);
        })?;
        let span = start..=pair_clocks()?.ticks;
        sampled.in_time += times.iter().filter(|time| span.contains(time)).count() as u64;
    }
    Ok(sampled)
}

/// Samples `work` in this thread, which is bound to `here`, and nothing of the kernel or of any other
/// thread. Returns the bytes of the records, and how many operations each stands for.
pub fn record_own_thread(
    cpus: &SpeCpus,
    here: Cpu,
    period: u64,
    work: impl FnOnce(),
) -> Result<(Vec<u8>, f64)> {
    let pmu = cpus.pmu_of(here).context("this CPU has no SPE")?;
    let period = usable_period(period, pmu);
    let mut attr = usual_attributes(pmu, period, 0)?;
    attr.set_exclude_kernel(1);
    let event =
        PerfEvent::open_for(attr, Thread(0), here).map_err(|errno| explain(errno, "SPE", here))?;
    let mut ring =
        Ring::map(&event, 128 << 10).context("cannot map SPE's ring; raise ulimit -l")?;
    event.enable()?;
    work();
    event.disable()?;
    let mut records = Vec::new();
    ring.drain(|drained| {
        if let Drained::Aux { bytes, .. } = drained {
            records.extend_from_slice(bytes);
        }
    });
    Ok((records, period as f64 + mean_jitter(pmu)))
}

/// Maps the rings that a run has by default, and leaves SPE off.
pub fn map_usual_rings(cpus: &SpeCpus) -> Result<()> {
    SpeRings::open(cpus, USUAL).map(drop)
}

/// Loads, stores and branches, for about a millisecond.
fn work() {
    (0..1_000_000).for_each(|round| _ = hint::black_box(round));
}
