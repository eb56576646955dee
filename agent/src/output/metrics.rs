//! Metrics for people, and the sentence on the bottleneck.

use super::{
    OutputOptions,
    table::{Cell, Column, Table},
    text_style::small_number,
};
use crate::model::{
    Count, Metric, Report, Selection, TargetStats,
    rows::{self, Row},
};

/// For each top-down metric: what it means to be the largest, and the flags that show why.
const ADVICE: [(&str, &str, &[&str]); 7] = [
    (
        "retiring",
        "mostly does useful work, so only running fewer instructions will help",
        &["--by", "sym,line"],
    ),
    (
        "bad_speculation",
        "is held up most by wrong guesses at branches",
        &["-M", "branch_mpki", "--by", "line"],
    ),
    ("frontend_bound", FRONTEND, &["-M", "frontend"]),
    ("frontend_stalled", FRONTEND, &["-M", "frontend"]),
    ("backend_bound", BACKEND, &["-M", "backend", "--by", "line"]),
    ("backend_stalled", BACKEND, &["-M", "backend", "--by", "line"]),
    ("smt_contention", "is held up most by the other thread of its core", &["--per-core"]),
];
const FRONTEND: &str = "is held up most by the fetching of its instructions";
const BACKEND: &str = "is held up most by waiting for data or for busy units";
/// A core that counts only stalls is taken to do useful work in its other cycles.
const STALLED_ENOUGH: f64 = 100.0 / 3.0;

pub fn value(row: &Row) -> Cell {
    let text = |value: f64| {
        let sign = if value < 0.0 { "-" } else { "" };
        let digits = if (1.0..100.0).contains(&value.abs()) && row.unit.name() != "%" {
            format!("{:.2}", value.abs())
        } else {
            small_number(value.abs())
        };
        format!("{sign}{digits}")
    };
    row.count.map_or(Cell::Unknown, |value| Cell::Number(value, text(value)))
}

/// A metric's name and unit, as the title of a column.
pub fn title(metric: &Metric) -> String {
    format!("{} {}", metric.label, metric.unit).trim_end().to_owned()
}

/// `None` if the run has no metrics.
pub fn table(selection: &Selection, block: &TargetStats) -> Option<Table> {
    selection.metrics.first()?;
    let cells = |(metric, row): (&Metric, Row)| {
        let status = row.status - block.status();
        vec![
            Cell::Name(metric.label.clone(), String::new()),
            value(&row),
            Cell::Text(metric.unit.clone()),
            Cell::Text(
                row.spread
                    .or(row.margin)
                    .map_or_else(String::new, |it| format!("+-{}", small_number(it))),
            ),
            Cell::Text(if status.is_empty() { String::new() } else { format!("({status})") }),
        ]
    };
    Some(Table {
        label: "Metrics".to_owned(),
        columns: vec![
            Column::text("metric"),
            Column::number("value"),
            Column::text(""),
            Column::text(""),
            Column::text(""),
        ],
        rows: selection.metrics.iter().zip(rows::metrics(selection, block)).map(cells).collect(),
        ..Table::default()
    })
}

/// What limits the costliest target that has a top-down split, and what to run next.
pub fn bottleneck(layout: &OutputOptions, report: &Report) -> Option<String> {
    let selection = &layout.selection;
    let largest = |block| {
        let shares = selection
            .metrics
            .iter()
            .zip(rows::metrics(selection, block))
            .filter(|it| it.0.is_topdown);
        let known = shares
            .filter_map(|(metric, row)| Some((metric.name.trim_start_matches("tma_"), row.count?)));
        known.max_by(|a, b| a.1.total_cmp(&b.1))
    };
    // One share alone cannot be the largest.
    selection.metrics.iter().filter(|it| it.is_topdown).nth(1)?;
    let cost =
        |block: &TargetStats| block.counts.values().filter_map(Count::value).fold(0.0, f64::max);
    let split = report
        .blocks
        .iter()
        .filter_map(|(place, block)| Some((place, cost(block), largest(block)?)));
    let (&(slot, cpu), _, (name, share)) = split.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let is_of_cycles = name.ends_with("_stalled");
    let is_slight = is_of_cycles && share < STALLED_ENOUGH;
    let &(_, finding, flags) =
        ADVICE.iter().find(|it| it.0 == if is_slight { "retiring" } else { name })?;
    let amount =
        format!("{name} is {share:.0}% of its {}", if is_of_cycles { "cycles" } else { "slots" });
    let mut typed = layout.typed.iter().map(String::as_str).peekable();
    let mut words: Vec<_> = ["spe-agent", "stat"].iter().chain(flags).copied().collect();
    while let Some(word) = typed.next_if(|&word| word != "--") {
        let is_topdown = |it: &&str| it.to_lowercase().starts_with("topdown");
        let is_dropped = ["--topdown", "--no-mem"].contains(&word)
            || word == "-M" && typed.next_if(is_topdown).is_some();
        words.extend((!is_dropped).then_some(word));
    }
    let command = shlex::try_join(words.into_iter().chain(typed)).ok()?;
    Some(format!(
        "{}{} {finding} ({amount}); to see why, run: {command}",
        layout.targets[slot.index()].name,
        layout.on(cpu)
    ))
}
