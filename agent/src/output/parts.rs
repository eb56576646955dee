//! The table of the keys of `--by` that the probes read.

use thousands::Separable;

use super::{
    metrics,
    table::{Cell, Column, Table},
    text_style::{percent, small_number},
};
use crate::model::{
    Status, TargetStats,
    rows::{self, PartsView},
    share,
};

/// The table adds up any further parts in one line.
const PARTS_SHOWN: usize = 20;

impl PartsView<'_> {
    /// `None` if no call was seen.
    pub fn table(&self) -> Option<Table> {
        self.ranked.first()?;
        let whole = self.ranked.iter().filter_map(|(_, part)| self.total(part)).sum();
        let count = if self.ranked.len() > PARTS_SHOWN + 1 { PARTS_SHOWN } else { usize::MAX };
        let shown = self.ranked.iter().take(count);
        let mut rows: Vec<_> = shown.map(|(name, part)| self.cells(name, part, whole)).collect();
        if let Some(others) = self.ranked.get(count..) {
            let mut sum = TargetStats::default();
            for (_, part) in others {
                sum += part.clone();
            }
            let name = [format!("[{} more]", others.len().separate_with_commas())];
            rows.push(self.cells(&name, &sum, whole));
        }
        Some(Table {
            label: self.title().to_owned(),
            columns: self.columns(),
            rows,
            ..Table::default()
        })
    }

    pub fn title(&self) -> &'static str {
        if self.selection.keys == ["caller"] { "Callers" } else { "Calls by key" }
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
        columns.extend(self.selection.metrics.iter().map(|it| Column::Number(metrics::title(it))));
        columns.extend(self.selection.keys.iter().map(|key| Column::text(key)));
        columns
    }

    fn cells(&self, values: &[String], part: &TargetStats, whole: f64) -> Vec<Cell> {
        let rounded = |count: f64| count.round().separate_with_commas();
        let mut cells = Vec::new();
        if self.first.is_some() {
            let total = self.total(part);
            cells.push(Cell::of(total.and_then(|total| share(total, whole)), percent));
            cells.push(Cell::of(total, rounded));
        }
        let at_least = |count: f64| format!(">= {}", count.round().separate_with_commas());
        let format: fn(f64) -> String =
            if part.caveats.contains(Status::SPILLED) { at_least } else { rounded };
        cells
            .push(Cell::of((!part.is_unseen()).then_some(part.per_run(part.calls as f64)), format));
        let mut doubts = Status::empty();
        for (row, of_target) in self.events(part).iter().zip(self.events(self.block)) {
            if of_target.at_least().is_some() {
                cells.push(Cell::of(row.per_call, small_number));
                doubts += row.status - of_target.status;
            }
        }
        let lost = (part.lost > 0).then(|| format!("{} lost", part.lost.separate_with_commas()));
        let remarks = lost.into_iter().chain((!doubts.is_empty()).then(|| format!("({doubts})")));
        cells.extend(rows::metrics(self.selection, part).iter().map(metrics::value));
        let value = |at: usize| values.get(at).cloned().unwrap_or_default();
        let final_key = self.selection.keys.len().saturating_sub(1);
        cells.extend((0..final_key).map(|at| Cell::Text(value(at))));
        cells.push(Cell::Name(value(final_key), remarks.collect::<Vec<_>>().join("  ")));
        cells
    }
}
