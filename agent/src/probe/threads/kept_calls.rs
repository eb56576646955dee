//! The maps through which the probes hand over single calls.

use std::{
    mem::offset_of,
    os::fd::AsFd,
    sync::atomic::{
        AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use agent_common::threads::{KeptCall, Shortlist, Shortlists, SlowDetail, ThreadSettings};
use anyhow::Result;
use bytemuck::{pod_collect_to_vec, pod_read_unaligned};

use crate::{
    base::{CpuSet, Slot},
    probe::shared_words::SharedWords,
    sys::bpf::{RingBuffer, Unlinked},
};

/// Room for about 5,000 slow calls between two readings.
const RING_BYTES: u32 = 8 << 20;

pub struct KeptCalls {
    lists: SharedWords,
    ring: RingBuffer,
}

/// A call as the probes have written it.
pub struct RawCall {
    pub call: KeptCall,
    pub slow: Option<Box<SlowDetail>>,
    pub lanes: Vec<u64>,
}

impl KeptCalls {
    pub(super) fn create(
        object: &mut Unlinked,
        ThreadSettings { slots, stacks, .. }: ThreadSettings,
        possible: &CpuSet,
        unreported: &CpuSet,
    ) -> Result<Self> {
        object.create("WAITS", stacks)?;
        let cpus = object.array::<u32>("UNREPORTED", possible.end())?;
        unreported.iter().try_for_each(|cpu| cpus.set(cpu.0, 1))?;
        let lists = object.create("SHORTLISTS", slots)?;
        let lists = SharedWords::of(lists.as_fd(), slots as usize * size_of::<Shortlists>())?;
        let kept = Self { lists, ring: object.ring("KEPT", Some(RING_BYTES))? };
        // Until a target's first interval, its calls take the path that most do. So do calibration's.
        for (slot, bank) in (0..slots).map(Slot).flat_map(|slot| [(slot, 0), (slot, 1)]) {
            kept.reset(slot, bank, [u64::MAX; 2]);
        }
        Ok(kept)
    }

    /// Starts an interval in which calls count if they exceed `floor`, and returns its epoch.
    pub fn begin(&self, slot: Slot, floor: u64, own_cost: u64) -> u64 {
        let epoch = self.word(slot, offset_of!(Shortlists, epoch));
        let next = epoch.load(Relaxed) + 1;
        let floor = if floor == 0 { 0 } else { floor.saturating_add(own_cost) };
        self.reset(slot, next as usize % 2, [floor, 0]);
        self.word(slot, offset_of!(Shortlists, own_cost)).store(own_cost, Relaxed);
        epoch.store(next, SeqCst);
        next
    }

    /// How many slow calls were not handed over, since this was last asked.
    pub fn take_dropped(&self, slot: Slot) -> u64 {
        self.word(slot, offset_of!(Shortlists, dropped)).swap(0, Relaxed)
    }

    /// Takes at most one ring's worth, so that busy probes cannot keep the caller here.
    pub fn drain(&mut self) -> Vec<RawCall> {
        let read = |bytes: &[u8]| {
            let (call, rest) = bytes.split_at(size_of::<KeptCall>());
            let call: KeptCall = pod_read_unaligned(call);
            let (slow, lanes) =
                rest.split_at(if call.lot == 0 { size_of::<SlowDetail>() } else { 0 });
            let slow = (call.lot == 0).then(|| pod_read_unaligned::<SlowDetail>(slow).into());
            RawCall { call, slow, lanes: pod_collect_to_vec(lanes) }
        };
        self.ring.drain_with(read).take(RING_BYTES as usize / size_of::<KeptCall>()).collect()
    }

    fn reset(&self, slot: Slot, bank: usize, floors: [u64; 2]) {
        for (list, floor) in (2 * bank..).zip(floors) {
            let start = offset_of!(Shortlists, banks) + list * size_of::<Shortlist>();
            let words = self
                .lists
                .at(slot.index() * size_of::<Shortlists>() + start, size_of::<Shortlist>());
            for word in words {
                word.store(floor, Relaxed);
            }
            self.word(slot, start + offset_of!(Shortlist, lowest)).store(0, Relaxed);
        }
    }

    fn word(&self, slot: Slot, offset: usize) -> &AtomicU64 {
        &self.lists.at(slot.index() * size_of::<Shortlists>() + offset, size_of::<u64>())[0]
    }
}
