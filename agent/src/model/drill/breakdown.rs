//! A target's sampled operations, grouped by the values of one `--by` key. Pure.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{MemoryStats, Profile},
    symbol::{Datum, Location},
};

/// What some operations have in common. Keys that print alike make one row.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display, Serialize, Deserialize,
)]
pub enum BreakdownKey {
    Function(Location),
    #[display("{}", _0.line_label())]
    Line(Location),
    Data(Datum),
    #[display("{}", _0.label)]
    Instruction(Arc<SampledInstruction>),
    /// The functions from the target down to the sample.
    #[display("{}", _0.join(";"))]
    Stack(Vec<Arc<str>>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SampledInstruction {
    /// Such as `walk+0x14  ldr x0, [x1]`.
    pub label: String,
    /// The start of its function, and its offset from there.
    pub within: Option<(Location, u64)>,
}

/// The samples in one function's instructions.
#[derive(Default)]
pub struct FunctionSamples {
    pub total: MemoryStats,
    pub by_offset: Profile<u64, MemoryStats>,
}

pub type Breakdown = Profile<BreakdownKey, MemoryStats>;

impl Breakdown {
    /// The rows by name, in descending order of their stall, and then of operations.
    pub fn ranked(&self) -> Vec<(String, MemoryStats)> {
        let mut rows = Vec::from_iter(self.group_by(BreakdownKey::to_string));
        rows.sort_by(|(_, a), (_, b)| costlier_first(a, b));
        rows
    }

    /// The functions of a breakdown by instruction, in the order of [`Self::ranked`].
    pub fn functions(&self) -> Vec<(&Location, FunctionSamples)> {
        let mut functions = BTreeMap::<_, FunctionSamples>::new();
        for (key, &stats) in self {
            if let BreakdownKey::Instruction(instruction) = key
                && let Some((start, offset)) = &instruction.within
            {
                let function = functions.entry(start).or_default();
                function.total += stats;
                function.by_offset.add(*offset, stats);
            }
        }
        let mut functions = Vec::from_iter(functions);
        functions.sort_by(|(_, a), (_, b)| costlier_first(&a.total, &b.total));
        functions
    }
}

fn costlier_first(a: &MemoryStats, b: &MemoryStats) -> Ordering {
    let by_operations = b.all.operations.total_cmp(&a.all.operations);
    b.stall().cycles.total_cmp(&a.stall().cycles).then(by_operations)
}

#[test]
fn places_stay_apart_until_they_are_named() {
    let mut stats = MemoryStats::default();
    stats.all.records = 1;
    let mut breakdown = Breakdown::default();
    for (place, function) in [(0x10, "walk"), (0x14, "walk"), (0x10, "walk"), (0x80, "main")] {
        let location =
            Location { place: Some(place), function: Ok(function.into()), ..Location::UNMAPPED };
        breakdown.add(BreakdownKey::Function(location), stats);
    }
    assert_eq!(breakdown.len(), 3);
    let rows = breakdown.ranked().into_iter().map(|(name, stats)| (name, stats.all.records));
    assert_eq!(rows.collect::<Vec<_>>(), [("main".to_owned(), 1), ("walk".to_owned(), 3)]);
}
