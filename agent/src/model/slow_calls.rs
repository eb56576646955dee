//! The dearest calls of a target, and a random sample of all to compare them with.

use std::ops::AddAssign;

use agent_common::threads::DRAWN_CALLS;
use serde::{Deserialize, Serialize};

use super::{Count, Profile, Waits};
use crate::{base::Cpu, event::EventId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SlowCalls {
    /// The dearest first, and at most `most`.
    pub dearest: Vec<(CallCost, CallFacts)>,
    pub most: usize,
    /// Each with its lot. Those with the highest lots are kept, so that samples merge into one.
    pub drawn: Vec<(u64, CallCost)>,
    /// How many calls may belong among `dearest`, and came too fast to be kept.
    pub dropped: u64,
}

/// What one call has spent, without the probes' cost.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallCost {
    /// The count of the event by which calls are ranked.
    pub ranked: f64,
    pub counts: Profile<EventId, Count>,
    pub waits: Waits,
}

/// The names of these fields are those of the `detail` of CSV and JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallFacts {
    pub began: jiff::Timestamp,
    /// The CPU on which it began.
    pub cpu: Cpu,
    /// These four are `None` in an interrupt.
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Option<String>,
    pub cgroup: Option<String>,
    pub arguments: Vec<String>,
    pub retval: Option<String>,
    /// The values of the keys of `--by`.
    pub keys: Vec<String>,
    /// The functions that it returned through, the innermost first.
    pub stack: Vec<String>,
    pub longest_block: Option<LongestBlock>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LongestBlock {
    /// When it began, from the start of the call, and how long it lasted.
    pub after_ns: u64,
    pub ns: u64,
    pub stack: Vec<String>,
}

impl SlowCalls {
    /// The limit where no number of calls is given.
    pub const MOST: usize = 10_000;

    /// Puts the calls in order, and drops those beyond the limits.
    pub fn trim(&mut self) {
        self.dearest.sort_by(|a, b| b.0.ranked.total_cmp(&a.0.ranked));
        if self.most == Self::MOST {
            self.dropped += self.dearest.len().saturating_sub(self.most) as u64;
        }
        self.dearest.truncate(self.most);
        self.drawn.sort_by_key(|(lot, _)| std::cmp::Reverse(*lot));
        self.drawn.truncate(DRAWN_CALLS);
    }

    /// The middle one of the calls that were drawn.
    pub fn median(&self) -> Option<&CallCost> {
        let mut costs: Vec<_> = self.drawn.iter().map(|(_, cost)| cost).collect();
        costs.sort_by(|a, b| a.ranked.total_cmp(&b.ranked));
        costs.get(costs.len().checked_sub(1)? / 2).copied()
    }

    pub fn costs_mut(&mut self) -> impl Iterator<Item = &mut CallCost> {
        self.dearest.iter_mut().map(|it| &mut it.0).chain(self.drawn.iter_mut().map(|it| &mut it.1))
    }
}

impl AddAssign for SlowCalls {
    fn add_assign(&mut self, other: Self) {
        self.dearest.extend(other.dearest);
        self.drawn.extend(other.drawn);
        (self.most, self.dropped) = (self.most.max(other.most), self.dropped + other.dropped);
        self.trim();
    }
}
