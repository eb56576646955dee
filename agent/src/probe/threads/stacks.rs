//! The maps that hold threads' calls in flight.

use agent_common::threads::{FrameIndex, Holder, Shape, Thread, ThreadFrame, ThreadSettings};
use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::probe::object::Unlinked;

const BATCH: u32 = 1024;

pub struct Stacks {
    threads: MapHandle,
    holders: MapHandle,
}

impl Stacks {
    pub fn create(
        object: &mut Unlinked,
        ThreadSettings { slots, stacks, .. }: ThreadSettings,
        shape: Shape,
        by_caller: bool,
    ) -> Result<Self> {
        let frame_size = if by_caller { ThreadFrame::size_with_caller } else { ThreadFrame::size };
        let mut create = |name, entries, bytes: usize| {
            let map = object.create_with(name, |map| {
                map.set_max_entries(entries);
                map.set_value_size(bytes as u32);
            })?;
            anyhow::Ok(MapHandle::from_map_id(map.info()?.id())?)
        };
        create("CALLS", FrameIndex::count(stacks), frame_size(shape))?;
        create("INNERMOST", stacks, slots as usize * size_of::<FrameIndex>())?;
        Ok(Self {
            threads: create("THREADS", stacks, Thread::size(shape))?,
            holders: create("HOLDERS", stacks, size_of::<agent_common::threads::StackId>())?,
        })
    }

    /// The tasks that have calls in flight.
    pub fn running(&self) -> Result<Vec<Holder>> {
        let records = self.threads.lookup_batch(BATCH, MapFlags::ANY, MapFlags::ANY)?;
        let owners =
            records.filter_map(|(_, record)| record.first_chunk().copied().map(u64::from_ne_bytes));
        let tasks = owners.filter(|owner| ![Thread::VACANT, Thread::PARKED].contains(owner));
        Ok(tasks.map(|address| Holder { address, process: 0 }).collect())
    }

    /// The goroutines and coroutines that have some, and that no thread runs.
    pub fn parked(&self) -> Result<Vec<Holder>> {
        let entries = self.holders.lookup_batch(BATCH, MapFlags::ANY, MapFlags::ANY)?;
        let holders = entries.map(|(key, _)| bytemuck::pod_read_unaligned::<Holder>(&key));
        Ok(holders.filter(|holder| holder.process != 0).collect())
    }
}
