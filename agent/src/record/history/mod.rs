//! What a file needs to know that begins in the middle of a run. Pure.
//!
//! That is a world as of some time, the horizon, and all records since. Records settle into the
//! world as they age, so memory does not grow with the length of the run.

mod world;

use std::{collections::VecDeque, mem};

use perf_event_open_sys::bindings as abi;
use world::World;

use super::encode::{Record, View};
use crate::base::Time;

#[derive(Default)]
pub struct History {
    world: World,
    horizon: Time,
    /// In order of time.
    recent: VecDeque<Record>,
    recent_bytes: usize,
    /// Another CPU's ring may still hold a record that is older than these.
    unsorted: Vec<Record>,
    latest_of_last_round: Time,
}

impl History {
    /// For what was there before any record that is added.
    pub fn found(&mut self, record: Record) {
        self.world.apply(record);
    }

    pub fn add(&mut self, record: View<'_>) {
        self.unsorted.push(record.to_record());
    }

    /// All rings have been emptied once more. Keeps `room` bytes of the records that could settle.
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

    /// Nothing is known of who ran before this, or of what was mapped.
    pub fn horizon(&self) -> Time {
        self.horizon
    }

    /// Shows `take` all that is known. A file that `has_past` gets the world as of the horizon, and
    /// any other as of always.
    pub fn retell(&mut self, has_past: bool, mut take: impl FnMut(View<'_>)) {
        let since = if has_past { self.horizon } else { Time::default() };
        self.world.describe(since).for_each(|record| take(record.view()));
        self.recent.iter().chain(&self.unsorted).for_each(|record| take(record.view()));
        self.settle(0);
        self.unsorted.retain(|record| !is_notice(record.view()));
    }
}

/// Whether it tells of a loss, or may. Two files that had it would count the loss twice.
pub fn is_notice(record: View<'_>) -> bool {
    matches!(record.kind(), abi::PERF_RECORD_LOST | abi::PERF_RECORD_AUX)
}
