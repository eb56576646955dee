//! Readings of the three clocks that samples and probes use.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A reading of Arm's generic timer, which timestamps SPE records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

/// Nanoseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Monotonic(pub u64);

/// Nanoseconds of the recording's clock.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(pub u64);

impl Time {
    pub const MAX: Self = Self(u64::MAX);
    pub const PER_SECOND: u64 = 1_000_000_000;

    pub fn seconds(self) -> f64 {
        self.0 as f64 / Self::PER_SECOND as f64
    }
}

/// Prints seconds, to the nanosecond.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:09}", self.0 / Self::PER_SECOND, self.0 % Self::PER_SECOND)
    }
}
