//! The figure by which the rows of a recording are ranked.

use super::{Category, CategoryCount, Counts, SpeEvent};
use crate::base::{EventIndex, Level};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Records,
    Event(SpeEvent),
    /// By the sum of the periods of this event's samples.
    Sampled(EventIndex),
    /// By the latency lost: the summed latency of the loads that missed L1.
    Latency,
    /// By the time that loads took beyond a hit, once they were issued.
    Stall,
}

impl Rank {
    /// The ranks that are sums of cycles.
    pub const OF_CYCLES: [Self; 2] = [Self::Latency, Self::Stall];

    #[inline]
    pub fn weight(self, category: Category, amount: CategoryCount) -> u64 {
        match self {
            Self::Records if category.event().is_none() => amount.count,
            Self::Event(event) if category.is(event) => amount.count,
            Self::Sampled(event) if category.event() == Some(event) => amount.period,
            Self::Latency if category.kind().level().is_some_and(Level::missed_l1) => amount.cycles,
            Self::Stall => category.timing().stall(amount.count, amount.cycles, amount.issue),
            _ => 0,
        }
    }

    /// How many records or samples the figure rests on.
    pub fn samples(self, counts: &Counts) -> u64 {
        match self {
            Self::Records | Self::Event(_) => self.of(counts),
            Self::Sampled(event) => counts.sampled.get(&event).map_or(0, |amount| amount.count),
            Self::Latency | Self::Stall => counts.memory.load_records(),
        }
    }

    pub fn of(self, counts: &Counts) -> u64 {
        match self {
            Self::Records => counts.records,
            Self::Event(event) => counts.of_event(event),
            Self::Sampled(event) => counts.sampled.get(&event).map_or(0, |amount| amount.period),
            Self::Latency => counts.memory.lost_cycles() as u64,
            Self::Stall => counts.memory.stall().cycles as u64,
        }
    }
}
