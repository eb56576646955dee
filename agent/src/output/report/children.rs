//! `--children`: a row for each function, with the samples of all that it has called.

use serde_json::{Value as Json, json};

use super::{RecordingReport, derived::DerivedRows, percentage, remarks};
use crate::{
    model::{Dimension, InclusiveRow, Value},
    output::table::{Cell, Column, Number, Table},
};

const FIGURES: [&str; 4] = ["children_pct", "self_pct", "children_samples", "self_samples"];

/// The names of [`InclusiveRow::values`].
fn titles(report: &RecordingReport<'_>) -> impl Iterator<Item = &'static str> + Clone {
    report.table.keys.iter().chain([&Dimension::Sym]).map(|key| key.name()).chain(FIGURES)
}

impl InclusiveRow {
    fn values(&self, report: &RecordingReport<'_>) -> Vec<Json> {
        let task = &report.table.name_tables.tasks[self.task as usize];
        let keys = report.table.keys.iter().map(|&key| match task.value(key) {
            Value::Text(text) => json!(text),
            Value::Number(number) => json!(number),
            Value::Address(address) => json!(address),
        });
        let total = report.table.rank.of(&report.table.total);
        let shares = self.weights.map(|weight| json!(percentage(weight as f64, total)));
        keys.chain([json!(&*self.function)])
            .chain(shares)
            .chain(self.samples.map(Json::from))
            .collect()
    }
}

pub fn derived(report: &RecordingReport<'_>) -> DerivedRows {
    let rows = report.table.inclusive.iter().take(report.limit).map(|row| row.values(report));
    DerivedRows { titles: titles(report).collect(), rows: rows.collect() }
}

pub fn text(report: &RecordingReport<'_>) -> String {
    let (rows, total) = (&report.table.inclusive, report.table.rank.of(&report.table.total));
    let keys = report.table.keys.len() + 1;
    let cells = |row: &InclusiveRow| {
        let figures = row.weights.map(|weight| Number::Share(weight, total));
        let figures = figures.into_iter().chain([Number::Count(row.samples[0])]);
        let names = row.values(report).into_iter().take(keys).map(|value| match value {
            Json::Null => Cell::Nothing,
            Json::String(text) => Cell::Text(text),
            number => Cell::Text(number.to_string()),
        });
        figures.map(|figure| Cell::figure(figure.to_string())).chain(names).collect()
    };
    let columns = ["children", "self", "samples"].map(Column::number).into_iter();
    let table = Table {
        columns: columns.chain(titles(report).take(keys).map(Column::text)).collect(),
        rows: rows.iter().take(report.limit).map(cells).collect(),
        ..Table::default()
    };
    format!("\n{}{}", table.text("  "), remarks::more(rows.len().saturating_sub(report.limit)))
}
