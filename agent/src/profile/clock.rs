//! Converts the probes' clock to SPE's.
//!
//! NTP keeps changing the rate of `CLOCK_MONOTONIC` against the timer, so no one formula holds for
//! long. The agent reads both clocks often, and times between two readings are interpolated.

use std::{collections::VecDeque, mem};

use crate::base::{Monotonic, Ticks};

/// Enough to reach back to the start of any window that is still to be joined.
const PAIRS_KEPT: usize = 1024;

/// Both clocks at one instant.
#[derive(Clone, Copy, Debug)]
pub struct ClockPair {
    pub time: Monotonic,
    pub ticks: Ticks,
}

pub struct ClockMap {
    pairs: VecDeque<ClockPair>,
    worst_bend: f64,
}

impl ClockMap {
    pub fn new(first: ClockPair) -> Self {
        Self { pairs: [first].into(), worst_bend: 0.0 }
    }

    pub fn push(&mut self, pair: ClockPair) {
        let mut newest = self.pairs.iter().rev();
        let (middle, before) = (*newest.next().expect("there is always a pair"), newest.next());
        if pair.time <= middle.time || pair.ticks <= middle.ticks {
            return;
        }
        if let Some(&before) = before {
            let missed_by = interpolate(before, pair, middle.time).0.abs_diff(middle.ticks.0);
            let tick =
                (pair.time.0 - before.time.0) as f64 / (pair.ticks.0 - before.ticks.0) as f64;
            self.worst_bend = self.worst_bend.max(missed_by as f64 * tick);
        }
        if self.pairs.len() == PAIRS_KEPT {
            self.pairs.pop_front();
        }
        self.pairs.push_back(pair);
    }

    /// A time outside the pairs is taken as the nearest pair's.
    pub fn ticks(&self, time: Monotonic) -> Ticks {
        match self.pairs.partition_point(|pair| pair.time <= time) {
            0 => self.pairs[0].ticks,
            next if next == self.pairs.len() => self.pairs[next - 1].ticks,
            next => interpolate(self.pairs[next - 1], self.pairs[next], time),
        }
    }

    /// An estimate of the worst error since the last call, in nanoseconds: how far any pair lay
    /// from the line through its neighbours.
    pub fn take_error(&mut self) -> f64 {
        mem::take(&mut self.worst_bend)
    }
}

fn interpolate(from: ClockPair, to: ClockPair, time: Monotonic) -> Ticks {
    let progress = (time.0 - from.time.0) as f64 / (to.time.0 - from.time.0) as f64;
    Ticks(from.ticks.0 + (progress * (to.ticks.0 - from.ticks.0) as f64).round() as u64)
}
