//! Breaks loads down to the line and the data, the same way for a live run and for a recording.

mod breakdown;
mod contention;
mod line_set;
mod ranking;

pub use breakdown::{Breakdown, BreakdownKey, FunctionSamples, SampledInstruction};
pub use contention::{
    AccessLabel, Contended, Contention, OffsetAccesses, SampledAccess, Sharing, Traffic, Users,
};
pub use line_set::LineSet;
pub use ranking::Ranking;
