//! From perf's event syntax to what `perf_event_open` takes.

use serde::{Deserialize, Serialize};

mod cpu_model;
mod formula;
pub mod generic;
mod metrics;
#[cfg(test)]
mod metrics_tests;
mod pmu;
mod ranking;
mod ratios;
mod resolve;
mod sampled;
mod spe;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod vendor;

pub use cpu_model::{midr, models};
pub use formula::Formula;
#[cfg(test)]
pub use formula::Operator;
pub use generic::EventCode;
pub use pmu::{Pmu, Pmus};
pub use ranking::RankingFlags;
pub use ratios::RATIOS;
pub use resolve::Resolver;
pub use sampled::{Precision, SampleRate, SampledEvent};
pub use spe::SpePmuEvent;
pub use syntax::Modifiers;
pub use table::{CpuTable, TOPDOWN};

use crate::base::CpuSet;

/// The `config` words of `perf_event_attr`.
pub type Config = [u64; 5];

/// One counter on each of some CPUs, and one row of output.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// As the user typed it, or `pmu/name/` where one name stands for several PMUs.
    pub label: String,
    /// The `type` of `perf_event_attr`.
    pub kind: u32,
    pub config: Config,
    pub modifiers: Modifiers,
    pub cpus: CpuSet,
    pub unit: Unit,
    /// The generic or raw event that this one counts, if known. Ratios find their events by this.
    pub meaning: Option<EventCode>,
    /// Events with the same number are scheduled together.
    pub group: Option<usize>,
}

impl Event {
    /// Whether both count the same, whatever their labels and however they get a counter.
    pub fn is_like(&self, other: &Self) -> bool {
        let scheduling = Modifiers::PINNED | Modifiers::EXCLUSIVE | Modifiers::WEAK;
        (self.kind, self.config, self.modifiers - scheduling, &self.cpus, &self.unit)
            == (other.kind, other.config, other.modifiers - scheduling, &other.cpus, &other.unit)
    }

    /// Whether it is one of Arm's `sample_*` events, which move only while SPE is on.
    pub fn counts_spe(&self) -> bool {
        let on_core_pmu = self.kind > generic::CACHE;
        cfg!(target_arch = "aarch64") && on_core_pmu && (0x4000..=0x4003).contains(&self.config[0])
    }

    /// Whether it has the code of Intel's `slots`, without which no top-down metric opens.
    pub fn is_slots(&self) -> bool {
        self.kind > generic::CACHE && self.config[0] == 0x400
    }

    /// Whether it is `duration_time`, which runs on while a thread is off its CPU.
    pub fn is_wall_time(&self) -> bool {
        let EventCode { kind, config } = EventCode::CPU_CLOCK;
        (self.kind, self.config[0]) == (kind, config) && matches!(self.unit, Unit::Scaled { .. })
    }

    /// Whether interrupts can be counted apart: not for wall time, nor if the kernel is excluded.
    /// `cpu-clock` and `task-clock` count them whatever the modifiers.
    pub fn can_count_interrupts(&self) -> bool {
        let is_clock = self.unit == Unit::Clock;
        !self.is_wall_time() && (is_clock || !self.modifiers.excludes(Modifiers::KERNEL))
    }

    pub fn counts_user_instructions(&self) -> bool {
        self.meaning == Some(EventCode::INSTRUCTIONS) && !self.modifiers.excludes(Modifiers::USER)
    }

    /// Software events and tracepoints never wait for a hardware counter.
    pub fn can_be_multiplexed(&self) -> bool {
        ![generic::SOFTWARE, generic::TRACEPOINT].contains(&self.kind)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Unit {
    #[default]
    Count,
    /// CPU time in nanoseconds, which perf prints as `msec`.
    Clock,
    /// Counts times `scale` are in `name`.
    Scaled { name: String, scale: f64 },
}

impl Unit {
    pub fn name(&self) -> &str {
        match self {
            Self::Count => "",
            Self::Clock => "ns",
            Self::Scaled { name, .. } => name,
        }
    }

    pub fn scale(&self) -> f64 {
        if let Self::Scaled { scale, .. } = self { *scale } else { 1.0 }
    }
}

/// An index into [`Selection::events`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventId(pub usize);

/// One thing that `-e` named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selected {
    Calls,
    LostCalls,
    CallsInFlight,
    Event(EventId),
}

/// A metric of `-M`, on one kind of core.
#[derive(Clone, Debug)]
pub struct Metric {
    pub name: String,
    /// The name, or `pmu/name/` on a hybrid CPU.
    pub label: String,
    pub unit: String,
    pub is_topdown: bool,
    pub formula: Result<Formula<Operand>, MetricObstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operand {
    Calls,
    Event {
        id: EventId,
        /// Whether all code causes this event, so that a count of zero means that the PMU lacks it.
        is_never_zero: bool,
    },
}

/// Why a metric is unknown for a whole run.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum MetricObstacle {
    UnknownCpu(String),
    NotSupported(String),
    #[display(
        "its events do not fit on the free counters together; stop other profilers, or pin fewer events"
    )]
    Ungrouped,
}

/// Which calls `--slowest` and `--above` keep.
#[derive(Clone, Debug)]
pub struct CallRanking {
    /// The event that they are ranked by, which on a hybrid CPU is one for each kind of core.
    pub by: Vec<EventId>,
    pub wall: EventId,
    pub slowest: Option<usize>,
    pub above: Option<f64>,
}

/// All that `-e` named, in order, and what else a run reports of each target.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub events: Vec<Event>,
    pub order: Vec<Selected>,
    /// The event of `--hist`, which on a hybrid CPU is one for each kind of core.
    pub histogram: Vec<EventId>,
    pub metrics: Vec<Metric>,
    pub ranking: Option<CallRanking>,
    /// The keys of `--by` that the probes read.
    pub keys: Vec<String>,
}

impl Selection {
    /// Counts only at these privilege levels, where an event names none of its own.
    pub fn restrict(&mut self, levels: Modifiers) {
        let is_open = |event: &&mut Event| {
            !event.modifiers.intersects(Modifiers::LEVELS) && !event.is_wall_time()
        };
        self.events.iter_mut().filter(is_open).for_each(|event| event.modifiers |= levels);
    }

    /// A sentence for each reason for which some metrics are unknown.
    pub fn unknown_metrics(&self) -> Vec<String> {
        let mut reasons = indexmap::IndexMap::<_, Vec<_>>::new();
        for Metric { label, formula, .. } in &self.metrics {
            if let Err(obstacle) = formula {
                reasons.entry(obstacle.to_string()).or_default().push(&**label);
            }
        }
        reasons
            .into_iter()
            .map(|(reason, labels)| format!("no value for {}: {reason}", labels.join(", ")))
            .collect()
    }
}
