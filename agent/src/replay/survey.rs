//! Finds the times of a recording's first and last sample.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::{
    Recording, WorkerPool, replay,
    walker::{Visitor, Walker},
};
use crate::{base::Time, profile::Sample};

/// The earliest and the latest of the times that were included.
#[derive(Clone, Copy, Debug)]
pub struct TimeRange {
    first: Time,
    last: Time,
}

impl Default for TimeRange {
    fn default() -> Self {
        Self { first: Time::MAX, last: Time(0) }
    }
}

impl TimeRange {
    #[inline]
    pub fn include(&mut self, time: Option<Time>) {
        self.first = self.first.min(time.unwrap_or(Time::MAX));
        self.last = self.last.max(time.unwrap_or_default());
    }

    pub fn of_all(extents: impl Iterator<Item = Self>) -> Option<RangeInclusive<Time>> {
        let whole = extents
            .reduce(|a, b| Self { first: a.first.min(b.first), last: a.last.max(b.last) })?;
        (whole.first <= whole.last).then_some(whole.first..=whole.last)
    }
}

impl Visitor for TimeRange {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn visit(&mut self, sample: &Sample<'_>) {
        self.include(sample.time);
    }
}

/// `None` if no sample has a time.
pub fn survey(recording: Recording<'_>) -> Result<Option<RangeInclusive<Time>>> {
    let pool = WorkerPool::<(Walker, TimeRange)>::new();
    replay(recording, None, |context, batch| {
        Ok(pool.map(batch, |(walker, extent), piece| {
            walker.walk(context.header, piece, extent);
            None
        }))
    })?;
    Ok(TimeRange::of_all(pool.into_workers().map(|(_, extent)| extent)))
}
