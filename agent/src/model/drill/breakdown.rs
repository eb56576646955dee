//! A target's sampled operations, grouped by the values of one `--by` key. Pure.

use std::{collections::BTreeMap, ops::AddAssign};

use crate::{
    model::MemoryStats,
    symbol::{Datum, Location},
};

/// What some operations have in common. Keys that print alike make one row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum BreakdownKey {
    Function(Location),
    #[display("{}", _0.line_label())]
    Line(Location),
    Data(Datum),
}

#[derive(Clone, Debug, Default)]
pub struct Breakdown(BTreeMap<BreakdownKey, MemoryStats>);

impl Breakdown {
    pub fn add(&mut self, key: BreakdownKey, mix: &MemoryStats) {
        *self.0.entry(key).or_default() += *mix;
    }

    /// The rows by name, in descending order of latency lost, and then of operations.
    pub fn ranked(&self) -> Vec<(String, MemoryStats)> {
        let mut rows = BTreeMap::<String, MemoryStats>::new();
        for (key, mix) in &self.0 {
            *rows.entry(key.to_string()).or_default() += *mix;
        }
        let mut rows = Vec::from_iter(rows);
        rows.sort_by(|(_, a), (_, b)| {
            let by_operations = b.all.operations.total_cmp(&a.all.operations);
            b.lost_cycles().total_cmp(&a.lost_cycles()).then(by_operations)
        });
        rows
    }
}

impl AddAssign for Breakdown {
    fn add_assign(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, mix)| self.add(key, &mix));
    }
}

#[test]
fn places_stay_apart_until_they_are_named() {
    let mut mix = MemoryStats::default();
    mix.all.records = 1;
    let mut breakdown = Breakdown::default();
    for (place, function) in [(0x10, "walk"), (0x14, "walk"), (0x10, "walk"), (0x80, "main")] {
        let location =
            Location { place: Some(place), function: Ok(function.into()), ..Location::UNMAPPED };
        breakdown.add(BreakdownKey::Function(location), &mix);
    }
    assert_eq!(breakdown.0.len(), 3);
    let rows = breakdown.ranked().into_iter().map(|(name, mix)| (name, mix.all.records));
    assert_eq!(rows.collect::<Vec<_>>(), [("main".to_owned(), 1), ("walk".to_owned(), 3)]);
}
