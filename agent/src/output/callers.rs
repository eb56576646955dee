//! The rows of `--by caller`, and its table.

use thousands::Separable;

use super::{
    rows::{self, Row},
    table::{Cell, Column, Table},
    text_style::{percent, small_number},
};
use crate::{
    event::{Selected, Selection},
    model::{Dimension, Scope, Status, TargetStats, share},
};

/// The table adds up any further callers in one line.
const CALLERS_SHOWN: usize = 20;

pub struct CallersView<'a> {
    selection: &'a Selection,
    block: &'a TargetStats,
    /// The index, among the target's event rows, of the first that has a count.
    first: Option<usize>,
    /// The callers, ranked by that event's total and then by calls.
    ranked: Vec<(&'a str, TargetStats)>,
}

impl<'a> CallersView<'a> {
    pub fn of(selection: &'a Selection, block: &'a TargetStats) -> Self {
        let events = rows::events(selection, block, Scope::Total);
        let first = events.iter().position(|row| row.at_least().is_some());
        let mut view = Self { selection, block, first, ranked: Vec::new() };
        // The target's caveats apply to each of its callers.
        let TargetStats { blind_spot, caveats, shows_own, coverage, can_abandon_calls, .. } =
            *block;
        let parts = block.callers.iter().map(|(name, part)| {
            let part = TargetStats {
                can_abandon_calls,
                coverage,
                blind_spot,
                caveats,
                shows_own,
                ..part.clone()
            };
            (view.total(&part).unwrap_or(0.0), name.as_str(), part)
        });
        let mut parts: Vec<_> = parts.collect();
        parts.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.2.calls.cmp(&a.2.calls)));
        view.ranked = parts.into_iter().map(|(_, name, part)| (name, part)).collect();
        view
    }

    pub fn rows(&self) -> Vec<Row> {
        let of_part = |(name, part): &(&str, TargetStats)| {
            let part_name = Some((Dimension::Caller, (*name).to_owned()));
            let calls = [Selected::Calls, Selected::LostCalls].into_iter();
            calls
                .filter_map(|row| rows::selected(self.selection, part, row))
                .chain(self.events(part))
                .chain(rows::events(self.selection, part, Scope::Own))
                .map(|row| Row { part: part_name.clone(), ..row })
                .collect::<Vec<_>>()
        };
        self.ranked.iter().flat_map(of_part).collect()
    }

    /// `None` if no call was seen.
    pub fn table(&self) -> Option<Table> {
        self.ranked.first()?;
        let whole = self.ranked.iter().filter_map(|(_, part)| self.total(part)).sum();
        let count = if self.ranked.len() > CALLERS_SHOWN + 1 { CALLERS_SHOWN } else { usize::MAX };
        let shown = self.ranked.iter().take(count);
        let mut rows: Vec<_> = shown.map(|(name, part)| self.cells(name, part, whole)).collect();
        if let Some(others) = self.ranked.get(count..) {
            let mut sum = TargetStats::default();
            for (_, part) in others {
                sum += part.clone();
            }
            let name = format!("[{} more]", others.len().separate_with_commas());
            rows.push(self.cells(&name, &sum, whole));
        }
        Some(Table {
            label: "Callers".to_owned(),
            columns: self.columns(),
            rows,
            ..Table::default()
        })
    }

    fn columns(&self) -> Vec<Column> {
        let events = self.events(self.block);
        let mut columns = Vec::new();
        if let Some(first) = self.first {
            columns.extend(["share", &events[first].event].map(Column::number));
        }
        columns.push(Column::number("calls"));
        let counted = events.iter().filter(|row| row.at_least().is_some());
        columns.extend(counted.map(|row| Column::Number(format!("{} /call", row.event))));
        columns.push(Column::text("caller"));
        columns
    }

    fn cells(&self, name: &str, part: &TargetStats, whole: f64) -> Vec<Cell> {
        let rounded = |count: f64| count.round().separate_with_commas();
        let mut cells = Vec::new();
        if self.first.is_some() {
            let total = self.total(part);
            cells.push(Cell::of(total.and_then(|total| share(total, whole)), percent));
            cells.push(Cell::of(total, rounded));
        }
        cells.push(Cell::of((!part.is_unseen()).then_some(part.calls as f64), rounded));
        let mut doubts = Status::empty();
        for (row, of_target) in self.events(part).iter().zip(self.events(self.block)) {
            if of_target.at_least().is_some() {
                cells.push(Cell::of(row.per_call, small_number));
                doubts += row.status - of_target.status;
            }
        }
        let lost = (part.lost > 0).then(|| format!("{} lost", part.lost.separate_with_commas()));
        let remarks = lost.into_iter().chain((!doubts.is_empty()).then(|| format!("({doubts})")));
        cells.push(Cell::Name(name.to_owned(), remarks.collect::<Vec<_>>().join("  ")));
        cells
    }

    /// A row for each of the target's events, even if the part's CPUs lack it.
    fn events(&self, part: &TargetStats) -> Vec<Row> {
        let row = |&id| {
            rows::selected(self.selection, part, Selected::Event(id)).unwrap_or_else(|| {
                Row::unknown(&self.selection.events[id.0].label, Scope::Total, Status::NOT_COUNTED)
            })
        };
        self.block.counts.keys().map(row).collect()
    }

    fn total(&self, part: &TargetStats) -> Option<f64> {
        self.events(part)[self.first?].at_least()
    }
}
