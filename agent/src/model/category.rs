//! Tells SPE records and ordinary samples apart by kind of operation and by event.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Timed, Timing};
use crate::{
    base::EventIndex,
    spe::{Events, Kind},
};

/// The events that perf makes out of SPE records. One record can be several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpeEvent {
    pub name: &'static str,
    /// `None` matches any load or store.
    pub(super) bit: Option<Events>,
}

impl SpeEvent {
    pub const TLB_MISS: Self = Self::new("tlb-miss", Events::TLB_MISS);
    pub const BRANCH_MISS: Self = Self::new("branch-miss", Events::MISPREDICTED);
    pub const ALL: [Self; 9] = [
        Self::new("l1d-miss", Events::L1_MISS),
        Self::new("l1d-access", Events::L1_ACCESS),
        Self::new("llc-miss", Events::LLC_MISS),
        Self::new("llc-access", Events::LLC_ACCESS),
        Self::TLB_MISS,
        Self::new("tlb-access", Events::TLB_ACCESS),
        Self::BRANCH_MISS,
        Self::new("remote-access", Events::REMOTE),
        Self { name: "memory", bit: None },
    ];

    const fn new(name: &'static str, bit: Events) -> Self {
        Self { name, bit: Some(bit) }
    }
}

/// Packs a kind, the bits behind [`SpeEvent`], a [`Timing`], and for an ordinary sample
/// its event. A record then costs one addition, however many counts it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Category(u32);

impl Category {
    /// Bits 2 to 10 of [`Events`], which come first.
    const EVENTS: u32 = 0b111_1011_1100;
    const FIRST_EVENT: u32 = 2;
    const TIMING_SHIFT: u32 = 9;
    const KIND_SHIFT: u32 = 13;
    const SAMPLED_SHIFT: u32 = 17;
    /// The number of categories that SPE records can have.
    pub const OF_SPE: usize = 1 << Self::SAMPLED_SHIFT;

    #[inline]
    pub fn new(kind: Kind, events: Events, timing: Timing) -> Self {
        let events = (events.bits() as u32 & Self::EVENTS) >> Self::FIRST_EVENT;
        let timing = u32::from(timing.bits()) << Self::TIMING_SHIFT;
        Self((kind.index() as u32) << Self::KIND_SHIFT | timing | events)
    }

    #[must_use]
    pub fn sampled_by(self, event: EventIndex) -> Self {
        Self(self.0 | (u32::from(event.0) + 1) << Self::SAMPLED_SHIFT)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn kind(self) -> Kind {
        Kind::from_index((self.index() % Self::OF_SPE) >> Self::KIND_SHIFT)
    }

    #[inline]
    pub fn timing(self) -> Timing {
        Timing::from_bits_truncate((self.0 >> Self::TIMING_SHIFT) as u8)
    }

    /// The event of an ordinary sample. `None` for an SPE record.
    pub fn event(self) -> Option<EventIndex> {
        (self.0 >> Self::SAMPLED_SHIFT).checked_sub(1).map(|index| EventIndex(index as u16))
    }

    pub fn is(self, event: SpeEvent) -> bool {
        // Some cores leave memory bits on other operations, and no load or store is a branch.
        let may_be = self.kind().touches_memory() != (event == SpeEvent::BRANCH_MISS);
        may_be && event.bit.is_none_or(|bit| self.has(bit))
    }

    pub fn tlb(self) -> Tlb {
        match self.kind().touches_memory() {
            true if self.has(Events::TLB_MISS) => Tlb::Miss,
            true if self.has(Events::TLB_ACCESS) => Tlb::Hit,
            _ => Tlb::None,
        }
    }

    fn has(self, bit: Events) -> bool {
        u64::from(self.0) & bit.bits() >> Self::FIRST_EVENT != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tlb {
    Hit,
    Miss,
    None,
}

impl Tlb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Miss => "miss",
            Self::None => "none",
        }
    }
}

/// Some records or samples of one category.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CategoryCount {
    pub count: u64,
    /// The sums of their total, issue and translation latencies.
    pub cycles: u64,
    pub issue: u64,
    pub translation: u64,
    /// How many events the samples stand for.
    pub period: u64,
}

impl From<Timed> for CategoryCount {
    #[inline]
    fn from(Timed { total, issue, translation, .. }: Timed) -> Self {
        let (issue, translation) = (issue.into(), translation.into());
        Self { count: 1, cycles: total, issue, translation, period: 0 }
    }
}

/// Saturates, because a file can claim any weight and any period.
impl AddAssign for CategoryCount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.cycles = self.cycles.saturating_add(other.cycles);
        self.issue += other.issue;
        self.translation += other.translation;
        self.period = self.period.saturating_add(other.period);
    }
}
