//! Steers SPE's period and the odds of call windows by the rates that are observed.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use agent_common::Odds;
use hashbrown::HashMap;

use crate::base::Slot;

/// The time between two drains of the rings, and between two clock pairs. In it, a step of 10 ppm
/// moves a window by 25 ns at most.
pub const POLL_EVERY: Duration = Duration::from_millis(10);
/// The longest time between two flushes, which bounds the memory that waiting records take.
pub const JOIN_EVERY: Duration = Duration::from_millis(250);

/// The share of the budget of records that a new period aims at.
const AIM: f64 = 0.9;
/// A change of period loses each CPU's countdown, so the period is only shortened to below this share.
const WORTH_SHORTENING: f64 = 0.8;
/// A shorter stretch says too little about the rate.
const LEAST_OBSERVED: Duration = Duration::from_millis(100);

/// The windows a second that all targets together always get.
const USUAL_WINDOWS: f64 = 100_000.0;
/// A large host can afford this many on each CPU, for targets that lack samples.
const WINDOWS_ON_A_CPU: f64 = 4000.0;
/// All CPUs log to one ring, under one lock.
const MOST_WINDOWS: f64 = 800_000.0;
/// The samples a second in a target's windows above which it gets no more than the usual windows.
const WANTED_SAMPLES: f64 = 1500.0;

/// Odds come in steps, so that steady traffic needs no map updates.
const STEPS_IN_A_HALVING: u32 = 4;
/// At worst, a target logs one window in 16 million calls.
const MOST_STEPS: u32 = 24 * STEPS_IN_A_HALVING;

/// Keeps the records of all CPUs within a budget, at one period for all.
pub struct PeriodPace {
    /// Records a second.
    budget: f64,
    /// The longest period is the first. It holds the budget even if every CPU is flat out.
    periods: RangeInclusive<u64>,
    period: u64,
    /// The records since the last decision, and the time that has passed.
    records: u64,
    observed: Duration,
}

/// What one drain of all rings has found.
#[derive(Clone, Copy)]
pub struct Drain {
    pub records: u64,
    /// The time since the drain before.
    pub elapsed: Duration,
    /// Without a flush, a ring shows its records only when it is half full.
    pub is_flushed: bool,
    pub has_overflowed: bool,
}

impl PeriodPace {
    pub fn new(budget: u64, periods: RangeInclusive<u64>) -> Self {
        let (budget, period) = (budget as f64, *periods.end());
        Self { budget, periods, period, records: 0, observed: Duration::ZERO }
    }

    pub fn period(&self) -> u64 {
        self.period
    }

    /// Returns the new period if it changes.
    pub fn steer(&mut self, drain: Drain) -> Option<u64> {
        self.records += drain.records;
        self.observed += drain.elapsed;
        let affordable = |time: Duration| self.budget * time.as_secs_f64();
        let (records, period) = (self.records as f64, self.period as f64);
        let is_burst = records > 1.25 * affordable(self.observed.max(JOIN_EVERY));
        let wanted = if drain.has_overflowed || is_burst && !drain.is_flushed {
            // The true rate is unknown, and may be any number of times higher.
            *self.periods.end()
        } else if drain.is_flushed && self.observed >= LEAST_OBSERVED {
            let load = records / affordable(self.observed);
            let wanted = (period * load / AIM) as u64;
            let wanted = wanted.clamp(*self.periods.start(), *self.periods.end());
            let is_due = load > 1.0 || (wanted as f64) < WORTH_SHORTENING * period;
            if is_due { wanted } else { self.period }
        } else {
            return None;
        };
        (self.records, self.observed) = (0, Duration::ZERO);
        (std::mem::replace(&mut self.period, wanted) != wanted).then_some(wanted)
    }
}

/// Keeps the call windows of all targets within a budget.
pub struct WindowPace {
    /// The most windows a second.
    most: f64,
    targets: BTreeMap<Slot, TargetWindows>,
}

#[derive(Clone, Copy, Default)]
struct TargetWindows {
    /// How far the odds are below certainty. `None` until they have been set.
    steps: Option<u32>,
    /// The windows a second that would give enough samples.
    wanted: f64,
}

impl WindowPace {
    pub fn new(cpus: usize) -> Self {
        let most = (WINDOWS_ON_A_CPU * cpus as f64).clamp(USUAL_WINDOWS, MOST_WINDOWS);
        Self { most, targets: BTreeMap::new() }
    }

    pub fn add(&mut self, slot: Slot) {
        self.targets.entry(slot).or_default();
    }

    pub fn remove(&mut self, slot: Slot) {
        self.targets.remove(&slot);
    }

    /// Takes note of how many operations a window of each target holds.
    pub fn learn(&mut self, operations: &HashMap<Slot, f64>, period: u64) {
        for (slot, target) in &mut self.targets {
            if let Some(operations) = operations.get(slot) {
                target.wanted = WANTED_SAMPLES * period as f64 / operations;
            }
        }
    }

    /// Takes the calls that are estimated for the time that has `elapsed`, and yields the odds that
    /// change. They fall at once, and rise by at most a doubling at a time.
    pub fn steer(
        &mut self,
        calls: &HashMap<Slot, f64>,
        elapsed: Duration,
    ) -> impl Iterator<Item = (Slot, Odds)> {
        let [usual, most] = [USUAL_WINDOWS, self.most].map(|all| all / self.targets.len() as f64);
        let seconds = elapsed.max(POLL_EVERY).as_secs_f64();
        self.targets.iter_mut().filter_map(move |(&slot, target)| {
            let affordable = seconds * target.wanted.clamp(usual, most);
            let halvings = (calls.get(&slot).unwrap_or(&0.0) / affordable).log2();
            let needed = ((halvings * f64::from(STEPS_IN_A_HALVING)).ceil() as u32).min(MOST_STEPS);
            let steps = match target.steps {
                // Chance alone moves the estimate by a step.
                Some(steps) if steps == needed + 1 && needed > 0 => steps,
                steps => needed.max(steps.unwrap_or(0).saturating_sub(STEPS_IN_A_HALVING)),
            };
            let halvings = f64::from(steps) / f64::from(STEPS_IN_A_HALVING);
            let has_changed = target.steps.replace(steps) != Some(steps);
            has_changed.then(|| (slot, Odds::from_probability((-halvings).exp2())))
        })
    }
}
