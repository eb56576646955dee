//! The compact form of a sample, which waits for the join.

use crate::{
    base::{Address, Thread, Ticks},
    model::{Bin, Timed, Timing},
    spe::{Events, Kind},
};

/// The part of a [`super::Sample`] that the join needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Padding and `Option`s would make the struct half as large again, and the join is memory-bound.
#[repr(C, packed(4))]
pub struct PackedSample {
    pub pc: Address,
    time: Ticks,
    thread: Thread,
    /// The total, issue and translation latencies.
    cycles: [u16; 3],
    pub kind: Kind,
    /// A [`Timing`], and above it two bits of [`Events`].
    flags: u8,
}

/// No thread has this id.
pub(super) const NO_THREAD: Thread = Thread(u32::MAX);
const TLB_MISS: u8 = Events::TLB_MISS.bits() as u8;
const MISPREDICTED: u8 = Events::MISPREDICTED.bits() as u8;

impl PackedSample {
    #[inline]
    pub(super) fn new(pc: Address, time: Ticks, kind: Kind, timed: Timed, events: Events) -> Self {
        let flags = timed.timing.bits() | events.bits() as u8 & (TLB_MISS | MISPREDICTED);
        let cycles = [timed.total.try_into().unwrap_or(u16::MAX), timed.issue, timed.translation];
        Self { pc, time, kind, thread: NO_THREAD, cycles, flags }
    }

    #[inline]
    pub(super) fn on(self, thread: Thread) -> Self {
        Self { thread, ..self }
    }

    #[inline]
    pub fn time(&self) -> Ticks {
        self.time
    }

    pub fn thread(&self) -> Option<Thread> {
        Some(self.thread).filter(|&thread| thread != NO_THREAD)
    }

    #[inline]
    pub(super) fn may_be_on(&self, thread: Thread) -> bool {
        self.thread == thread || self.thread == NO_THREAD
    }

    #[inline]
    pub fn latency(&self) -> Option<u16> {
        self.timed().timing.contains(Timing::TIMED).then_some(self.cycles[0])
    }

    #[inline]
    pub fn timed(&self) -> Timed {
        let [total, issue, translation] = self.cycles;
        let timing = Timing::from_bits_truncate(self.flags);
        Timed { timing, total: total.into(), issue, translation }
    }

    /// This one record, in the form in which records are added up.
    #[inline]
    pub(super) fn bin(&self) -> Bin {
        let timed = self.timed();
        Bin::of(timed.timing, self.flags & TLB_MISS != 0, timed.into()).squared()
    }

    #[inline]
    pub(super) fn missed_tlb(&self) -> bool {
        // Some cores leave memory bits on other operations.
        self.flags & TLB_MISS != 0 && self.kind.touches_memory()
    }

    #[inline]
    pub(super) fn was_mispredicted(&self) -> bool {
        self.flags & MISPREDICTED != 0 && !self.kind.touches_memory()
    }

    #[inline]
    pub(super) fn is_slow_load(&self) -> bool {
        self.timed().timing.contains(Timing::SLOW)
    }
}
