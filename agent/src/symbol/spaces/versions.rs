//! A value that changes with time. Pure.

use std::ops::Range;

use crate::base::Time;

pub const ALWAYS: Range<Time> = Time(0)..Time::MAX;

/// Each holds from its time until the next one's.
pub struct Versions<T>(Vec<(Time, T)>);

impl<T> Default for Versions<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Versions<T> {
    pub fn set(&mut self, time: Time, value: T) {
        match self.0.last() {
            Some(&(last, _)) if last > time => self.0.insert(self.until(time), (time, value)),
            _ => self.0.push((time, value)),
        }
    }

    /// Also gives the times for which the answer is the same.
    pub fn at(&self, time: Time) -> (Option<T>, Range<Time>) {
        let (before, after) = self.0.split_at(self.until(time));
        let start = before.last().map_or(ALWAYS.start, |version| version.0);
        let end = after.first().map_or(ALWAYS.end, |version| version.0);
        (before.last().map(|version| version.1), start..end)
    }

    pub fn last(&self) -> Option<(Time, T)> {
        self.0.last().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Removes the values that were replaced by `time`, whether or not the result is used.
    pub fn forget_before(&mut self, time: Time) -> impl Iterator<Item = T> {
        self.0.drain(..self.until(time).saturating_sub(1)).map(|(_, value)| value)
    }

    fn until(&self, time: Time) -> usize {
        self.0.partition_point(|version| version.0 <= time)
    }
}

pub fn overlap<T: Ord + Copy>(a: &Range<T>, b: &Range<T>) -> Range<T> {
    a.start.max(b.start)..a.end.min(b.end)
}
