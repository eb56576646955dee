//! Counts samples of equal weight, in whole numbers and without a branch.

use super::PackedSample;
use crate::{
    model::{Bin, MemoryStats},
    spe::Kind,
};

#[derive(Clone, Default)]
pub struct KindCounts {
    kinds: [Bin; Kind::COUNT],
    tlb_misses: u64,
    branch_misses: u64,
}

impl KindCounts {
    #[inline]
    pub fn count(&mut self, sample: &PackedSample) {
        self.kinds[sample.kind.index()] += sample.bin();
        self.tlb_misses += u64::from(sample.missed_tlb());
        self.branch_misses += u64::from(sample.was_mispredicted());
    }

    pub fn records(&self) -> u64 {
        self.kinds.iter().map(|bin| bin.records).sum()
    }

    pub fn add_to(&self, stats: &mut MemoryStats, weight: f64) {
        for (index, bin) in self.kinds.iter().enumerate().filter(|(_, bin)| bin.records > 0) {
            stats.add_records(Kind::from_index(index), bin, weight);
        }
        stats.branch_misses.add(self.branch_misses, weight);
        stats.tlb_misses.add(self.tlb_misses, weight);
    }
}
