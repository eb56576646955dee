//! Many targets as one table for people: a line for each, the costliest first.

use super::{
    OutputOptions, metrics,
    table::{Cell, Column, Table},
    text_style::{number, percent, small_number},
};
use crate::model::{
    Scope, Selected, Status, TargetCpu, TargetStats,
    rows::{self, MemoryView, Row},
};

/// The cost is the first event's count, or else what the calls that were seen have of it.
pub fn table<'a>(
    layout: &OutputOptions,
    blocks: impl Iterator<Item = (TargetCpu, &'a TargetStats)>,
) -> Table {
    let mut table = Table::default();
    let mut lines: Vec<_> = blocks
        .map(|(place, block)| (place, block, rows::events(&layout.selection, block, Scope::Total)))
        .collect();
    let cost = |block: &TargetStats, events: &[Row]| {
        events
            .iter()
            .find_map(Row::at_least)
            .map_or(-1.0, |count| count / block.attached().max(f64::EPSILON))
    };
    lines.sort_by(|a, b| {
        cost(b.1, &b.2).total_cmp(&cost(a.1, &a.2)).then(b.1.calls.cmp(&a.1.calls))
    });
    let has_levels = lines.iter().any(|(_, block, _)| block.memory.is_some());
    let shown = if layout.is_metric_only { &[] } else { &layout.selection.events[..] };

    table.columns.push(Column::number("calls"));
    for event in shown {
        let title = format!("{} {}", event.label, event.unit.name());
        table.columns.extend([title.trim_end(), "/call"].map(Column::number));
    }
    table
        .columns
        .extend(layout.selection.metrics.iter().map(|it| Column::Number(metrics::title(it))));
    table.columns.extend(has_levels.then(|| Column::number("missed L1")));
    table.columns.push(Column::text("target"));
    for ((slot, cpu), block, events) in lines {
        let calls = rows::selected(&layout.selection, block, Selected::Calls);
        let mut row = vec![calls.as_ref().map_or(Cell::Unknown, count)];
        for label in shown.iter().map(|event| &event.label) {
            let event =
                events.iter().find(|row| row.event == *label).filter(|_| !block.is_unseen());
            row.push(event.map_or(Cell::Unknown, count));
            row.push(Cell::of(event.and_then(|it| it.per_call), small_number));
        }
        row.extend(rows::metrics(&layout.selection, block).iter().map(metrics::value));
        row.extend(has_levels.then(|| Cell::of(missed_l1(block), percent)));
        let status = events.iter().fold(block.status(), |all, row| all | row.status)
            - Status::NOT_SUPPORTED.when(!block.is_unseen());
        let remarks = [
            cpu.map(|_| layout.on(cpu).trim_start().to_owned()),
            (block.lost > 0).then(|| format!("{} lost", number(block.lost as f64))),
            block.in_flight.filter(|&calls| calls > 0).map(|calls| format!("{calls} in flight")),
            block.measured().map(|share| format!("{} measured", percent(share))),
            (!status.is_empty()).then(|| format!("({status})")),
        ];
        let remarks: Vec<_> = remarks.into_iter().flatten().collect();
        row.push(Cell::Name(layout.targets[slot.index()].to_string(), remarks.join("  ")));
        table.rows.push(row);
    }
    table
}

fn count(row: &Row) -> Cell {
    let bound = if row.count.is_some() { "" } else { ">= " };
    row.at_least().map_or(Cell::Unknown, |count| Cell::figure(format!("{bound}{}", number(count))))
}

fn missed_l1(block: &TargetStats) -> Option<f64> {
    let view = MemoryView { block, memory: block.memory.as_ref()?, scope: Scope::Total };
    let is_firm = !view.is_unknown()
        && !view.memory.too_few(view.scope, &view.memory.total.loads(|_| true).all);
    view.memory.total.missed_l1().filter(|_| is_firm)
}
