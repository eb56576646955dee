//! The totals of the accounting by CPU: one value of a map, with a row for each target and CPU.

use std::{
    os::fd::AsFd,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;

use super::shared_words::SharedWords;
use crate::{
    base::{CpuSet, Slot},
    sys::bpf::{GlobalsLayout, Map, MapType},
};

/// No two CPUs may share a cache line, or the pair of lines that some cores fetch together.
const GAP_BYTES: usize = 128;

pub struct MapRows {
    map: Map,
    memory: SharedWords,
    pub slots: u32,
    possible: CpuSet,
    used_bytes: usize,
}

impl MapRows {
    pub fn create(slots: u32, possible: &CpuSet, used_bytes: usize) -> Result<Self> {
        let bytes = slots * possible.end() * (used_bytes + GAP_BYTES) as u32;
        let map = Map::create(MapType::Array, c"TOTALS", bytes, 1)?;
        let memory = SharedWords::of(map.as_fd(), bytes as usize)?;
        Ok(Self { map, memory, slots, possible: possible.clone(), used_bytes })
    }

    /// How many rows each target has: one for each CPU number.
    pub fn count(&self) -> u32 {
        self.possible.end()
    }

    pub fn row_bytes(&self) -> u32 {
        (self.used_bytes + GAP_BYTES) as u32
    }

    /// The place of a target's first row, which its probes use as their global variables.
    pub fn starting_at(&self, slot: Slot) -> GlobalsLayout<'_> {
        GlobalsLayout { map: self.map.as_fd(), offset: slot.0 * self.count() * self.row_bytes() }
    }

    /// Each possible CPU's row, without the gaps.
    pub fn read(&self, slot: Slot, into: &mut Vec<u64>) {
        into.clear();
        self.of(slot).for_each(|row| into.extend(row.iter().map(|word| word.load(Relaxed))));
    }

    pub fn clear(&self, slot: Slot) {
        self.of(slot).flatten().for_each(|word| word.store(0, Relaxed));
    }

    fn of(&self, slot: Slot) -> impl Iterator<Item = &[AtomicU64]> {
        self.possible.iter().map(move |cpu| {
            let start = (slot.0 * self.count() + cpu.0) * self.row_bytes();
            self.memory.at(start as usize, self.used_bytes)
        })
    }
}
