//! The maps that hold threads' calls in flight.

#![expect(unsafe_code, reason = "the probes' records are copied from shared memory")]

use std::{
    ops::Deref,
    os::fd::AsFd,
    sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed},
};

use agent_common::threads::{
    FrameIndex, Holder, Records, Shape, StackId, Thread, ThreadFrame, ThreadSettings, frames_of,
};
use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::{
    probe::{object::Unlinked, shared_words::SharedWords},
    target::Slot,
};

const BATCH: u32 = 1024;

pub struct Stacks {
    threads: Array,
    frames: Array,
    holders: MapHandle,
}

struct Array {
    words: SharedWords,
    entries: u32,
    value_bytes: usize,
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
            object.create_with(name, |map| {
                map.set_max_entries(entries);
                map.set_value_size(bytes as u32);
            })
        };
        create("INNERMOST", stacks, slots as usize * size_of::<FrameIndex>())?;
        let holders = create("HOLDERS", stacks, size_of::<StackId>())?;
        let mut mapped = |name, entries, value_bytes| {
            let map = create(name, entries, value_bytes)?;
            let words = SharedWords::of(map.fd().as_fd(), entries as usize * value_bytes)?;
            anyhow::Ok(Array { words, entries, value_bytes })
        };
        Ok(Self {
            frames: mapped("CALLS", FrameIndex::count(stacks), frame_size(shape))?,
            threads: mapped("THREADS", stacks, Thread::size(shape))?,
            holders: MapHandle::from_map_id(holders.info()?.id())?,
        })
    }

    /// The records that are in use, with their owners.
    pub fn taken(&self) -> impl Iterator<Item = (StackId, u64)> {
        let owner = |index| (StackId(index), self.threads.value(index)[0].load(Relaxed));
        (0..self.threads.entries).map(owner).filter(|&(_, owner)| owner != Thread::VACANT)
    }

    /// The tasks that have calls in flight.
    pub fn running(&self) -> Vec<Holder> {
        let tasks = self.taken().filter(|&(_, owner)| owner != Thread::PARKED);
        tasks.map(|(_, address)| Holder { address, process: 0 }).collect()
    }

    /// Gives a target's frames a number of faults that no thread has.
    pub fn spoil(&self, slot: Slot) {
        for frame in self.taken().flat_map(|(stack, _)| frames_of(self, stack, slot.0)) {
            let words = self.frames.value(frame.0.into());
            words[ThreadFrame::FAULTS_AT / size_of::<u64>()].fetch_or(1 << 62, Relaxed);
        }
    }

    /// The goroutines and coroutines that have some, and that no thread runs.
    pub fn parked(&self) -> Result<Vec<Holder>> {
        let entries = self.holders.lookup_batch(BATCH, MapFlags::ANY, MapFlags::ANY)?;
        let holders = entries.map(|(key, _)| bytemuck::pod_read_unaligned::<Holder>(&key));
        Ok(holders.filter(|holder| holder.process != 0).collect())
    }
}

impl Records for Stacks {
    fn thread(&self, id: StackId) -> impl Deref<Target = Thread> {
        // SAFETY: these are the map's values.
        Box::new(unsafe { Thread::from_words(self.threads.copy(id.0)) })
    }

    fn frame(&self, index: FrameIndex) -> impl Deref<Target = ThreadFrame> {
        // SAFETY: as above.
        Box::new(unsafe { ThreadFrame::from_words(self.frames.copy(index.0.into())) })
    }
}

impl Array {
    fn value(&self, index: u32) -> &[AtomicU64] {
        self.words.at(index as usize * self.value_bytes, self.value_bytes)
    }

    fn copy(&self, index: u32) -> impl Iterator<Item = u64> {
        self.value(index).iter().map(|word| word.load(Acquire))
    }
}
