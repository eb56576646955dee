//! Sampled operations by kind and memory level, with the uncertainty that sampling leaves.

use std::{mem, ops::AddAssign};

use serde::{Deserialize, Serialize};

use super::{CONFIDENCE, ENOUGH_FOR_A_MEAN, share};
use crate::{base::Level, spe::Kind};

/// An outcome that was never sampled can still be this many samples' worth, at 95%.
const UNSEEN: f64 = 3.0;

pub type ByLevel<T> = [T; Level::ALL.len()];

/// Some records, each of which stands for a number of operations: its weight.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign, Serialize, Deserialize,
)]
pub struct Tally {
    pub records: u64,
    pub operations: f64,
    squared_weights: f64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, records: u64, weight: f64) {
        let operations = records as f64 * weight;
        *self += Self { records, operations, squared_weights: operations * weight };
    }

    fn scale(&mut self, factor: f64) {
        self.operations *= factor;
        self.squared_weights *= factor * factor;
    }

    /// How many equally weighted records would be as informative, allowing for one of weight
    /// `unseen` that might have been drawn and was not.
    pub(super) fn effective_records(&self, unseen: f64) -> f64 {
        share(self.operations.powi(2), self.squared_weights + unseen * unseen).unwrap_or(0.0)
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign, Serialize, Deserialize,
)]
pub struct Loads {
    pub all: Tally,
    /// The loads that have a latency.
    pub timed: Tally,
    /// The weighted sum of the latencies of `timed`.
    pub cycles: f64,
    squared_cycles: f64,
}

impl Loads {
    pub fn count(&mut self, latency: Option<u16>, weight: f64) {
        self.all.add(1, weight);
        if let Some(cycles) = latency.map(f64::from) {
            self.timed.add(1, weight);
            self.cycles += weight * cycles;
            self.squared_cycles += weight * cycles * cycles;
        }
    }

    pub fn scale(&mut self, factor: f64) {
        self.all.scale(factor);
        self.timed.scale(factor);
        self.cycles *= factor;
        self.squared_cycles *= factor;
    }

    pub fn mean_latency(&self) -> Option<f64> {
        share(self.cycles, self.timed.operations)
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

/// Some records of one kind and of equal weight.
#[derive(Clone, Copy, Default)]
pub struct Bin {
    pub records: u64,
    /// The records that have a latency.
    pub timed: u64,
    pub cycles: u64,
    pub squared_cycles: u64,
}

/// The memory total of a live run or a recording, or of any part of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryStats {
    levels: ByLevel<Loads>,
    pub stores: Tally,
    pub tlb_misses: Tally,
    pub branch_misses: Tally,
    /// Loads, stores and branches together.
    pub all: Tally,
    /// The weight that one more record would have had.
    pub grain: f64,
}

impl MemoryStats {
    #[inline]
    pub fn add_records(&mut self, kind: Kind, bin: &Bin, weight: f64) {
        if let Some(level) = kind.level() {
            let loads = &mut self.levels[level as usize];
            loads.all.add(bin.records, weight);
            loads.timed.add(bin.timed, weight);
            loads.cycles += weight * bin.cycles as f64;
            loads.squared_cycles += weight * bin.squared_cycles as f64;
        } else if kind == Kind::STORE {
            self.stores.add(bin.records, weight);
        }
        self.all.add(bin.records, weight);
    }

    /// Adds loads of one level, or stores that were counted as [`Loads`].
    pub fn add_alike(&mut self, kind: Kind, counted: &Loads) {
        match kind.level() {
            Some(level) => self.levels[level as usize] += *counted,
            None => self.stores += counted.all,
        }
        self.all += counted.all;
    }

    pub fn scale(&mut self, factor: f64) {
        self.levels.iter_mut().for_each(|loads| loads.scale(factor));
        self.others().into_iter().for_each(|tally| tally.scale(factor));
    }

    /// Moves the records of `other` here. Most levels have none, and are passed over.
    pub fn take_in(&mut self, other: &mut Self) {
        for (loads, more) in self.levels.iter_mut().zip(&mut other.levels) {
            if more.all.records > 0 {
                *loads += mem::take(more);
            }
        }
        for (tally, more) in self.others().into_iter().zip(other.others()) {
            *tally += mem::take(more);
        }
    }

    /// Makes the estimates whole numbers, so that intervals add up.
    pub fn round(&mut self) {
        let round = |tally: &mut Tally| tally.operations = tally.operations.round();
        self.levels.iter_mut().for_each(|loads| round(&mut loads.all));
        self.others().into_iter().for_each(round);
    }

    fn others(&mut self) -> [&mut Tally; 4] {
        [&mut self.stores, &mut self.tlb_misses, &mut self.branch_misses, &mut self.all]
    }

    pub fn at(&self, level: Level) -> &Loads {
        &self.levels[level as usize]
    }

    /// The number of sampled loads at `level`.
    #[inline]
    pub fn records_at(&self, level: Level) -> u64 {
        self.at(level).all.records
    }

    #[inline]
    pub fn load_records(&self) -> u64 {
        self.levels.iter().map(|loads| loads.all.records).sum()
    }

    /// The number of loads at `level` that the samples stand for.
    pub fn operations_at(&self, level: Level) -> f64 {
        self.at(level).all.operations
    }

    pub fn load_operations(&self) -> f64 {
        self.loads(|_| true).all.operations
    }

    pub fn by_level(&self) -> ByLevel<f64> {
        Level::ALL.map(|level| self.operations_at(level))
    }

    /// The levels that have loads.
    pub fn levels(&self) -> impl Iterator<Item = Level> + Clone {
        Level::ALL.into_iter().filter(|&level| self.operations_at(level) > 0.0)
    }

    /// The mean latency of all loads, in cycles.
    pub fn mean_latency(&self) -> Option<f64> {
        self.loads(|_| true).mean_latency()
    }

    /// What is counted besides loads: each one's name for programs, its title, and its tally.
    pub fn besides_loads(&self) -> [(&'static str, &'static str, Tally); 3] {
        [
            ("spe-stores", "stores", self.stores),
            ("spe-tlb-misses", "TLB misses", self.tlb_misses),
            ("spe-branch-misses", "branch misses", self.branch_misses),
        ]
    }

    /// The loads of the levels that are `wanted`, together.
    #[inline]
    pub fn loads(&self, wanted: impl Fn(Level) -> bool) -> Loads {
        let mut sum = Loads::default();
        Level::ALL
            .into_iter()
            .filter(|&level| wanted(level))
            .for_each(|level| sum += *self.at(level));
        sum
    }

    /// The latency lost: the summed latency of the loads that missed L1.
    pub fn lost_cycles(&self) -> f64 {
        self.loads(Level::missed_l1).cycles
    }

    /// `None` if some loads may have missed L1, and no load that missed has a latency.
    pub fn known_lost_cycles(&self) -> Option<f64> {
        let missed = self.loads(Level::missed_l1);
        let is_known =
            missed.timed.records > 0 || self.load_records() == self.records_at(Level::L1);
        is_known.then_some(missed.cycles)
    }

    /// This part's share of the latency that `whole` has lost.
    pub fn share_of_lost(&self, whole: &Self) -> Option<f64> {
        share(self.known_lost_cycles()?, whole.known_lost_cycles()?)
    }

    /// The share of loads that missed L1, among those whose level is known.
    pub fn missed_l1(&self) -> Option<f64> {
        let missed = self.loads(Level::missed_l1).all.operations;
        share(missed, missed + self.operations_at(Level::L1))
    }

    /// The 95% margin of one of the tallies in `self`.
    pub fn margin(&self, tally: &Tally) -> f64 {
        (CONFIDENCE * tally.squared_weights.sqrt()).hypot(UNSEEN * self.grain)
    }
}

#[cfg(test)]
impl MemoryStats {
    /// Takes each level's records and their latency.
    pub fn of_loads(levels: &[(Level, u64, u16)]) -> Self {
        let mut stats = Self { grain: 1.0, ..Self::default() };
        for &(level, records, latency) in levels {
            (0..records).for_each(|_| stats.levels[level as usize].count(Some(latency), 1.0));
            stats.all.add(records, 1.0);
        }
        stats
    }
}

impl AddAssign for MemoryStats {
    fn add_assign(&mut self, mut other: Self) {
        self.levels.iter_mut().zip(other.levels).for_each(|(loads, more)| *loads += more);
        self.others().into_iter().zip(other.others()).for_each(|(tally, more)| *tally += *more);
        self.grain = self.grain.max(other.grain);
    }
}
