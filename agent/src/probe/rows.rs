//! The totals of the accounting by CPU: a map for each target, whose one value has a row for each CPU.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType};

use super::maps::create_map;
use crate::{event::CpuSet, target::Slot};

/// No two CPUs may share a cache line, or the pair of lines that some cores fetch together.
const GAP_BYTES: usize = 128;
const WORD: usize = size_of::<u64>();

pub struct Rows {
    maps: Vec<MapHandle>,
    possible: CpuSet,
    used_bytes: usize,
}

impl Rows {
    pub fn create(slots: u32, possible: &CpuSet, used_bytes: usize) -> Result<Self> {
        let mut rows = Self { maps: Vec::new(), possible: possible.clone(), used_bytes };
        let bytes = rows.count() * rows.row_bytes();
        rows.maps = (0..slots)
            .map(|_| create_map(MapType::Array, "TOTALS", bytes, 1))
            .collect::<Result<_>>()?;
        Ok(rows)
    }

    pub fn count(&self) -> u32 {
        self.possible.end()
    }

    pub fn row_bytes(&self) -> u32 {
        (self.used_bytes + GAP_BYTES) as u32
    }

    pub fn map(&self, slot: Slot) -> BorrowedFd<'_> {
        self.maps[slot.index()].as_fd()
    }

    /// Each possible CPU's row, without the gaps.
    pub fn read(&self, slot: Slot, into: &mut Vec<u64>) -> Result<()> {
        let (row, used) = (self.row_bytes() as usize / WORD, self.used_bytes / WORD);
        into.resize(self.count() as usize * row, 0);
        let found = self.maps[slot.index()].lookup_into(
            &[0; 4],
            bytemuck::cast_slice_mut(into),
            MapFlags::ANY,
        );
        found.context("cannot read the probes' totals")?;
        for (position, cpu) in self.possible.iter().enumerate() {
            let start = cpu.0 as usize * row;
            into.copy_within(start..start + used, position * used);
        }
        into.truncate(self.possible.len() * used);
        Ok(())
    }

    pub fn clear(&self, slot: Slot) -> Result<()> {
        let zeros = vec![0; (self.count() * self.row_bytes()) as usize];
        self.maps[slot.index()]
            .update(&[0; 4], &zeros, MapFlags::ANY)
            .context("cannot clear the probes' totals")
    }
}
