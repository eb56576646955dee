//! `--children`: a row for each function, with the samples of all that it has called.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde_json::{Value as Json, json};

use super::{RecordingReport, derived::DerivedRows, percentage, remarks};
use crate::{
    model::{Dimension, Line, Value},
    output::table::{Cell, Column, Number, Table},
};

const FIGURES: [&str; 4] = ["children_pct", "self_pct", "children_samples", "self_samples"];

/// A function under one value of each other key.
struct InclusiveRow<'a> {
    /// Any of the stacks that it is in, for those values.
    line: Line<'a>,
    function: &'a str,
    /// The rank's weights and the samples, each with the callees and without.
    weights: [u64; 2],
    samples: [u64; 2],
}

/// The rows, highest first.
fn rows<'a>(report: &RecordingReport<'a>) -> Vec<InclusiveRow<'a>> {
    let mut rows = BTreeMap::new();
    for line in report.table.intervals().flatten().filter(|line| line.weight() > 0) {
        let (stack, samples) = (line.stack(), report.table.rank.samples(&line.counts()));
        let keys: Vec<_> = report.table.keys.iter().map(|&key| line.value(key)).collect();
        // A recursive function has a sample once.
        for function in stack.iter().map(|name| &**name).collect::<BTreeSet<_>>() {
            let empty = InclusiveRow { line, function, weights: [0; 2], samples: [0; 2] };
            let row = rows.entry((keys.clone(), function)).or_insert(empty);
            let is_own = stack.last().is_some_and(|last| **last == *function);
            for part in 0..=usize::from(is_own) {
                row.weights[part] = row.weights[part].saturating_add(line.weight());
                row.samples[part] += samples;
            }
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| (Reverse(row.weights[0]), row.weights[1]));
    rows
}

/// The names of [`InclusiveRow::values`].
fn titles(report: &RecordingReport<'_>) -> impl Iterator<Item = &'static str> + Clone {
    report.table.keys.iter().chain([&Dimension::Sym]).map(|key| key.name()).chain(FIGURES)
}

impl InclusiveRow<'_> {
    fn values(&self, report: &RecordingReport<'_>) -> Vec<Json> {
        let keys = report.table.keys.iter().map(|&key| match self.line.value(key) {
            Value::Text(text) => json!(text),
            Value::Number(number) => json!(number),
            Value::Address(address) => json!(address),
        });
        let total = report.table.rank.of(&report.table.total);
        let shares = self.weights.map(|weight| json!(percentage(weight as f64, total)));
        keys.chain([json!(self.function)])
            .chain(shares)
            .chain(self.samples.map(Json::from))
            .collect()
    }
}

pub fn derived(report: &RecordingReport<'_>) -> DerivedRows {
    let rows = rows(report).into_iter().take(report.limit).map(|row| row.values(report));
    DerivedRows { titles: titles(report).collect(), rows: rows.collect() }
}

pub fn text(report: &RecordingReport<'_>) -> String {
    let (rows, total) = (rows(report), report.table.rank.of(&report.table.total));
    let keys = report.table.keys.len() + 1;
    let cells = |row: &InclusiveRow<'_>| {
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
