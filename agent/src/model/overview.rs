//! What the HTML page shows of a recording besides its rows.

use std::{
    num::NonZeroU64,
    ops::{Range, RangeInclusive},
};

use super::{Latencies, RecordingProfile};
use crate::base::Time;

pub struct Overview {
    pub lines: RecordingProfile,
    /// A row for each call stack, if the recording has call chains.
    pub stacks: Option<RecordingProfile>,
    /// `None` if no sample has a time.
    pub timeline: Option<Sliced>,
    pub latencies: Latencies,
}

/// The data of the timeline: a table with a row for each interval.
pub struct Sliced {
    pub table: RecordingProfile,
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
