//! Counts records by PC.

use hashbrown::HashMap;

use crate::base::Address;

/// The hash tables do not stay in the cache, so each is updated for this many records at once.
const BATCH: usize = 2048;

#[derive(Default)]
pub struct PcCounts {
    table: HashMap<Address, u64>,
    batch: Vec<Address>,
}

impl PcCounts {
    #[inline]
    pub fn count(&mut self, pc: Address) {
        self.batch.push(pc);
        if self.batch.len() >= BATCH {
            self.settle();
        }
    }

    /// Leaves `other` empty.
    pub fn take_in(&mut self, other: &mut Self) {
        for (pc, records) in other.table.drain() {
            *self.table.entry(pc).or_default() += records;
        }
        if self.batch.len() + other.batch.len() >= BATCH {
            self.settle();
        }
        self.batch.append(&mut other.batch);
    }

    pub fn settle(&mut self) {
        for pc in self.batch.drain(..) {
            *self.table.entry(pc).or_default() += 1;
        }
    }

    /// A PC can appear more than once unless [`Self::settle`] has been called.
    pub fn iter(&self) -> impl Iterator<Item = (Address, u64)> {
        let settled = self.table.iter().map(|(&pc, &records)| (pc, records));
        settled.chain(self.batch.iter().map(|&pc| (pc, 1)))
    }
}
