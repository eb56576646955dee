//! From perf's event syntax to what `perf_event_open` takes.

use serde::{Deserialize, Serialize};

pub mod generic;
mod pmu;
mod resolve;
mod sampled;
mod spe;
mod syntax;
#[cfg(test)]
mod tests;

pub use generic::EventCode;
pub use pmu::{Pmu, Pmus};
pub use resolve::Resolver;
pub use sampled::{Precision, SampleRate, SampledEvent};
pub use spe::SpePmuEvent;
pub use syntax::Modifiers;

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

/// All that `-e` named, in order.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub events: Vec<Event>,
    pub order: Vec<Selected>,
    /// The event of `--hist`, which on a hybrid CPU is one for each kind of core.
    pub histogram: Vec<EventId>,
}
