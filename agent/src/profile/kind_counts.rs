//! Counts samples of equal weight, in whole numbers and without a branch.

use super::PackedSample;
use crate::spe::Kind;

#[derive(Clone, Default)]
pub struct KindCounts {
    kinds: [Bin; Kind::COUNT],
    pub tlb_misses: u64,
    pub branch_misses: u64,
}

/// The samples of one kind.
#[derive(Clone, Copy, Default)]
pub struct Bin {
    pub records: u64,
    /// The records that have a latency.
    pub timed: u64,
    pub cycles: u64,
    pub squared_cycles: u64,
}

impl KindCounts {
    #[inline]
    pub fn count(&mut self, sample: &PackedSample) {
        let bin = &mut self.kinds[sample.kind.index()];
        let cycles = u64::from(sample.latency().unwrap_or(0));
        bin.records += 1;
        bin.timed += u64::from(sample.latency().is_some());
        bin.cycles += cycles;
        bin.squared_cycles += cycles * cycles;
        self.tlb_misses += u64::from(sample.missed_tlb());
        self.branch_misses += u64::from(sample.was_mispredicted());
    }

    pub(super) fn of(&self, kind: Kind) -> &Bin {
        &self.kinds[kind.index()]
    }

    pub fn records(&self) -> u64 {
        self.kinds.iter().map(|bin| bin.records).sum()
    }
}
