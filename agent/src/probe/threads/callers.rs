//! The maps in which the probes split their totals by caller.

use agent_common::threads::{NewRow, RowKey, Shape, ThreadTotals};
use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use bytemuck::{bytes_of, cast_slice_mut, pod_collect_to_vec, pod_read_unaligned};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::probe::object::Unlinked;

/// A call site takes a row for each target, process and CPU that it is seen with.
const ROWS_FOR_A_CPU: usize = 2048;
const FEWEST_ROWS: usize = 8192;
const MOST_ROWS: usize = 65_536;
/// The size of the header of each record in a BPF ring buffer.
const RING_HEADER_BYTES: usize = 8;

pub struct CallerRows {
    rows: MapHandle,
    new_rows: RingBuf<MapData>,
}

impl CallerRows {
    pub(super) fn create(object: &mut Unlinked, shape: Shape, cpus: usize) -> Result<Self> {
        let room = (ROWS_FOR_A_CPU * cpus).clamp(FEWEST_ROWS, MOST_ROWS);
        let rows = object.create_with("ROWS", |map| {
            map.set_max_entries(room as u32);
            map.set_value_size(ThreadTotals::size(shape) as u32);
        })?;
        let ring_bytes = (room * (RING_HEADER_BYTES + size_of::<NewRow>())).next_power_of_two();
        Ok(Self {
            rows: MapHandle::from_map_id(rows.info()?.id())?,
            new_rows: object.create("NEW_ROWS", ring_bytes as u32)?.try_into()?,
        })
    }

    /// How many rows fit.
    pub fn room(&self) -> u32 {
        self.rows.max_entries()
    }

    /// The rows that have been added since the last call.
    pub fn take_new(&mut self) -> Vec<NewRow> {
        std::iter::from_fn(|| self.new_rows.next().map(|bytes| pod_read_unaligned(&bytes)))
            .collect()
    }

    pub fn keys(&self) -> Vec<RowKey> {
        self.rows.keys().map(|key| pod_read_unaligned(&key)).collect()
    }

    /// Returns whether there is such a row.
    pub fn read(&self, key: &RowKey, into: &mut Vec<u64>) -> Result<bool> {
        into.resize(self.rows.value_size() as usize / size_of::<u64>(), 0);
        let found = self.rows.lookup_into(bytes_of(key), cast_slice_mut(into), MapFlags::ANY);
        found.context("cannot read the callers' totals")
    }

    /// Deletes a row, and gives its last value. No probe may still be using it.
    pub fn remove(&self, key: &RowKey) -> Option<Vec<u64>> {
        Some(pod_collect_to_vec(&self.rows.lookup_and_delete(bytes_of(key)).ok()??))
    }
}
