//! The compact form of a sample, which waits for the join.

use crate::{
    base::{Address, Level, Thread, Ticks},
    spe::{Events, Kind},
};

/// The part of a [`super::Sample`] that the join needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedSample {
    pub pc: Address,
    pub time: Ticks,
    pub kind: Kind,
    // `Option`s would make the struct a third larger, and the join is memory-bound.
    thread: Thread,
    cycles: u16,
    flags: u8,
}

/// No thread has this id.
pub(super) const NO_THREAD: Thread = Thread(u32::MAX);
const TIMED: u8 = 1;
const TLB_MISS: u8 = Events::TLB_MISS.bits() as u8;
const MISPREDICTED: u8 = Events::MISPREDICTED.bits() as u8;

impl PackedSample {
    #[inline]
    pub(super) fn new(
        pc: Address,
        time: Ticks,
        kind: Kind,
        latency: Option<u16>,
        events: Events,
    ) -> Self {
        let flags =
            (u8::from(latency.is_some()) * TIMED) | events.bits() as u8 & (TLB_MISS | MISPREDICTED);
        Self { pc, time, kind, thread: NO_THREAD, cycles: latency.unwrap_or(0), flags }
    }

    #[inline]
    pub(super) fn on(self, thread: Thread) -> Self {
        Self { thread, ..self }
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
        (self.flags & TIMED != 0).then_some(self.cycles)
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
        const SLOW: [bool; Kind::COUNT] = {
            let (mut slow, mut level) = ([false; _], 0);
            while level < Level::ALL.len() {
                slow[level] = Level::ALL[level].missed_l1();
                level += 1;
            }
            slow
        };
        SLOW[self.kind.index()]
    }
}
