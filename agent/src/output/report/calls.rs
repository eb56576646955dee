//! `--calls`: how often each function is called and by whom, as SPE's branches tell.

use std::{cmp::Reverse, collections::BTreeMap, iter};

use serde_json::json;

use super::{RecordingReport, derived::DerivedRows, remarks};
use crate::{
    model::{CallSampling, Dimension, Estimate, SampledCalls, Value},
    output::{
        table::{Cell, Column, Number, Table},
        text_style::estimate,
    },
};

const CALLERS_SHOWN: usize = 3;
const TITLES: [&str; 10] = [
    "dso",
    "sym",
    "caller_dso",
    "caller",
    "calls",
    "calls_error",
    "operations_per_call",
    "operations_per_call_error",
    "call_records",
    "records",
];

/// A file and a function.
type FunctionName<'a> = [&'a str; 2];

#[derive(Default)]
struct CalledFunction<'a> {
    sampled: SampledCalls,
    /// The sampled calls of each caller, the most first.
    callers: Vec<(FunctionName<'a>, u64)>,
}

/// The functions with the most records come first.
fn functions<'a>(report: &RecordingReport<'a>) -> Vec<(FunctionName<'a>, CalledFunction<'a>)> {
    let mut functions = BTreeMap::<_, CalledFunction<'_>>::new();
    for line in report.table.intervals().flatten() {
        let own = [Dimension::Dso, Dimension::Sym].map(|key| match line.value(key) {
            Value::Text(name) => name,
            Value::Number(_) | Value::Address(_) => "",
        });
        let records = line.counts().records;
        functions.entry(own).or_default().sampled.operations += records;
        if let Some(callee) = line.callee() {
            let callee = functions.entry(callee).or_default();
            callee.sampled.entries += records;
            callee.callers.push((own, records));
        }
    }
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|(_, it)| Reverse((it.sampled.operations, it.sampled.entries)));
    for (_, function) in &mut functions {
        function.callers.sort_by_key(|&(name, records)| (Reverse(records), name));
    }
    functions
}

/// Each function has a row without a caller, and then one for each caller.
pub fn derived(report: &RecordingReport<'_>, sampling: CallSampling) -> DerivedRows {
    let figures = |estimate: Option<Estimate>| {
        let rounded = |figure: f64| (100.0 * figure).round() / 100.0;
        [json!(estimate.map(|it| rounded(it.value))), json!(estimate.map(|it| rounded(it.error)))]
    };
    let mut rows = Vec::new();
    for (name, CalledFunction { sampled, callers }) in
        functions(report).into_iter().take(report.limit)
    {
        let of_callers = callers
            .into_iter()
            .map(|(caller, entries)| (Some(caller), SampledCalls { entries, operations: 0 }));
        for (caller, sampled) in iter::once((None, sampled)).chain(of_callers) {
            let names = name
                .map(|it| json!(it))
                .into_iter()
                .chain([0, 1].map(|nth| json!(caller.map(|it| it[nth]))));
            let estimates = [sampled.calls(sampling), sampled.operations_per_call(sampling)];
            let records =
                [json!(sampled.entries), json!(caller.is_none().then_some(sampled.operations))];
            rows.push(
                names.chain(estimates.into_iter().flat_map(figures)).chain(records).collect(),
            );
        }
    }
    DerivedRows { titles: TITLES.into(), rows }
}

pub fn text(report: &RecordingReport<'_>, sampling: CallSampling) -> String {
    let functions = functions(report);
    let cell = |it: Option<Estimate>| it.map_or(Cell::Unknown, |it| Cell::figure(estimate(it)));
    let row = |([dso, sym], CalledFunction { sampled, callers }): &(
        FunctionName<'_>,
        CalledFunction<'_>,
    )| {
        let callers = callers.iter().take(CALLERS_SHOWN);
        let callers = callers.map(|([_, name], records)| {
            format!("{name} {}", Number::Share(*records, sampled.entries))
        });
        vec![
            Cell::figure(Number::Share(sampled.operations, report.table.total.records).to_string()),
            cell(sampled.calls(sampling)),
            cell(sampled.operations_per_call(sampling)),
            Cell::Text((*dso).to_owned()),
            Cell::Text((*sym).to_owned()),
            Cell::Text(callers.collect::<Vec<_>>().join(", ")),
        ]
    };
    let figures = ["share", "calls", "operations/call"].map(Column::number);
    let table = Table {
        columns: figures.into_iter().chain(["dso", "sym", "called by"].map(Column::text)).collect(),
        rows: functions.iter().take(report.limit).map(row).collect(),
        ..Table::default()
    };
    format!("\n{}{}", table.text("  "), remarks::more(functions.len().saturating_sub(report.limit)))
}
