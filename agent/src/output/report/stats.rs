//! `--stats`: how many records of each type the file has.

use serde_json::json;

use super::{RecordingReport, derived::DerivedRows};
use crate::output::table::{Cell, Column, Number, Table};

pub fn derived(report: &RecordingReport<'_>) -> DerivedRows {
    let rows =
        report.outcome.trouble.records.named().map(|(name, count)| vec![json!(name), json!(count)]);
    DerivedRows { titles: vec!["type", "count"], rows: rows.collect() }
}

pub fn text(report: &RecordingReport<'_>) -> String {
    let row = |(name, count): (&str, u64)| {
        vec![Cell::figure(Number::Count(count).to_string()), Cell::Text(name.to_owned())]
    };
    let table = Table {
        columns: vec![Column::number("count"), Column::text("type")],
        rows: report.outcome.trouble.records.named().map(row).collect(),
        ..Table::default()
    };
    format!("\n{}", table.text("  "))
}
