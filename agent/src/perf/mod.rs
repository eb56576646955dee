//! `perf_event_open`: counters for the probes to read, and the rings that SPE writes.

#![expect(unsafe_code, reason = "system calls and memory shared with the kernel")]

mod capture;
mod clock;
mod counters;
#[cfg(test)]
mod counters_tests;
mod cpu_rings;
mod cpu_spe;
mod data_ring;
#[cfg(test)]
mod fake_pmu;
mod group;
mod limits;
mod mappings;
mod missing_spe;
mod overflow;
mod overflow_ring;
#[cfg(test)]
mod overflow_tests;
mod packing;
mod perf_event;
mod presence;
mod probe_event;
mod record_config;
mod ring;
mod sampled_counter;
mod sideband;
mod spe;
mod timer;
mod totals;
pub mod trial;
mod wakeups;

pub use capture::Capture;
pub use clock::{now, pair_clocks};
pub use counters::CpuCounters;
pub use data_ring::TimeConversion;
pub use group::is_supported;
pub use limits::{Privileges, RingNeeds};
pub use mappings::MappingRings;
pub use missing_spe::{MissingSpe, is_virtual_machine};
pub use overflow::{OverflowOptions, OverflowSource};
pub use overflow_ring::OverflowRing;
pub use packing::{CounterSharing, fit_together};
pub use presence::{CpuNews, Witnesses};
pub use probe_event::{Heirs, ProbeEvent, UprobeEvent, UprobePlace};
pub use record_config::{Described, RecordConfig, RecordScope};
pub use ring::Drained;
pub use sampled_counter::{SampleFields, SampledCounter, SampledStack, sample_in, stack_copy};
pub use sideband::{SidebandRings, Stamped, Subjects};
pub use spe::{MAX_PERIOD, SpeCpus, SpeOptions, SpeRings, USUAL_BUDGET, usable_period};
pub use timer::Timer;
pub use totals::{TotalCounters, TotalScope};
