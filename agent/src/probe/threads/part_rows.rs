//! The maps in which the probes split their totals by the keys of `--by`.

use agent_common::threads::{NewRow, RowKey, Shape, ThreadTotals};
use anyhow::{Context, Result};
use nix::errno::Errno;

use crate::sys::bpf::{Map, RingBuffer, Unlinked, padded};

/// A key takes a row for each target and CPU that it is seen with.
const ROWS_FOR_A_CPU: usize = 2048;
const FEWEST_ROWS: usize = 8192;
const MOST_ROWS: usize = 65_536;
/// The size of the header of each record in a BPF ring buffer.
const RING_HEADER_BYTES: usize = 8;

pub struct PartRows {
    rows: Map,
    new_rows: RingBuffer,
}

impl PartRows {
    pub(super) fn create(
        object: &mut Unlinked,
        shape: Shape,
        key_bytes: usize,
        cpus: usize,
    ) -> Result<Self> {
        let room = (ROWS_FOR_A_CPU * cpus).clamp(FEWEST_ROWS, MOST_ROWS);
        let rows =
            object.create_keyed("ROWS", room as u32, [key_bytes, ThreadTotals::size(shape)])?;
        let ring_bytes =
            (room * (RING_HEADER_BYTES + size_of::<u64>() + key_bytes)).next_power_of_two();
        Ok(Self { rows, new_rows: object.ring("NEW_ROWS", Some(ring_bytes as u32))? })
    }

    /// How many rows fit.
    pub fn room(&self) -> u32 {
        self.rows.max_entries()
    }

    /// The rows that have been added since the last call.
    pub fn take_new(&mut self) -> Vec<NewRow> {
        self.new_rows.drain_with(padded).collect()
    }

    pub fn keys(&self) -> Vec<RowKey> {
        self.rows.keys().unwrap_or_default()
    }

    /// Returns whether there is such a row.
    pub fn read(&self, key: &RowKey, into: &mut Vec<u64>) -> Result<bool> {
        match self.rows.read_words(key, into) {
            Err(Errno::ENOENT) => Ok(false),
            result => result.map(|()| true).context("cannot read the totals of --by"),
        }
    }

    /// Deletes a row, and gives its last value. No probe may still be using it.
    pub fn remove(&self, key: &RowKey) -> Option<Vec<u64>> {
        self.rows.take_words(key).ok()
    }
}
