//! `perf_event_open`: counters for the probes to read, and the rings that SPE writes.

#![expect(unsafe_code, reason = "system calls and memory shared with the kernel")]

mod breakpoint;
mod capture;
mod clock;
mod counters;
mod data_ring;
mod descriptor;
mod group;
mod lane;
mod limits;
mod mappings;
mod packing;
mod presence;
mod ring;
mod sideband;
mod spe;
mod timer;
pub mod trial;
mod wakeups;
mod wishes;

pub use breakpoint::{Breakpoint, Heirs, UprobeEvent};
pub use capture::Capture;
pub use clock::{now, pair_clocks};
pub use counters::Counters;
pub use data_ring::TimeConversion;
pub use group::is_supported;
pub use limits::{Privileges, RingNeeds};
pub use mappings::MappingRings;
pub use packing::Sharing;
pub use presence::{CpuNews, Witness, Witnesses};
pub use ring::Drained;
pub use sideband::{SidebandRings, Stamped, Subjects};
pub use spe::{MAX_PERIOD, SpeCpus, SpeOptions, SpeRings, USUAL_BUDGET, midr, usable_period};
pub use timer::Timer;
pub use wishes::{Described, Scope, Wishes};
