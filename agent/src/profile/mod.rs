//! Joins and aggregates what was read into the figures that are printed. Pure.

mod bias;
mod callers;
#[cfg(test)]
mod callers_tests;
mod category;
mod change;
mod clock;
mod code_map;
mod cores;
mod count;
#[cfg(test)]
mod count_tests;
mod dimension;
pub mod drill;
mod follow;
#[cfg(test)]
mod follow_tests;
mod governor;
#[cfg(test)]
mod governor_tests;
mod histogram;
mod join;
#[cfg(test)]
mod join_tests;
mod kind_counts;
mod latencies;
mod ledger;
mod long_calls;
mod memory;
mod memory_stats;
mod merge;
mod pace;
mod packed_sample;
mod pools;
mod ratio;
mod report;
mod sample;
mod status;
mod strata;

pub use bias::{Bias, BpfStats, Calibration, InterruptCost, ProbeCost, Spread, SwitchCost};
pub use callers::{CallerLedger, OTHER_CALLERS, UNKNOWN_CALLER};
pub use category::{Amount, Category, Counts, SpeEvent, Tlb};
pub use change::{Change, Effort, Seen, Sums};
pub use clock::{ClockMap, ClockPair};
pub use cores::{Class, Cores, MuxGroup, Places};
pub use count::{Count, Measured, Method};
pub use dimension::Dimension;
pub use follow::{Followed, ThreadWindowJoin};
pub use governor::{CpuLoad, Governor, LOOK_EVERY, Limits, Load, Order, Probed};
pub use histogram::{Bucket, Gathered, Histogram};
pub use join::{Callee, DatumIndex, Details, Found, Joiner, Pick, Spot};
pub use latencies::Latencies;
pub use ledger::{Ledger, MapLayout, Owner};
pub use long_calls::LongCalls;
pub use memory::{Memory, Scope, WindowsFor};
pub use memory_stats::{Loads, MemoryStats, Tally};
pub use merge::Merge;
pub use pace::Pace;
pub use packed_sample::PackedSample;
pub use pools::{Pooled, Pools, Times, View};
pub use ratio::{Ratio, ratio};
pub use report::{Coverage, Place, Report, Sampling, TargetStats};
pub use sample::{Sample, Source};
pub use status::Status;
pub use strata::{Strata, Stratum};

/// The number of standard deviations in a 95% margin.
const CONFIDENCE: f64 = 1.96;
const ENOUGH_FOR_A_MEAN: f64 = 30.0;

/// `part / whole`, or `None` unless `whole` is positive.
pub fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
