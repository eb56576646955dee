//! Measures some work in batches, on the CPU to which the calling thread is bound.

use std::time::{Duration, Instant};

use agent_common::{Reading, Skips};
use anyhow::{Context, Result};

use super::ProbeSet;
use crate::{
    base::{Cpu, Slot},
    model::Scope,
    profile::{Ledger, Spread, Sums, TotalsDelta},
};

const BATCHES: usize = 15;
/// How long to wait for multiplexed events to take their turns.
const LONGEST_WAIT_FOR_TURNS: Duration = Duration::from_millis(500);

/// A spread for each counter, or `None` if it never ran for a whole batch.
pub type Spreads = Vec<Option<Spread>>;

/// What each counter read in one batch, or `None` if it did not run throughout.
pub type BatchReadings = Vec<Option<f64>>;

#[derive(Clone, Copy)]
pub struct Bench<'a> {
    pub cpu: Cpu,
    pub probe_set: &'a ProbeSet,
    /// A bit for each counter whose turn it is.
    pub turn: u32,
}

impl Bench<'_> {
    /// Repeats `batch`, and gives the spread of its counts divided by `things`, its operations.
    pub fn sample(
        &self,
        things: u32,
        mut batch: impl FnMut() -> Result<BatchReadings>,
    ) -> Result<Spreads> {
        let mut samples = vec![Vec::new(); self.probe_set.counters.width()];
        let deadline = Instant::now() + LONGEST_WAIT_FOR_TURNS;
        for round in 0.. {
            let has_enough = |(place, values): (usize, &Vec<_>)| {
                values.len() >= BATCHES || self.turn >> place & 1 == 0
            };
            if samples.iter().enumerate().all(has_enough)
                || round >= BATCHES && Instant::now() > deadline
            {
                break;
            }
            for (values, value) in samples.iter_mut().zip(batch()?) {
                values.extend(value.map(|value| value / f64::from(things)));
            }
        }
        Ok(samples.into_iter().map(Spread::of).collect())
    }

    /// What the probes charge to `slot` while `work` calls it `calls` times, less the overhead that
    /// the probes of inner calls have measured of themselves.
    pub fn charged(
        &self,
        slot: Slot,
        calls: u32,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<BatchReadings> {
        let (layout, maps) = (self.probe_set.layout, &self.probe_set.maps);
        let (mut ledger, mut change, mut snapshot) =
            (Ledger::new(layout, false), TotalsDelta::default(), Vec::new());
        let mut look = || {
            maps.read_totals(slot, &mut snapshot)?;
            ledger.advance(&snapshot, Skips::default(), &mut change);
            anyhow::Ok(())
        };
        look()?;
        let around = self.moved(work)?;
        look()?;
        let position = maps.position_of(self.cpu).context("a CPU has no totals")?;
        let lanes = change.lanes_of(position, layout.shape);
        let sums = Sums { lanes, shape: layout.shape, scope: Scope::Total };
        let is_whole = change.cpus[position].observed == u64::from(calls);
        let charged = around.into_iter().enumerate().map(|(place, around)| {
            let reading = sums.reading(place);
            let times = if layout.shape.is_timed { reading } else { around? };
            let ran = is_whole && times.running == times.enabled && self.turn >> place & 1 != 0;
            ran.then(|| reading.count.wrapping_sub(sums.paused(place)) as f64)
        });
        Ok(charged.collect())
    }

    /// What the CPU's counters read around `work`.
    pub fn around(&self, work: impl FnOnce() -> Result<()>) -> Result<BatchReadings> {
        let whole =
            |reading: Reading| (reading.running == reading.enabled).then_some(reading.count as f64);
        Ok(self.moved(work)?.into_iter().map(|reading| reading.and_then(whole)).collect())
    }

    fn moved(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<Option<Reading>>> {
        let before = self.probe_set.counters.read(self.cpu)?;
        work()?;
        let after = self.probe_set.counters.read(self.cpu)?;
        Ok(after
            .into_iter()
            .zip(before)
            .map(|(after, before)| Some(after?.since(before?)))
            .collect())
    }
}

/// The median of the times that `batch` gives, in nanoseconds.
pub fn nanoseconds(mut batch: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let batches = (0..BATCHES).map(|_| Ok(batch()?.as_nanos() as f64)).collect::<Result<_>>()?;
    Ok(Spread::of(batches).context("no batch was timed")?.median)
}

/// Subtracts `others` from `spreads`, counter by counter.
pub fn less(spreads: &Spreads, others: &Spreads) -> Spreads {
    spreads
        .iter()
        .zip(others)
        .map(|(spread, other)| Some(spread.as_ref()?.less((*other)?)))
        .collect()
}
