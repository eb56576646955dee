//! Encodes the `perf.data` format. Makes no system calls.

mod bytes;
mod container;
pub mod features;
mod record;
pub mod records;

pub use container::{FinalSizes, Preamble, feature_table};
pub use record::{Mmap2, PerfRecord, RecordView};
