//! Encodes the `perf.data` format. Makes no system calls.

mod bytes;
mod container;
pub mod features;
mod record;
pub mod records;

pub use container::{Extent, Preamble, feature_table};
pub use record::{Mapping, Record, View};
