//! A target's sampled operations, grouped by the values of one `--by` key. Pure.

use std::sync::Arc;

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
    /// Such as `walk+0x14  ldr x0, [x1]`.
    Instruction(Arc<str>),
    /// The functions from the target down to the sample.
    #[display("{}", _0.join(";"))]
    Stack(Vec<Arc<str>>),
}

pub type Breakdown = Profile<BreakdownKey, MemoryStats>;

impl Breakdown {
    /// The rows by name, in descending order of their stall, and then of operations.
    pub fn ranked(&self) -> Vec<(String, MemoryStats)> {
        let mut rows = Vec::from_iter(self.group_by(BreakdownKey::to_string));
        rows.sort_by(|(_, a), (_, b)| {
            let by_operations = b.all.operations.total_cmp(&a.all.operations);
            b.stall().cycles.total_cmp(&a.stall().cycles).then(by_operations)
        });
        rows
    }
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
