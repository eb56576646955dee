//! Loads, attaches and calibrates the probes, and reads their maps.
//!
//! Calls are accounted by CPU or by thread. The former is cheaper, and suits a program that nothing
//! can preempt. The latter suits any target. Everything is held by descriptors and nothing is
//! pinned, so the kernel detaches the probes however the agent ends.

mod affinity;
mod attached;
mod bench;
mod calibrate;
mod descendants;
mod idle;
mod interrupts;
mod kprobe_link;
mod leases;
mod listener;
mod map_ranges;
mod maps;
mod moves;
mod pair;
mod peek;
mod probe_set;
mod rows;
mod shared_probe;
mod shared_words;
mod subject;
mod switch;
mod threads;
mod tracers;
mod tracing;
pub mod trial;
mod words;

pub use affinity::on_one_of;
pub use attached::{Hook, PointHook, Probes};
pub use bench::Bench;
pub use calibrate::Calibrator;
pub use descendants::Descendants;
pub use interrupts::InterruptProbes;
pub use leases::{Leases, Overwritten};
pub use map_ranges::{BpfMapRange, map_ranges};
pub use maps::{Sizes, WindowLog};
pub use moves::{Moved, Moves, guard};
pub use probe_set::ProbeSet;
pub use subject::CalibrationTarget;
use subject::Programs;
pub use switch::BareSwitch;
pub use threads::{
    DetailMaps, DetailPlan, KeptCalls, PartRows, Point, RawCall, SETS_SPLIT_BELOW, ThreadBackend,
    ThreadPlan, UprobePlan, UprobeScope, points,
};
pub use tracers::OtherProbes;
pub use tracing::Tracing;

/// One of the objects that `cargo xtask bpf` builds.
macro_rules! object {
    ($name:literal) => {{
        #[cfg(target_arch = "aarch64")]
        let bytes =
            crate::sys::bpf::include_bytes_aligned!(concat!("../../bpf/aarch64/", $name, ".o"));
        #[cfg(target_arch = "x86_64")]
        let bytes =
            crate::sys::bpf::include_bytes_aligned!(concat!("../../bpf/x86_64/", $name, ".o"));
        bytes
    }};
}

static PROBES: &[u8] = object!("probes");
static THREADS: &[u8] = object!("threads");
static DETAILS: &[u8] = object!("details");
static SPANS: &[u8] = object!("spans");
static MOVES: &[u8] = object!("moves");
static CALIBRATION: &[u8] = object!("calibration");
