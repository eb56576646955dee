//! Breaks loads down to the line and the data, the same way for a live run and for a recording.

mod breakdown;
mod key;

pub use breakdown::Breakdown;
pub use key::Key;
