//! What is kept of a record.

use crate::spe::{Address, Events, Level, Operation, Record, SourceTable, Thread, Ticks};

/// The part of a record that the join needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub(in crate::profile) pc: Address,
    pub(in crate::profile) time: Ticks,
    pub(in crate::profile) kind: Kind,
    // Options would make it a third larger, and the join is bound by memory.
    thread: Thread,
    cycles: u16,
    flags: u8,
}

/// No thread has this id.
const UNKNOWN: Thread = Thread(u32::MAX);
const TIMED: u8 = 1;
const TLB_MISS: u8 = Events::TLB_MISS.bits() as u8;

/// A load's level, or another class of operation. A plain number, because a `match` on an enum
/// would be mispredicted for most samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::profile) struct Kind(u8);

impl Sample {
    /// Gives nothing for a record that cannot be placed in code and in time.
    #[expect(clippy::inline_always, reason = "the decoder then skips the fields not used here")]
    #[inline(always)]
    pub fn of(record: &Record, table: Option<SourceTable>) -> Option<Self> {
        // Kinds come in no order, so all are worked out and one is picked without a branch.
        let is_load = matches!(record.operation, Some(Operation::Load(_)));
        let is_store = matches!(record.operation, Some(Operation::Store(_)));
        let missed = record.events.contains(Events::MISPREDICTED);
        let no_load = [Kind::OTHER, Kind::MISSED_BRANCH, Kind::STORE, Kind::STORE]
            [2 * usize::from(is_store) + usize::from(missed)];
        let load = Level::by_source(record, table).map_or(Kind::UNSOURCED_LOAD, Kind::load);
        let kind = match [no_load, load][usize::from(is_load)] {
            Kind::UNSOURCED_LOAD => Kind::load(Level::of_load(record, table)),
            kind => kind,
        };
        let tlb_miss = record.events.contains(Events::TLB_MISS);
        let sample = Self::new(record.pc?, record.time?, kind, record.total_latency, tlb_miss);
        Some(sample.on(record.thread.unwrap_or(UNKNOWN)))
    }

    #[inline]
    pub(in crate::profile) fn new(
        pc: Address,
        time: Ticks,
        kind: Kind,
        latency: Option<u16>,
        tlb_miss: bool,
    ) -> Self {
        let flags = (u8::from(latency.is_some()) * TIMED) | (u8::from(tlb_miss) * TLB_MISS);
        Self { pc, time, kind, thread: UNKNOWN, cycles: latency.unwrap_or(0), flags }
    }

    #[inline]
    pub(in crate::profile) fn on(self, thread: Thread) -> Self {
        Self { thread, ..self }
    }

    #[inline]
    pub(super) fn may_be_on(&self, thread: Thread) -> bool {
        self.thread == thread || self.thread == UNKNOWN
    }

    #[inline]
    pub(super) fn latency(&self) -> Option<u16> {
        (self.flags & TIMED != 0).then_some(self.cycles)
    }

    #[inline]
    pub(super) fn missed_tlb(&self) -> bool {
        // Some cores leave memory bits on other operations.
        self.flags & TLB_MISS != 0 && self.kind.0 <= Kind::STORE.0
    }

    #[inline]
    pub(in crate::profile) fn is_slow_load(&self) -> bool {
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

impl Kind {
    const LEVELS: u8 = Level::ALL.len() as u8;
    /// No sample keeps this kind.
    const UNSOURCED_LOAD: Self = Self(Self::LEVELS);
    pub const STORE: Self = Self(Self::LEVELS + 1);
    pub const MISSED_BRANCH: Self = Self(Self::LEVELS + 2);
    pub const OTHER: Self = Self(Self::LEVELS + 3);
    pub const COUNT: usize = Self::OTHER.index() + 1;

    #[inline]
    pub const fn load(level: Level) -> Self {
        Self(level as u8)
    }

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}
