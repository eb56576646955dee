//! The rows of the `--by` keys that need SPE.

use super::{MemoryView, Row, cachelines};
use crate::{
    base::Level,
    event::Unit,
    model::{Dimension, MemoryStats, Report, Scope, Status, TargetStats, drill::Contended, share},
};

/// For each part in the order of its rank, the latency lost, and then what was sampled in it.
pub fn rows(report: &Report, block: &TargetStats) -> Vec<Row> {
    let Some(memory) = &block.memory else { return Vec::new() };
    let view = MemoryView { block, memory, scope: Scope::Total };
    let mut rows = Vec::new();
    for (&key, parts) in memory.breakdowns.iter().filter(|_| !view.is_unknown()) {
        for (name, stats) in parts.ranked() {
            let part = Some((key, name));
            rows.extend(of_part(&view, &stats).map(|row| Row { part: part.clone(), ..row }));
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
    let lost = view.estimate("latency-lost".to_owned(), &slow.timed, &all_loads);
    let lost = Row {
        unit: Unit::Scaled { name: "cycles".to_owned(), scale: 1.0 },
        count: lost.count.and(cycles).map(f64::round),
        per_call: lost.per_call.and(cycles).and_then(|it| share(it, view.memory.calls as f64)),
        margin: None,
        status: lost.status | Status::NOT_SUPPORTED.when(cycles.is_none()),
        ..lost
    };
    let loads = Level::ALL.map(|level| (format!("mem-{}", level.name()), stats.at(level).all));
    let tallies = loads.into_iter().chain([("spe-stores".to_owned(), stats.stores)]);
    let sampled = tallies.filter(|(_, tally)| tally.records > 0).map(move |(name, tally)| {
        let row = view.estimate(name, &tally, &all_loads);
        Row { count: row.count.map(f64::round), ..row }
    });
    [lost].into_iter().chain(sampled)
}

fn of_line(line: &Contended, status: Status) -> impl Iterator<Item = Row> {
    cachelines::rows(line).map(move |part| {
        let samples = part.peer + part.remote;
        Row {
            count: Some(samples as f64),
            raw: Some(samples),
            part: Some((Dimension::Cacheline, part.cacheline.clone())),
            cacheline: Some(part),
            ..Row::unknown("contended-samples", Scope::Total, status)
        }
    })
}
