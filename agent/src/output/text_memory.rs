//! The memory tables of the text format.

use std::fmt::{self, Write};

use thousands::Separable;

use super::{
    table::{Cell, Column, Table},
    text_style::{INDENT, percent, small_number},
};
use crate::{
    base::Level,
    model::{
        Loads, Memory, MemoryStats, Scope, Status, Tally, TargetStats, rows::MemoryView, share,
    },
};

const CALLEES_SHOWN: usize = 3;
const NAME_WIDTH: usize = 16;
pub const LEVEL_WIDTH: usize = 6;
const OPERATION_WIDTH: usize = 12;
pub const SAMPLES_WIDTH: usize = 8;

pub fn render(out: &mut String, block: &TargetStats, memory: &Memory) -> fmt::Result {
    let views = MemoryView::both(block, memory);
    if memory.stats(Scope::Total).all.records == 0 {
        let line = format!("no {} samples{}", memory.source, doubts(memory.status));
        return if block.is_idle() { Ok(()) } else { writeln!(out, "{INDENT}{line}") };
    }
    for (table, cells) in
        [(levels(memory, &views), LEVEL_WIDTH), (operations(&views), OPERATION_WIDTH)]
    {
        out.push_str(&table.text_with_widths(INDENT, |column| match column {
            0 => NAME_WIDTH,
            _ if column == table.columns.len() - 2 => SAMPLES_WIDTH,
            _ => cells,
        }));
    }
    if let Some(view) = views.iter().rfind(|view| !view.is_unknown()) {
        stall(out, view)?;
    }
    if views.iter().any(MemoryView::is_unknown) { Ok(()) } else { callees(out, memory) }
}

fn stall(out: &mut String, view: &MemoryView<'_>) -> fmt::Result {
    let stats = view.memory.stats(view.scope);
    let (Some(causes), Some(row)) = (stall_causes(stats), view.stalls(stats).next()) else {
        return Ok(());
    };
    let each = row.per_call.map(|it| format!("{} cycles a call: ", small_number(it)));
    let caveat = doubts(row.status & (Status::SATURATED | Status::FEW_SAMPLES));
    writeln!(out, "{INDENT}{:<NAME_WIDTH$}  {}{causes}{caveat}", "stall", each.unwrap_or_default())
}

/// Such as "66.0% slow L1 loads, 34.0% misses". `None` if no cause is known.
pub fn stall_causes(stats: &MemoryStats) -> Option<String> {
    let causes = stats.stall_causes().into_iter().filter(|cause| cause.cycles > 0.0);
    let causes = causes.filter_map(|cause| {
        Some(format!("{} {}", percent(share(cause.cycles, stats.stall().cycles)?), cause.title))
    });
    Some(causes.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

/// The usual levels, and any other at which a target has loads.
pub struct LevelColumns(Vec<Level>);

impl LevelColumns {
    pub fn of(total: &MemoryStats) -> Self {
        let is_shown = |&level: &Level| level <= Level::Remote || total.at(level).all.records > 0;
        Self(Level::ALL.into_iter().filter(is_shown).collect())
    }

    pub fn titles(&self) -> impl Iterator<Item = Column> {
        self.0.iter().copied().map(Column::Level)
    }

    pub fn shares(&self, stats: &MemoryStats) -> impl Iterator<Item = Cell> {
        let loads = stats.load_operations();
        self.0.iter().map(move |&level| {
            Cell::unless_zero(share(stats.operations_at(level), loads).unwrap_or(0.0), percent)
        })
    }
}

fn levels(memory: &Memory, views: &[MemoryView<'_>]) -> Table {
    let known = views.iter().rfind(|view| !view.is_unknown());
    let total = known.map_or_else(MemoryStats::default, |view| *memory.stats(view.scope));
    let columns = LevelColumns::of(&total);
    let mut table = by_scope("loads by level", columns.titles());
    for view in views {
        let stats = memory.stats(view.scope);
        table.rows.push(scope_row(view, columns.shares(stats), &stats.loads(|_| true).all));
    }
    for (title, mean) in [
        ("  mean latency", Loads::mean_latency as fn(&Loads) -> _),
        ("    to issue", Loads::mean_issue_latency),
        ("    to translate", Loads::mean_translation_latency),
    ] {
        let means = columns.0.iter().map(|&level| {
            let loads = total.at(level);
            let mark = match loads.stall.saturated {
                0 if loads.too_few_for_a_mean() => "~",
                0 => "",
                _ => ">",
            };
            mean(loads).map_or(Cell::Nothing, |mean| Cell::figure(format!("{mark}{mean:.0}")))
        });
        let name = Cell::Text(title.to_owned());
        table.rows.push([name].into_iter().chain(means).chain([Cell::figure("cycles")]).collect());
    }
    table
}

fn operations(views: &[MemoryView<'_>]) -> Table {
    let is_per_call = views.iter().any(|view| view.per_call(&Tally::default()).is_some());
    let others = MemoryStats::default().besides_loads().map(|(_, title, _)| title);
    let columns = ["loads"].into_iter().chain(others).map(Column::number);
    let mut table = by_scope(if is_per_call { "per call" } else { "in all" }, columns);
    for view in views {
        let stats = view.memory.stats(view.scope);
        let others = stats.besides_loads().map(|(.., tally)| tally);
        let tallies = [stats.loads(|_| true).all].into_iter().chain(others);
        table.rows.push(scope_row(view, tallies.map(|it| amount(view, &it)), &stats.all));
    }
    table
}

/// The operations that `tally` stands for: per call if that is known, and otherwise in all.
pub fn amount(view: &MemoryView<'_>, tally: &Tally) -> Cell {
    match view.per_call(tally) {
        _ if tally.records == 0 => Cell::Nothing,
        Some(per_call) => Cell::figure(small_number(per_call)),
        None if view.lack().is_empty() => {
            Cell::figure(tally.operations.round().separate_with_commas())
        }
        None => Cell::figure("?"),
    }
}

fn callees(out: &mut String, memory: &Memory) -> fmt::Result {
    let all_cycles = memory.stats(Scope::Total).stall().cycles;
    let mut slowest: Vec<_> = memory.slow_loads.iter().collect();
    slowest.sort_by(|a, b| b.1.stall.cycles.total_cmp(&a.1.stall.cycles));
    let mut title = "slowest loads in";
    for (name, loads) in slowest.into_iter().take(CALLEES_SHOWN) {
        let Some((part, mean)) = share(loads.stall.cycles, all_cycles).zip(loads.mean_latency())
        else {
            continue;
        };
        let (part, records) = (percent(part), loads.timed.records.separate_with_commas());
        let caveat = doubts(Status::FEW_SAMPLES.when(loads.too_few_for_a_mean()));
        writeln!(
            out,
            "{INDENT}{title:<16}  {name}: {part} of the stall, mean latency {mean:.0}, {records} samples{caveat}"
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

/// An empty table for rows of [`scope_row`].
fn by_scope(title: &str, figures: impl Iterator<Item = Column>) -> Table {
    let last = [Column::number("samples"), Column::text("")];
    let columns = [Column::text(title)].into_iter().chain(figures).chain(last).collect();
    Table { columns, ..Table::default() }
}

fn scope_row(
    view: &MemoryView<'_>,
    figures: impl Iterator<Item = Cell>,
    population: &Tally,
) -> Vec<Cell> {
    let name = Cell::Text(match view.scope {
        Scope::Own => "  self".to_owned(),
        Scope::Total => "  with callees".to_owned(),
    });
    let doubts = doubts(view.status(population));
    if view.is_unknown() {
        return vec![name, Cell::Remark(format!("unknown{doubts}"))];
    }
    let samples = Cell::figure(population.records.separate_with_commas());
    let last = [samples, Cell::Text(doubts.trim_start().to_owned())];
    [name].into_iter().chain(figures).chain(last).collect()
}

pub fn doubts(status: Status) -> String {
    if status.is_empty() { String::new() } else { format!("  ({status})") }
}
