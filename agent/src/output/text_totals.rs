//! What some tasks did in all, before a run without targets has chosen any.

use std::time::Duration;

use super::{
    table::{Cell, Column, Table},
    text_style::{number, percent, small_number},
};
use crate::model::{Total, share};

pub fn totals(totals: &[Total], length: Duration) -> String {
    let count_of = |label: &str| totals.iter().find(|it| it.label == label)?.count;
    let row = |Total { label, count, is_time, is_estimate }: &Total| {
        let Some(count) = count.map(f64::round) else {
            return vec![Cell::figure("<not counted>"), Cell::Text(label.clone())];
        };
        let per = |other| share(count, count_of(other)?);
        let remark = match &**label {
            _ if *is_time => {
                share(count, length.as_nanos() as f64).map(|it| format!("{it:.2} CPUs"))
            }
            "instructions" => per("cycles").map(|it| format!("{it:.2} insn per cycle")),
            "branch-misses" => per("branches").map(|it| format!("{} of all branches", percent(it))),
            _ => share(count, length.as_secs_f64()).map(|it| format!("{} /s", small_number(it))),
        };
        let figure =
            if *is_time { format!("{} ms", small_number(count / 1e6)) } else { number(count) };
        let mark = if *is_estimate { "~" } else { "" };
        vec![
            Cell::figure(format!("{mark}{figure}")),
            Cell::Text(label.clone()),
            Cell::Text(remark.unwrap_or_default()),
        ]
    };
    let table = Table {
        columns: vec![Column::number(""), Column::text(""), Column::text("")],
        rows: totals.iter().map(row).collect(),
        ..Table::default()
    };
    format!(
        "In all, in {:.3} seconds without probes:\n{}\n",
        length.as_secs_f64(),
        table.text("  ")
    )
}
