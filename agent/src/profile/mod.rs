//! Joins and aggregates what was read into the figures that are printed. Pure.

mod bias;
mod clock;
mod code_map;
mod count;
mod follow;
#[cfg(test)]
mod follow_tests;
mod join;
#[cfg(test)]
mod join_tests;
mod ledger;
mod mix;
mod pace;
mod ratio;
mod report;
mod status;

pub use bias::{Bias, Calibration, HookBias, ProbeCost, Spread};
pub use clock::{ClockMap, ClockPair, Monotonic};
pub use count::Count;
pub use follow::{Followed, Follower};
pub use join::{Callee, Found, Joiner, Sample};
pub use ledger::{Change, Charge, Ledger, Seen, Snapshot};
pub use mix::{Loads, Memory, Mix, Scope, Tally, WindowsFor};
pub use pace::Pace;
pub use ratio::{Ratio, ratio};
pub use report::{Block, Place, Report, Sampling};
pub use status::Status;

/// `part / whole`, or nothing if there is no whole.
pub fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
