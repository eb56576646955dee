//! Writes a recording: `perf.data`, in file or pipe mode.
//!
//! The kernel's records come from `perf::Capture`, and `host` adds what the kernel does not tell.
//! They go to `output` as they come. `history` keeps the sideband for files that begin later.

mod encode;
mod events;
mod history;
mod host;
mod output;
mod plan;
mod recorder;
mod run;
mod signals;
mod snapshot;
mod survey;
#[cfg(test)]
mod tests;

pub use events::EventRequest;
pub use plan::{RecordPlan, Rotation, Snapshots, Trigger, ring_size};
pub use run::run;
