//! One measure of a live run, with its margin and its status.

use std::ops::Range;

use serde::Serialize;

use super::cachelines::CachelineRow;
use crate::{
    event::Unit,
    model::{Bias, CallFacts, Ratio, Scope, Status, TargetStats},
};

pub struct Row {
    pub event: String,
    pub scope: Scope,
    /// `None` if the count is unknown, and then `status` says why.
    pub count: Option<f64>,
    pub unit: Unit,
    pub per_call: Option<f64>,
    /// What is known of a count that is unknown.
    pub bound: Option<Bound>,
    pub raw: Option<u64>,
    pub running_ns: u64,
    /// The share of the time that a counter ran.
    pub running: Option<f64>,
    /// The share of the calls that were measured.
    pub observed: Option<f64>,
    /// Whether the other calls were left unmeasured on purpose, to limit the overhead.
    pub is_thinned: bool,
    /// The margin of `count` as an estimate of what these very calls did.
    pub margin: Option<f64>,
    /// The 95% margin within which another run would find `per_call`, or else `count`.
    pub spread: Option<f64>,
    /// Under `-r`, the standard error over the runs, as a share of the mean.
    pub deviation: Option<f64>,
    pub ratio: Option<Ratio>,
    /// The probes' cost that was subtracted from each call.
    pub removed: Option<Bias>,
    /// The values that a histogram's bucket holds.
    pub bucket: Option<Range<f64>>,
    /// Under `--by`, the key and the name of the part of the target that the row is about.
    pub part: Option<(String, String)>,
    pub detail: Option<RowDetail>,
    pub status: Status,
}

/// More about a row's part than fits in its name.
#[derive(Serialize)]
#[serde(untagged)]
pub enum RowDetail {
    Cacheline(Box<CachelineRow>),
    /// Each of several keys, with its value.
    Keys(indexmap::IndexMap<String, String>),
    Call(Box<CallFacts>),
}

/// The figures as they were found, where they are known to be too low or too high.
#[derive(Clone, Copy)]
pub struct Bound {
    pub count: f64,
    pub per_call: Option<f64>,
    /// The reasons for which `count` lacks some of the target's work.
    pub lack: Status,
    /// The reasons for which `count` and `per_call` include work that is not the target's.
    pub excess: Status,
}

impl Row {
    /// Sets the row's figures from `found` as far as they are right, and keeps the rest as a bound.
    #[must_use]
    pub fn with(self, found: Bound) -> Self {
        let is_right = (found.lack | found.excess).is_empty();
        Self {
            count: is_right.then_some(found.count),
            per_call: found.per_call.filter(|_| found.excess.is_empty()),
            margin: self.margin.filter(|_| is_right),
            spread: self.spread.filter(|_| found.excess.is_empty()),
            ratio: self.ratio.filter(|_| found.excess.is_empty()),
            bound: (!is_right).then_some(found),
            ..self
        }
    }

    /// The row of a sum, as the mean of one of the block's runs.
    #[must_use]
    pub fn per_run(self, block: &TargetStats) -> Self {
        let [count, margin] =
            [self.count, self.margin].map(|sum| sum.map(|sum| block.per_run(sum)));
        Self {
            count,
            margin,
            bound: self.bound.map(|it| Bound { count: block.per_run(it.count), ..it }),
            ..self
        }
    }

    /// The row of only the time in which the probes were attached.
    #[must_use]
    pub fn while_attached(self) -> Self {
        match self.bound {
            Some(bound) => self.with(Bound { lack: bound.lack - Status::DETACHED, ..bound }),
            None => self,
        }
    }

    /// The count, or else its lower bound.
    pub fn at_least(&self) -> Option<f64> {
        self.count.or(self.bound.filter(|bound| bound.excess.is_empty()).map(|bound| bound.count))
    }

    /// The upper bound on the count per call, if that is all that is known.
    pub fn per_call_at_most(&self) -> Option<f64> {
        self.bound.filter(|bound| !bound.excess.is_empty())?.per_call
    }

    pub fn unknown(event: impl Into<String>, scope: Scope, status: Status) -> Self {
        Self {
            event: event.into(),
            scope,
            count: None,
            unit: Unit::Count,
            per_call: None,
            bound: None,
            raw: None,
            running_ns: 0,
            running: None,
            observed: None,
            is_thinned: false,
            margin: None,
            spread: None,
            deviation: None,
            ratio: None,
            removed: None,
            bucket: None,
            part: None,
            detail: None,
            status,
        }
    }
}

impl Bound {
    pub fn new(count: f64, lack: Status) -> Self {
        Self { count, per_call: None, lack, excess: Status::empty() }
    }
}
