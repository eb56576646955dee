//! The maps that hold threads' calls in flight.

#![expect(unsafe_code, reason = "the probes' records are copied from shared memory")]

use std::{
    ops::Deref,
    os::fd::AsFd,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed},
    },
};

use agent_common::threads::{
    FrameIndex, RecordOwner, Shape, StackId, ThreadFrame, ThreadRecord, ThreadSettings,
    ThreadTables, frames_of,
};
use anyhow::Result;

use crate::{
    base::Slot,
    probe::shared_words::SharedWords,
    sys::bpf::{Map, Unlinked},
};

const WORD: usize = size_of::<u64>();

pub struct Stacks {
    /// The threads' records. All are searched in each interval, so they are mapped.
    threads: SharedWords,
    thread_bytes: usize,
    count: u32,
    /// The calls' frames. Not mapped, since few of these megabytes are ever read.
    frames: Map,
    holders: Map,
}

impl Stacks {
    pub fn create(
        object: &mut Unlinked,
        ThreadSettings { slots, stacks, .. }: ThreadSettings,
        shape: Shape,
    ) -> Result<Self> {
        object.create_sized("INNERMOST", stacks, slots as usize * size_of::<FrameIndex>())?;
        let holders = object.create_sized("HOLDERS", stacks, size_of::<StackId>())?;
        let frames =
            object.create_sized("CALLS", FrameIndex::count(stacks), ThreadFrame::size(shape))?;
        let thread_bytes = ThreadRecord::size(shape);
        let threads = object.create_sized("THREADS", stacks, thread_bytes)?;
        Ok(Self {
            threads: SharedWords::of(threads.as_fd(), stacks as usize * thread_bytes)?,
            thread_bytes,
            count: stacks,
            frames,
            holders,
        })
    }

    fn words_of(&self, id: StackId) -> &[AtomicU64] {
        self.threads.at(id.0 as usize * self.thread_bytes, self.thread_bytes)
    }

    /// The records that are in use, with their owners.
    pub fn taken(&self) -> impl Iterator<Item = (StackId, u64)> {
        let owner = |id| (id, self.words_of(id)[0].load(Relaxed));
        (0..self.count).map(StackId).map(owner).filter(|&(_, owner)| owner != ThreadRecord::VACANT)
    }

    /// The tasks that have calls in flight.
    pub fn running(&self) -> Vec<RecordOwner> {
        let tasks = self.taken().filter(|&(_, owner)| owner != ThreadRecord::PARKED);
        tasks.map(|(_, address)| RecordOwner { address, process: 0 }).collect()
    }

    /// Marks a target's open calls as lost, by giving their frames a `faults` that no thread has.
    pub fn spoil(&self, slot: Slot) -> Result<()> {
        let frames = self.taken().flat_map(|(stack, _)| frames_of(self, stack, slot.0));
        let frames: Vec<_> = frames.map(|frame| usize::from(frame.0)).collect();
        let Some(last) = frames.iter().max() else { return Ok(()) };
        // A probe may be writing the frame's other words.
        let bytes = self.frames.bytes_per_key();
        let words = SharedWords::of(self.frames.as_fd(), (last + 1) * bytes)?;
        for frame in frames {
            words.at(frame * bytes + ThreadFrame::FAULTS_AT, WORD)[0].fetch_or(1 << 62, Relaxed);
        }
        Ok(())
    }

    /// The goroutines and coroutines that have calls in flight, and that no thread runs.
    pub fn parked(&self) -> Result<Vec<RecordOwner>> {
        let mut holders = self.holders.keys::<RecordOwner>()?;
        holders.retain(|holder| holder.process != 0);
        Ok(holders)
    }
}

impl ThreadTables for Stacks {
    fn thread(&self, id: StackId) -> impl Deref<Target = ThreadRecord> {
        let words = self.words_of(id).iter().map(|word| word.load(Acquire));
        // SAFETY: these are the map's values.
        Box::new(unsafe { ThreadRecord::from_words(words) })
    }

    fn frame(&self, index: FrameIndex) -> impl Deref<Target = ThreadFrame> {
        // A lookup in an array always succeeds, and a frame of zeros would belong to no call.
        let mut words = Vec::new();
        _ = self.frames.read_words(&u32::from(index.0), &mut words);
        // SAFETY: as above.
        Box::new(unsafe { ThreadFrame::from_words(words.into_iter()) })
    }
}
