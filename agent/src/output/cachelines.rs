//! Contended cache lines, for `report` and for `stat`, as tables for people.

use std::{collections::BTreeSet, fmt::Write};

use super::{
    inert,
    report::counted,
    table::{Cell, Column, Number, Table},
};
use crate::{
    base::Thread,
    model::{
        drill::{Contended, OffsetAccesses, Sharing, Traffic},
        rows::cachelines::{cpus, list},
        share,
    },
};

/// A longer list of threads is shown as a count.
const THREADS_SHOWN: usize = 3;
const NUMBER_TITLES: [&str; 6] = ["offset", "peer", "remote", "latency", "loads", "stores"];
const TEXT_TITLES: [&str; 6] = ["sharing", "readers", "writers", "cpus", "data", "code"];

/// A heading for each line, over a table of its offsets. `total` is what the shares are of.
pub fn text(lines: &[Contended], total: Traffic, indent: &str) -> String {
    let mut out = String::new();
    for table in lines.iter().map(|line| table(line, total)) {
        _ = writeln!(out, "{indent}{}", inert::line(&table.label));
        out += &table.text(&format!("{indent}  "));
    }
    out
}

/// The offsets of one line. Its label says what the line is, and how much it has cost.
pub fn table(line: &Contended, total: Traffic) -> Table {
    let numbers = NUMBER_TITLES.into_iter().map(Column::number);
    Table {
        label: heading(line, total),
        columns: numbers.chain(TEXT_TITLES.map(Column::text)).collect(),
        rows: line.parts.iter().map(cells).collect(),
        ..Table::default()
    }
}

/// The message for when there are no contended lines to show.
pub fn none(total: Traffic) -> String {
    match total.unplaced {
        0 => "no sampled load with an address came from another core's cache".to_owned(),
        loads => format!(
            "contention is unknown: the samples do not say which cache served {}",
            counted(loads, "load")
        ),
    }
}

/// The message about accesses that were dropped for lack of room, if any were.
pub fn dropped(dropped: Traffic) -> Option<String> {
    (dropped != Traffic::default()).then(|| {
        format!(
            "too many cache lines were touched to keep all detail: {} and {} were dropped, but their {} still count in the lines' totals",
            counted(dropped.loads, "load"),
            counted(dropped.stores, "store"),
            counted(dropped.contended(), "contended load"),
        )
    })
}

fn heading(line: &Contended, total: Traffic) -> String {
    let traffic = line.users.traffic;
    let verdict = match line.users.sharing() {
        Some(Sharing::True) => "true sharing",
        Some(Sharing::False) => "false sharing",
        Some(Sharing::MayOverlap) => "sharing unknown (a write is near, and samples give no size)",
        Some(Sharing::NoWriter) | None => "sharing unknown (no other's write was sampled)",
    };
    let place = line.space.map(|process| format!(" in pid {process}")).unwrap_or_default();
    let cycles = Some(traffic.cycles).filter(|_| traffic.timed > 0).map(|cycles| {
        format!(", {} cycles ({})", Number::Count(cycles), Number::Share(cycles, total.cycles))
    });
    format!(
        "{:#x}{place}, {}: {verdict}; {} ({}){}",
        line.address.0,
        line.data(),
        counted(traffic.contended(), "contended load"),
        Number::Share(traffic.contended(), total.contended()),
        cycles.unwrap_or_default(),
    )
}

fn cells(OffsetAccesses { offset, label, users }: &OffsetAccesses) -> Vec<Cell> {
    let traffic = users.traffic;
    let count = |count| Cell::unless_zero(count as f64, |it| Number::Count(it as u64).to_string());
    let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
    let threads = |threads: &BTreeSet<Thread>| match threads.len() {
        ..=THREADS_SHOWN => or_dash(list(threads)),
        many => counted(many as u64, "thread"),
    };
    let line = label.line.as_ref().map(|line| format!("  {line}")).unwrap_or_default();
    let mut cells = vec![
        offset.map_or(Cell::Nothing, |it| Cell::Number(it.into(), format!("{it:#04x}"))),
        count(traffic.peer),
        count(traffic.remote),
        count(mean_latency(traffic).map_or(0, |mean| mean.round() as u64)),
        count(traffic.loads),
        count(traffic.stores),
    ];
    let texts = [
        users.sharing().map_or("-", Sharing::word).to_owned(),
        threads(&users.readers),
        threads(&users.writers),
        or_dash(cpus(users)),
        label.data.clone(),
        label.sym.clone() + &line,
    ];
    cells.extend(texts.map(Cell::Text));
    cells
}

fn mean_latency(traffic: Traffic) -> Option<f64> {
    share(traffic.cycles as f64, traffic.timed as f64)
}
