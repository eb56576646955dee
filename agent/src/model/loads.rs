//! Sampled loads of one level, with their latencies and their stall.

use serde::{Deserialize, Serialize};

use super::{CONFIDENCE, CategoryCount, ENOUGH_FOR_A_MEAN, Tally, Timing, share};

/// The share of a stall that may come from saturated latencies. More makes its size unknown.
const SATURATION_TOLERATED: f64 = 0.05;

/// Some records of one kind and of equal weight, in whole numbers.
#[derive(Clone, Copy, Default, derive_more::AddAssign)]
pub struct Bin {
    pub records: u64,
    /// The records that have a latency.
    timed: u64,
    cycles: u64,
    squared_cycles: u64,
    /// The records that have issue and translation latencies, and the sums of those.
    split: u64,
    issue: u64,
    translation: u64,
    slow: u64,
    stall: u64,
    squared_stall: u64,
    in_walks: u64,
    saturated: u64,
    saturated_stall: u64,
}

impl Bin {
    /// Records that have one timing, and of which all or none have walked the page tables.
    #[inline]
    pub fn of(timing: Timing, has_walked: bool, amount: CategoryCount) -> Self {
        let CategoryCount { count, cycles, issue, translation, .. } = amount;
        let [timed, split, slow, saturated] =
            [Timing::TIMED, Timing::SPLIT, Timing::SLOW, Timing::SATURATED]
                .map(|flag| u64::from(timing.contains(flag)));
        let stall = timing.stall(count, cycles, issue);
        Self {
            records: count,
            timed: timed * count,
            cycles: timed * cycles,
            split: split * count,
            issue: split * issue,
            translation: split * translation,
            slow: slow * count,
            stall,
            in_walks: u64::from(has_walked) * translation.min(stall),
            saturated: saturated * count,
            saturated_stall: saturated * stall,
            ..Self::default()
        }
    }

    /// Adds the squares that margins need to a bin of one record.
    #[inline]
    #[must_use]
    pub fn squared(self) -> Self {
        Self { squared_cycles: self.cycles.pow(2), squared_stall: self.stall.pow(2), ..self }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign, Serialize, Deserialize,
)]
pub struct Loads {
    pub all: Tally,
    /// The loads that have a latency.
    pub timed: Tally,
    /// The weighted sum of the total latencies of `timed`.
    pub cycles: f64,
    squared_cycles: f64,
    /// How many loads have issue and translation latencies, and the weighted sums of those.
    split: f64,
    issue: f64,
    translation: f64,
    pub stall: Stall,
}

/// The time that loads took beyond a hit in L1, from their issue on.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign, Serialize, Deserialize,
)]
pub struct Stall {
    /// The sampled loads that have any.
    pub records: u64,
    pub cycles: f64,
    variance: f64,
    /// The part of `cycles` that went to walking page tables.
    pub in_walks: f64,
    /// The sampled loads whose latency is saturated, and their part of `cycles`.
    pub saturated: u64,
    of_saturated: f64,
}

impl Stall {
    /// `None` if too much of it comes from latencies that were too long to count.
    pub fn known_cycles(&self) -> Option<f64> {
        (self.of_saturated <= SATURATION_TOLERATED * self.cycles).then_some(self.cycles)
    }

    /// The 95% margin of `cycles`. `None` for a recording, of which no squares are kept.
    pub fn margin(&self) -> Option<f64> {
        (self.variance > 0.0).then(|| CONFIDENCE * self.variance.sqrt() + self.of_saturated)
    }

    pub fn has_few_samples(&self) -> bool {
        (self.records as f64) < ENOUGH_FOR_A_MEAN
    }
}

impl Loads {
    #[inline]
    pub fn add(&mut self, bin: &Bin, weight: f64) {
        let weighted = |sum: u64| weight * sum as f64;
        self.all.add(bin.records, weight);
        self.timed.add(bin.timed, weight);
        self.cycles += weighted(bin.cycles);
        self.squared_cycles += weighted(bin.squared_cycles);
        self.split += weighted(bin.split);
        self.issue += weighted(bin.issue);
        self.translation += weighted(bin.translation);
        self.stall += Stall {
            records: bin.slow,
            cycles: weighted(bin.stall),
            variance: weight * weighted(bin.squared_stall),
            in_walks: weighted(bin.in_walks),
            saturated: bin.saturated,
            of_saturated: weighted(bin.saturated_stall),
        };
    }

    pub fn scale(&mut self, factor: f64) {
        self.all.scale(factor);
        self.timed.scale(factor);
        let Self { cycles, squared_cycles, split, issue, translation, stall, .. } = self;
        let of_stall = [&mut stall.cycles, &mut stall.in_walks, &mut stall.of_saturated];
        for sum in [cycles, squared_cycles, split, issue, translation].into_iter().chain(of_stall) {
            *sum *= factor;
        }
        stall.variance *= factor * factor;
    }

    /// The mean time from dispatch to completion.
    pub fn mean_latency(&self) -> Option<f64> {
        share(self.cycles, self.timed.operations)
    }

    /// The mean time from dispatch to issue, in which a load waits for its address.
    pub fn mean_issue_latency(&self) -> Option<f64> {
        share(self.issue, self.split)
    }

    pub fn mean_translation_latency(&self) -> Option<f64> {
        share(self.translation, self.split)
    }

    /// `None` for the loads of a recording, of which no squares are kept.
    pub fn latency_margin(&self) -> Option<f64> {
        if self.squared_cycles == 0.0 && self.cycles > 0.0 {
            return None;
        }
        let variance =
            share(self.squared_cycles, self.timed.operations)? - self.mean_latency()?.powi(2);
        let spare_records = self.timed.effective_records(0.0) - 1.0;
        let of_mean = share(variance.max(0.0), spare_records).filter(|_| self.timed.records > 1)?;
        Some(CONFIDENCE * of_mean.sqrt())
    }

    pub fn too_few_for_a_mean(&self) -> bool {
        self.timed.effective_records(0.0).round() < ENOUGH_FOR_A_MEAN
    }
}
