//! The rows of the `--by` keys that need SPE.

use super::{MemoryView, Row, cachelines};
use crate::{
    base::Level,
    model::{Dimension, MemoryStats, Report, Scope, Status, TargetStats, drill::Contended},
};

/// For each part in the order of its rank, the latency lost, what was sampled in it, and its stall.
pub fn rows(report: &Report, block: &TargetStats) -> Vec<Row> {
    let Some(memory) = &block.memory else { return Vec::new() };
    let view = MemoryView { block, memory, scope: Scope::Total };
    let mut rows = Vec::new();
    for (&key, parts) in memory.breakdowns.iter().filter(|_| !view.is_unknown()) {
        for (name, stats) in parts.ranked() {
            let part = Some((key.name().to_owned(), name));
            rows.extend(of_part(&view, &stats).map(|row| {
                let bias = row.count.filter(|_| key == Dimension::Line);
                let bias = bias.map_or(0.0, |count| memory.bias_of_line(count));
                Row { part: part.clone(), margin: row.margin.map(|it| it + bias), ..row }
            }));
        }
    }
    let lines = report.contention.iter().flat_map(|contention| memory.lines.of(contention));
    lines.for_each(|line| rows.extend(of_line(&line, memory.status)));
    rows
}

fn of_part(view: &MemoryView<'_>, stats: &MemoryStats) -> impl Iterator<Item = Row> {
    let total = view.memory.stats(Scope::Total);
    let (all_loads, slow) = (total.loads(|_| true).all, stats.loads(Level::missed_l1));
    let cycles = stats.known_lost_cycles();
    let mut lost = view.cycles("latency-lost".to_owned(), &slow.timed, cycles);
    lost.status |= Status::NOT_SUPPORTED.when(cycles.is_none())
        | Status::SATURATED.when(slow.stall.saturated > 0);
    let loads = Level::ALL.map(|level| (format!("mem-{}", level.name()), stats.at(level).all));
    let tallies = loads.into_iter().chain([("spe-stores".to_owned(), stats.stores)]);
    let sampled = tallies.filter(|(_, tally)| tally.records > 0).map(move |(name, tally)| {
        let row = view.estimate(name, &tally, &all_loads);
        Row { count: row.count.map(f64::round), ..row }
    });
    let stalls = view.stalls(stats).enumerate();
    let stalls = stalls.filter(|(nth, row)| *nth == 0 || row.count > Some(0.0)).map(|(_, row)| row);
    [lost].into_iter().chain(sampled).chain(stalls)
}

fn of_line(line: &Contended, status: Status) -> impl Iterator<Item = Row> {
    cachelines::rows(line).map(move |part| {
        let samples = part.peer + part.remote;
        Row {
            count: Some(samples as f64),
            raw: Some(samples),
            part: Some((Dimension::Cacheline.name().to_owned(), part.cacheline.clone())),
            detail: Some(super::row::RowDetail::Cacheline(part.into())),
            ..Row::unknown("contended-samples", Scope::Total, status)
        }
    })
}
