//! Breaks loads down to the line and the data, the same way for a live run and for a recording.

mod breakdown;
mod datum;
mod key;

pub use breakdown::Breakdown;
pub use datum::{BPF_MAP_PREFIX, Datum, Located, Region};
pub use key::Key;
