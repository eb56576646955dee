//! Sampled operations by kind and memory level, with the uncertainty that sampling leaves.

use std::{mem, ops::AddAssign};

use serde::{Deserialize, Serialize};

use super::{Bin, CONFIDENCE, Loads, Stall, Tally, share};
use crate::{base::Level, spe::Kind};

/// An outcome that was never sampled can still be this many samples' worth, at 95%.
pub(super) const UNSEEN: f64 = 3.0;

pub type ByLevel<T> = [T; Level::ALL.len()];

/// A part of a stall.
pub struct StallCause {
    /// Its name for programs, and its title for people.
    pub name: &'static str,
    pub title: &'static str,
    pub cycles: f64,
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
            self.levels[level as usize].add(bin, weight);
        } else if kind == Kind::STORE {
            self.stores.add(bin.records, weight);
        }
        self.all.add(bin.records, weight);
    }

    /// Adds loads of one level, or other samples that were counted as [`Loads`].
    pub fn add_alike(&mut self, kind: Kind, counted: &Loads) {
        match kind.level() {
            Some(level) => self.levels[level as usize] += *counted,
            None if kind == Kind::STORE => self.stores += counted.all,
            None => {}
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

    /// The stall of all loads, whatever their level.
    pub fn stall(&self) -> Stall {
        let mut sum = Stall::default();
        self.levels.iter().for_each(|loads| sum += loads.stall);
        sum
    }

    /// Whether the stall can be told: some load has a latency, or there are no loads.
    pub fn is_timed(&self) -> bool {
        self.levels.iter().any(|loads| loads.timed.records > 0) || self.load_records() == 0
    }

    /// This part's share of the stall of `whole`.
    pub fn share_of_stall(&self, whole: &Self) -> Option<f64> {
        share(self.stall().cycles, whole.stall().cycles).filter(|_| self.is_timed())
    }

    /// The parts of the stall. They leave out the loads whose level is unknown.
    pub fn stall_causes(&self) -> [StallCause; 3] {
        let after_walks = |Stall { cycles, in_walks, .. }| cycles - in_walks;
        let cause = |name, title, cycles| StallCause { name, title, cycles };
        [
            cause("slow-l1", "slow L1 loads", after_walks(self.at(Level::L1).stall)),
            cause("misses", "misses", after_walks(self.loads(Level::missed_l1).stall)),
            cause("tlb-walks", "TLB walks", self.stall().in_walks),
        ]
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
            let timed = super::Timed::of_weight(true, Some(latency.into()));
            let bin = Bin::of(timed.timing, false, timed.into()).squared();
            (0..records).for_each(|_| stats.add_records(Kind::load(level), &bin, 1.0));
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
