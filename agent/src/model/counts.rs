//! The measures of a recording: of one row, or of all.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Bin, Category, CategoryCount, MemoryStats, Profile, SpeEvent};
use crate::{base::EventIndex, spe::Kind};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// The number of SPE records.
    pub records: u64,
    /// The ordinary samples of each event.
    pub sampled: Profile<EventIndex, CategoryCount>,
    /// Records and samples together, each with a weight of 1.
    pub memory: MemoryStats,
    branches: u64,
    events: [u64; SpeEvent::ALL.len()],
}

impl Counts {
    pub fn add(&mut self, category: Category, amount: CategoryCount) {
        let (kind, records) = (category.kind(), amount.count);
        match category.event() {
            Some(event) => self.sampled.add(event, amount),
            None => self.records += records,
        }
        let only_if = |condition| if condition { records } else { 0 };
        self.branches += only_if(kind == Kind::BRANCH);
        for (count, event) in self.events.iter_mut().zip(SpeEvent::ALL) {
            *count += only_if(category.is(event));
        }
        let bin = Bin::of(category.timing(), category.is(SpeEvent::TLB_MISS), amount);
        self.memory.add_records(kind, &bin, 1.0);
        if category.is(SpeEvent::TLB_MISS) {
            self.memory.tlb_misses.add(records, 1.0);
        } else if category.is(SpeEvent::BRANCH_MISS) {
            self.memory.branch_misses.add(records, 1.0);
        }
    }

    pub fn samples(&self) -> u64 {
        self.sampled.values().map(|amount| amount.count).sum()
    }

    /// The kinds of operation, under the names that all formats give them.
    pub fn kinds(&self) -> [(&'static str, u64); 3] {
        [
            ("loads", self.memory.load_records()),
            ("stores", self.memory.stores.records),
            ("branches", self.branches),
        ]
    }

    /// The plain counts that CSV and JSON have for each row, in order.
    pub fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [("records", self.records), ("samples", self.samples())].into_iter().chain(self.kinds())
    }

    pub fn events(&self) -> impl Iterator<Item = (SpeEvent, u64)> + Clone {
        SpeEvent::ALL.into_iter().zip(self.events)
    }

    pub fn of_event(&self, wanted: SpeEvent) -> u64 {
        self.events().find(|&(event, _)| event.bit == wanted.bit).map_or(0, |(_, count)| count)
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.sampled += other.sampled;
        self.memory += other.memory;
        self.branches += other.branches;
        self.events.iter_mut().zip(other.events).for_each(|(sum, more)| *sum += more);
    }
}
