//! The rows of the keys of `--by` that the probes read.

use super::{Row, RowDetail, counters, metrics, waits};
use crate::{
    event::{Selected, Selection},
    model::{Scope, Status, TargetStats},
};

pub struct PartsView<'a> {
    pub selection: &'a Selection,
    pub block: &'a TargetStats,
    /// The index, among the target's event rows, of the first that has a count.
    pub first: Option<usize>,
    /// The parts with the values of their keys, ranked by that event's total and then by calls.
    pub ranked: Vec<(Vec<String>, TargetStats)>,
}

impl<'a> PartsView<'a> {
    pub fn of(selection: &'a Selection, block: &'a TargetStats) -> Self {
        let events = counters::events(selection, block, Scope::Total);
        let first = events.iter().position(|row| row.at_least().is_some());
        let mut view = Self { selection, block, first, ranked: Vec::new() };
        // The target's caveats apply to each of its parts.
        let TargetStats { blind_spot, caveats, shows_own, coverage, can_abandon_calls, .. } =
            *block;
        let parts = block.parts.group_by(|key| key.texts(selection.keys.len())).into_iter().map(
            |(name, part)| {
                let (caveats, part) =
                    (caveats | part.caveats, TargetStats { runs: block.runs, ..part });
                let part = TargetStats {
                    can_abandon_calls,
                    coverage,
                    blind_spot,
                    caveats,
                    shows_own,
                    ..part
                };
                (view.total(&part).unwrap_or(0.0), name, part)
            },
        );
        let mut parts: Vec<_> = parts.collect();
        parts.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.2.calls.cmp(&a.2.calls)));
        view.ranked = parts.into_iter().map(|(_, name, part)| (name, part)).collect();
        view
    }

    pub fn rows(&self) -> Vec<Row> {
        let keys = &self.selection.keys;
        let of_part = |(values, part): &(Vec<String>, TargetStats)| {
            let name = Some((keys.join(","), values.join(",")));
            let each = || keys.iter().cloned().zip(values.iter().cloned()).collect();
            let detail = || (keys.len() > 1).then(|| RowDetail::Keys(each()));
            let calls = [Selected::Calls, Selected::LostCalls].into_iter();
            calls
                .filter_map(|row| counters::selected(self.selection, part, row))
                .chain(self.events(part))
                .chain(counters::events(self.selection, part, Scope::Own))
                .chain(waits::waits(self.selection, part))
                .chain(metrics::metrics(self.selection, part))
                .map(|row| Row { part: name.clone(), detail: detail(), ..row })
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
