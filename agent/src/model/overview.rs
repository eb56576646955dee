//! What the HTML page shows of a recording besides its rows.

use std::{
    collections::BTreeMap,
    num::NonZeroU64,
    ops::{Range, RangeInclusive},
};

use super::{ByLevel, Latencies, RecordingProfile};
use crate::base::Time;

pub struct Overview {
    pub lines: RecordingProfile,
    /// A row for each call stack, if the recording has call chains.
    pub stacks: Option<RecordingProfile>,
    /// `None` if no sample has a time.
    pub timeline: Option<Sliced>,
    pub latencies: Latencies,
}

/// The data of the timeline.
pub struct Sliced {
    /// The loads of each interval that has any, by its start.
    pub loads: BTreeMap<Time, ByLevel<f64>>,
    pub intervals: Intervals,
    pub end: Time,
    /// The periods of `--time`.
    pub periods: Vec<RangeInclusive<Time>>,
}

#[derive(Clone, Copy)]
pub struct Intervals {
    pub start: Time,
    pub nanoseconds: NonZeroU64,
}

impl Intervals {
    #[inline]
    pub fn around(self, time: Time) -> Range<Time> {
        let start = time.0 - time.0.saturating_sub(self.start.0) % self.nanoseconds;
        Time(start)..Time(start.saturating_add(self.nanoseconds.get()))
    }
}
