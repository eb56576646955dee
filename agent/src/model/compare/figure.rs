//! The figures of a run that can be compared with another's.

use indexmap::IndexMap;

use crate::model::{Scope, rows::METRIC_PREFIX};

/// What a figure is of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FigureKey {
    pub target: String,
    /// Such as `CPU 3` or `S0`, or empty for all CPUs.
    pub cpus: String,
    /// The key of `--by` and its value, or both empty for a whole target.
    pub by: String,
    pub key: String,
    pub event: String,
    pub scope: Scope,
}

#[derive(Clone, Debug, Default)]
pub struct RunFigure {
    /// For one call, unless it is a number of calls, a percentile, a metric or a share.
    pub value: Option<f64>,
    /// The 95% margin from batches, and the noise of the calibration.
    pub margin: Option<f64>,
    pub noise: f64,
    /// The calls or samples that it rests on.
    pub calls: Option<f64>,
    pub unit: String,
    pub status: String,
}

#[derive(Clone, Debug, Default)]
pub struct RunFigures {
    pub name: String,
    /// The CPU's model, if the run says.
    pub model: Option<String>,
    pub figures: IndexMap<FigureKey, RunFigure>,
}

impl FigureKey {
    pub const CALLS: &str = "calls";
    pub const SHARE_PREFIX: &str = "share-";

    /// Whether rows of this event and key say anything about another run's.
    pub fn is_comparable(event: &str, by: &str) -> bool {
        let is_of_one_run = ["hist-", "max-"].iter().any(|it| event.starts_with(it))
            || event.ends_with(":interrupts")
            || ["lost-calls", "calls-in-flight"].contains(&event);
        !is_of_one_run && !["call", "cacheline"].contains(&by)
    }

    /// Whether the event's figure is its `count`, and not its `per_call`.
    pub fn is_in_count(event: &str) -> bool {
        let is_percentile = ["p50-", "p90-", "p99-"].iter().any(|it| event.starts_with(it));
        let is_latency =
            event.starts_with("latency-") && event != "latency-lost" || event.ends_with("-latency");
        event == Self::CALLS || event.starts_with(METRIC_PREFIX) || is_percentile || is_latency
    }

    /// Whether it is a counter of `-e` for a whole target.
    pub fn is_counter(&self) -> bool {
        let is_derived =
            ["mem-", "spe-", "sampled-", "time-", "stall-", "latency-", Self::SHARE_PREFIX]
                .iter()
                .any(|it| self.event.starts_with(it));
        let is_derived =
            is_derived && !["mem-loads", "mem-stores"].iter().any(|it| self.event.starts_with(it));
        self.by.is_empty()
            && self.scope == Scope::Total
            && !is_derived
            && !Self::is_in_count(&self.event)
    }

    /// `None` if a rise is neither good nor bad, or if only the user knows which.
    pub fn is_more_worse(&self) -> Option<bool> {
        let Some(metric) = self.event.strip_prefix(METRIC_PREFIX) else {
            return (self.event != Self::CALLS && !self.event.starts_with(Self::SHARE_PREFIX))
                .then_some(true);
        };
        let ends_in =
            |endings: &[&str]| endings.iter().any(|it| metric.trim_end_matches('/').ends_with(it));
        let is_bad = ends_in(&[
            "_mpki",
            "_miss_rate",
            "_bound",
            "_stalled",
            "_idle",
            "_contention",
            "bad_speculation",
        ]);
        (is_bad || ends_in(&["ipc", "retiring"])).then_some(is_bad)
    }
}

impl RunFigures {
    /// The figures of one target, under the name `both`.
    #[must_use]
    pub fn of_target(&self, target: &str, both: &str) -> Self {
        let own = self.figures.iter().filter(|(key, _)| key.target == target);
        let figures = own.map(|(key, figure)| {
            (FigureKey { target: both.to_owned(), ..key.clone() }, figure.clone())
        });
        Self { name: target.to_owned(), model: self.model.clone(), figures: figures.collect() }
    }
}
