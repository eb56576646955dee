//! The parts of an interval in which calls were measured in different ways.

use std::{collections::BTreeMap, time::Duration};

use super::{MuxGroup, TotalsDelta};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stratum {
    /// One call in this many is measured. `None` while the probes are being attached or detached,
    /// when only their cost counts.
    pub every: Option<u32>,
    /// The multiplexing turn. `None` between two turns, and while detached.
    pub turn: Option<MuxGroup>,
}

/// Each stratum's deltas and duration.
#[derive(Default)]
pub struct Strata(pub(super) BTreeMap<Stratum, (TotalsDelta, Duration)>);

impl Strata {
    pub fn add(&mut self, stratum: Stratum, change: &TotalsDelta, duration: Duration) {
        let (sum, time) = self.0.entry(stratum).or_default();
        *sum += change;
        *time += duration;
    }
}
