//! A target's sampled operations, grouped by the values of one `--by` key. Pure.

use std::{collections::BTreeMap, ops::AddAssign};

use crate::model::MemoryStats;

#[derive(Clone, Debug, Default)]
pub struct Breakdown(BTreeMap<String, MemoryStats>);

impl Breakdown {
    pub fn add(&mut self, name: String, mix: &MemoryStats) {
        *self.0.entry(name).or_default() += *mix;
    }

    /// The rows in descending order of latency lost, and then of operations.
    pub fn ranked(&self) -> Vec<(&str, &MemoryStats)> {
        let mut rows: Vec<_> = self.0.iter().map(|(name, mix)| (name.as_str(), mix)).collect();
        rows.sort_by(|(_, a), (_, b)| {
            let by_operations = b.all.operations.total_cmp(&a.all.operations);
            b.lost_cycles().total_cmp(&a.lost_cycles()).then(by_operations)
        });
        rows
    }
}

impl AddAssign for Breakdown {
    fn add_assign(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, mix)| self.add(name, &mix));
    }
}
