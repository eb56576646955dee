//! The sideband that a file needs if it begins in the middle of a run. Makes no system calls.
//!
//! It is kept as a `World`, the state at a time called the horizon, plus all records since. Old
//! records are folded into that state, so memory does not grow with the length of the run.

mod world;

use std::{collections::VecDeque, mem};

use perf_event_open_sys::bindings as abi;
use world::World;

use super::encode::{PerfRecord, RecordView};
use crate::base::Time;

#[derive(Default)]
pub struct History {
    world: World,
    horizon: Time,
    /// The records since the horizon, in order of time.
    recent: VecDeque<PerfRecord>,
    recent_bytes: usize,
    /// The newest records. Another CPU's ring may still hold an older one.
    unsorted: Vec<PerfRecord>,
    latest_of_last_round: Time,
}

impl History {
    /// Adds a synthesized record of the initial state, which precedes all that `add` gets.
    pub fn found(&mut self, record: PerfRecord) {
        self.world.apply(record);
    }

    pub fn add(&mut self, record: RecordView<'_>) {
        self.unsorted.push(record.to_record());
    }

    /// Call after draining all rings. Folds all but `room` bytes of sorted records into the world.
    pub fn end_round(&mut self, room: usize) {
        self.unsorted.sort_by_key(|record| record.view().time());
        let latest = self.unsorted.last().map_or(self.latest_of_last_round, |it| it.view().time());
        let complete_until = mem::replace(&mut self.latest_of_last_round, latest);
        let ripe = self.unsorted.partition_point(|record| record.view().time() <= complete_until);
        for record in self.unsorted.drain(..ripe) {
            self.recent_bytes += record.bytes().len();
            self.recent.push_back(record);
        }
        self.settle(room);
    }

    fn settle(&mut self, room: usize) {
        while self.recent_bytes > room
            && let Some(record) = self.recent.pop_front()
        {
            self.recent_bytes -= record.bytes().len();
            self.horizon = self.horizon.max(record.view().time());
            self.world.apply(record);
        }
    }

    /// The time before which context switches and mappings are not known.
    pub fn horizon(&self) -> Time {
        self.horizon
    }

    /// Passes the world and all later records to `take`. The world's records are dated at the
    /// horizon if the file `has_past` records, and otherwise at time 0.
    pub fn retell(&mut self, has_past: bool, mut take: impl FnMut(RecordView<'_>)) {
        let since = if has_past { self.horizon } else { Time::default() };
        self.world.describe(since).for_each(|record| take(record.view()));
        self.recent.iter().chain(&self.unsorted).for_each(|record| take(record.view()));
        self.settle(0);
        self.unsorted.retain(|record| !is_notice(record.view()));
    }
}

/// Whether the record can report a loss, which would be counted twice if two files had it.
pub fn is_notice(record: RecordView<'_>) -> bool {
    matches!(record.kind(), abi::PERF_RECORD_LOST | abi::PERF_RECORD_AUX)
}
