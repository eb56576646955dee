//! Joins and aggregates what was read into the figures of the `model`. Pure.

mod batching;
mod bias;
mod change;
mod clock;
mod code_map;
mod cores;
mod costliest;
mod follow;
#[cfg(test)]
mod follow_tests;
mod function_shares;
mod governor;
#[cfg(test)]
mod governor_tests;
mod join;
#[cfg(test)]
mod join_tests;
mod kind_counts;
mod ledger;
mod long_calls;
mod merge;
mod pace;
#[cfg(test)]
mod pace_tests;
mod packed_sample;
mod parts;
#[cfg(test)]
mod parts_tests;
mod pools;
mod sample;
mod strata;

pub use batching::{Batching, BlockBatches};
pub use bias::{BpfStats, Calibration, InterruptCost, ProbeCost, Spread, SwitchCost, of_arguments};
pub use change::{CallCounts, Effort, Sums, TotalsDelta};
pub use clock::{ClockMap, ClockPair};
pub use cores::{CoreClass, Cores, MuxGroup, Places};
pub use costliest::{Costly, Evidence, SampledFrames, costliest};
pub use follow::{Followed, ThreadWindowJoin};
pub use function_shares::function_shares;
pub use governor::{CpuLoad, Governor, LOOK_EVERY, Limits, Order, ProbeLoad, Probed};
pub use join::{DatumIndex, DetailSite, JoinDetails, JoinedRecords, Joiner, Pick};
pub use ledger::{Ledger, MapLayout, Owner};
pub use long_calls::LongCalls;
pub use merge::Merge;
pub use pace::{Drain, JOIN_EVERY, POLL_EVERY, PeriodPace, WindowPace};
pub use packed_sample::PackedSample;
pub use parts::PartLedger;
pub use pools::{CpuView, Pooled, Pools, Times};
pub use sample::{Sample, Source};
pub use strata::{Strata, Stratum};
