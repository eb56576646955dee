//! The memory tables of the text format.

use std::fmt::{self, Write};

use thousands::Separable;

use super::text_style::{INDENT, percent, small_number};
use crate::{
    base::Level,
    model::{Memory, MemoryStats, Scope, Status, Tally, TargetStats, rows::MemoryView, share},
};

const CALLEES_SHOWN: usize = 3;
const LEVEL_WIDTH: usize = 8;
const OPERATION_WIDTH: usize = 14;

pub fn render(out: &mut String, block: &TargetStats, memory: &Memory) -> fmt::Result {
    let views = MemoryView::both(block, memory);
    if memory.mix(Scope::Total).all.records == 0 {
        let line = format!("no SPE samples{}", doubts(memory.status));
        return if block.is_idle() { Ok(()) } else { writeln!(out, "{INDENT}{line}") };
    }
    levels(out, memory, &views)?;
    operations(out, &views)?;
    callees(out, memory)
}

/// The usual levels, and any other at which a target has loads.
pub struct LevelColumns(Vec<Level>);

impl LevelColumns {
    pub fn of(total: &MemoryStats) -> Self {
        let is_shown = |&level: &Level| level <= Level::Remote || total.at(level).all.records > 0;
        Self(Level::ALL.into_iter().filter(is_shown).collect())
    }

    pub fn names(&self) -> String {
        self.cells(|level| Some(level.name().to_owned()))
    }

    pub fn shares(&self, mix: &MemoryStats) -> String {
        let loads = mix.loads(|_| true).all;
        self.cells(|level| {
            let tally = Some(mix.at(level).all).filter(|tally| tally.records > 0)?;
            share(tally.operations, loads.operations).map(percent)
        })
    }

    fn cells(&self, cell: impl Fn(Level) -> Option<String>) -> String {
        let padded = |&level: &Level| {
            let width = LEVEL_WIDTH.max(level.name().len() + 2);
            format!("{:>width$}", cell(level).as_deref().unwrap_or("-"))
        };
        self.0.iter().map(padded).collect()
    }
}

fn levels(out: &mut String, memory: &Memory, views: &[MemoryView<'_>]) -> fmt::Result {
    let total = memory.mix(Scope::Total);
    let columns = LevelColumns::of(total);
    line(out, "loads by level", &columns.names(), "samples", "")?;
    for view in views {
        let mix = memory.mix(view.scope);
        scope_line(out, view, &columns.shares(mix), &mix.loads(|_| true).all)?;
    }
    let latency = |level| {
        let loads = total.at(level);
        Some(format!(
            "{}{:.0}",
            if loads.too_few_for_a_mean() { "~" } else { "" },
            loads.mean_latency()?
        ))
    };
    line(out, "  mean latency", &columns.cells(latency), "cycles", "")
}

fn operations(out: &mut String, views: &[MemoryView<'_>]) -> fmt::Result {
    let padded = |cell: &str| format!("{cell:>OPERATION_WIDTH$}");
    let is_per_call = views.iter().any(|view| view.per_call(&Tally::default()).is_some());
    let title = if is_per_call { "per call" } else { "in all" };
    let titles = MemoryStats::default().besides_loads().map(|(_, title, _)| padded(title));
    line(out, title, &(padded("loads") + &titles.concat()), "samples", "")?;
    for view in views {
        let mix = view.memory.mix(view.scope);
        let cell = |tally: Tally| match view.per_call(&tally) {
            _ if tally.records == 0 => "-".to_owned(),
            Some(per_call) => small_number(per_call),
            None if view.lack().is_empty() => tally.operations.separate_with_commas(),
            None => "?".to_owned(),
        };
        let others = mix.besides_loads().map(|(.., tally)| padded(&cell(tally)));
        let cells = padded(&cell(mix.loads(|_| true).all)) + &others.concat();
        scope_line(out, view, &cells, &mix.all)?;
    }
    Ok(())
}

fn callees(out: &mut String, memory: &Memory) -> fmt::Result {
    let all_cycles = memory.mix(Scope::Total).loads(Level::missed_l1).cycles;
    let mut slowest: Vec<_> = memory.slow_loads.iter().collect();
    slowest.sort_by(|a, b| b.1.cycles.total_cmp(&a.1.cycles));
    let mut title = "slowest loads in";
    for (name, loads) in slowest.into_iter().take(CALLEES_SHOWN) {
        let Some((part, mean)) = share(loads.cycles, all_cycles).zip(loads.mean_latency()) else {
            continue;
        };
        let (part, records) = (percent(part), loads.timed.records.separate_with_commas());
        let caveat = doubts(Status::FEW_SAMPLES.when(loads.too_few_for_a_mean()));
        writeln!(
            out,
            "{INDENT}{title:<16}  {name}: {part} of L1-miss latency, mean {mean:.0}, {records} samples{caveat}"
        )?;
        title = "";
    }
    let hook = share(memory.hook_records as f64, memory.records_in_windows as f64);
    if let Some((observed, hook)) = memory.observed(Scope::Total).zip(hook) {
        let (observed, hook) = (percent(observed), percent(hook));
        writeln!(
            out,
            "{INDENT}callees come from {observed} of calls; the hook's {hook} of their samples is left out"
        )?;
    }
    Ok(())
}

fn scope_line(
    out: &mut String,
    view: &MemoryView<'_>,
    cells: &str,
    population: &Tally,
) -> fmt::Result {
    let name = match view.scope {
        Scope::Own => "  self",
        Scope::Total => "  with callees",
    };
    if view.is_unknown() {
        return writeln!(out, "{INDENT}{name:<16}  unknown{}", doubts(view.status(population)));
    }
    line(
        out,
        name,
        cells,
        &population.records.separate_with_commas(),
        &doubts(view.status(population)),
    )
}

fn line(out: &mut String, name: &str, cells: &str, last: &str, remark: &str) -> fmt::Result {
    writeln!(out, "{INDENT}{name:<16}{cells}{last:>10}{remark}")
}

pub fn doubts(status: Status) -> String {
    if status.is_empty() { String::new() } else { format!("  ({status})") }
}
