//! `perf_event_open`: counters for the probes to read, and the rings that SPE writes.

#![expect(unsafe_code, reason = "system calls and memory shared with the kernel")]

mod breakpoint;
mod clock;
mod counters;
mod data_ring;
mod descriptor;
mod group;
mod mappings;
mod packing;
mod ring;
mod spe;
pub mod tracefs;

pub use breakpoint::Breakpoint;
pub use clock::pair_clocks;
pub use counters::Counters;
pub use group::is_supported;
pub use mappings::MappingRings;
pub use packing::Sharing;
pub use ring::page_size;
pub use spe::{RingHealth, SpeCpus, SpeOptions, SpeRings};
