//! The results of a live run or a recording, and all that `output` may see of either. Pure.

mod annotation;
mod batches;
mod bias;
mod branch_profile;
mod category;
pub mod compare;
mod count;
#[cfg(test)]
mod count_tests;
mod counts;
mod detail;
mod dimension;
pub mod drill;
pub mod export;
mod function_shares;
mod gap;
mod histogram;
mod latencies;
mod list;
mod loads;
mod memory;
mod memory_stats;
mod outcome;
mod overview;
mod packed;
mod part;
mod profile;
mod rank;
mod ratio;
mod report;
pub mod rows;
mod sampled_calls;
mod slow_calls;
mod source;
mod status;
mod table;
mod tally;
mod target;
mod timing;
mod total;
mod waits;

pub use annotation::Annotation;
pub use batches::{Batch, Batches};
pub use bias::Bias;
pub use branch_profile::BranchProfile;
pub use category::{Category, CategoryCount, SpeEvent, Tlb};
pub use count::{Count, Measured, Method};
pub use counts::Counts;
pub use detail::{Detail, Name, UNKNOWN};
pub use dimension::Dimension;
pub use function_shares::{FunctionShare, FunctionShares};
pub use gap::{Gap, Gaps};
pub use histogram::{Bucket, Histogram, HistogramTotals};
pub use latencies::Latencies;
pub use loads::{Bin, Loads, Stall};
pub use memory::{Memory, Scope, WindowsFor};
pub use memory_stats::{ByLevel, MemoryStats, StallCause};
pub use outcome::{Outcome, SampleFindings};
pub use overview::{Intervals, Overview, Sliced};
pub use packed::{IndexOrReason, Large, PackedCount};
pub use part::{KeyValue, PartKey};
pub use profile::Profile;
pub use rank::Rank;
pub use ratio::{Ratio, ratio};
pub use report::{Coverage, Report, Sampling, TargetCpu, TargetStats};
pub use sampled_calls::{CallSampling, Estimate, SampledCalls};
pub use slow_calls::{CallCost, CallFacts, LongestBlock, SlowCalls};
pub use source::SampleSource;
pub use status::Status;
pub use table::{
    Addresses, Cachelines, InclusiveRow, Line, NameTables, Named, NamedFile, PackedRow,
    RecordingProfile, TaskKey, Value,
};
pub use tally::Tally;
pub use target::{BlindSpot, Label, TargetOwner};
pub use timing::{HIT_CYCLES, Timed, Timing};
pub use total::Total;
pub use waits::Waits;

// The types of lower layers that results hold.
pub use crate::{
    event::{Event, EventId, Metric, Selected, Selection, Unit},
    perfdata::{Container, Header, RingOwner},
    symbol::Unknown,
};

/// The parts of an SPE record, which `dump` and `export` print one by one.
pub mod spe {
    pub use crate::spe::{
        Access, AddressKind, BranchRole, Events, ExecutionUnit, Kind, LatencyKind, Midr, Operation,
        Packet, Packets, RawAddress, Record,
    };
}

/// The number of standard deviations in a 95% margin.
const CONFIDENCE: f64 = 1.96;
const ENOUGH_FOR_A_MEAN: f64 = 30.0;

/// `part / whole`, or `None` unless `whole` is positive.
pub fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

pub use crate::symbol::{FunctionListing, SourcedInstruction};
