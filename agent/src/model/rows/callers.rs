//! The rows of `--by caller`.

use super::{Row, counters};
use crate::{
    event::{Selected, Selection},
    model::{CallerKey, Dimension, Scope, Status, TargetStats},
};

pub struct CallersView<'a> {
    selection: &'a Selection,
    pub block: &'a TargetStats,
    /// The index, among the target's event rows, of the first that has a count.
    pub first: Option<usize>,
    /// The callers, ranked by that event's total and then by calls.
    pub ranked: Vec<(String, TargetStats)>,
}

impl<'a> CallersView<'a> {
    pub fn of(selection: &'a Selection, block: &'a TargetStats) -> Self {
        let events = counters::events(selection, block, Scope::Total);
        let first = events.iter().position(|row| row.at_least().is_some());
        let mut view = Self { selection, block, first, ranked: Vec::new() };
        // The target's caveats apply to each of its callers.
        let TargetStats { blind_spot, caveats, shows_own, coverage, can_abandon_calls, .. } =
            *block;
        let parts = block.callers.group_by(CallerKey::to_string).into_iter().map(|(name, part)| {
            let part =
                TargetStats { can_abandon_calls, coverage, blind_spot, caveats, shows_own, ..part };
            (view.total(&part).unwrap_or(0.0), name, part)
        });
        let mut parts: Vec<_> = parts.collect();
        parts.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.2.calls.cmp(&a.2.calls)));
        view.ranked = parts.into_iter().map(|(_, name, part)| (name, part)).collect();
        view
    }

    pub fn rows(&self) -> Vec<Row> {
        let of_part = |(name, part): &(String, TargetStats)| {
            let part_name = Some((Dimension::Caller, name.clone()));
            let calls = [Selected::Calls, Selected::LostCalls].into_iter();
            calls
                .filter_map(|row| counters::selected(self.selection, part, row))
                .chain(self.events(part))
                .chain(counters::events(self.selection, part, Scope::Own))
                .map(|row| Row { part: part_name.clone(), ..row })
                .collect::<Vec<_>>()
        };
        self.ranked.iter().flat_map(of_part).collect()
    }

    /// A row for each of the target's events, even if the part's CPUs lack it.
    pub fn events(&self, part: &TargetStats) -> Vec<Row> {
        let row = |&id| {
            counters::selected(self.selection, part, Selected::Event(id)).unwrap_or_else(|| {
                Row::unknown(&self.selection.events[id.0].label, Scope::Total, Status::NOT_COUNTED)
            })
        };
        self.block.counts.keys().map(row).collect()
    }

    pub fn total(&self, part: &TargetStats) -> Option<f64> {
        self.events(part)[self.first?].at_least()
    }
}
