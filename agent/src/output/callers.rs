//! The table of `--by caller`.

use thousands::Separable;

use super::{
    table::{Cell, Column, Table},
    text_style::{percent, small_number},
};
use crate::model::{Status, TargetStats, rows::CallersView, share};

/// The table adds up any further callers in one line.
const CALLERS_SHOWN: usize = 20;

impl CallersView<'_> {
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
}
