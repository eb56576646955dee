//! The SPE breakdowns that `--by` adds to a target, as tables for people.

use std::fmt::{self, Write};

use thousands::Separable;

use super::{
    cachelines,
    table::{Cell, Column, Table},
    text_memory::{LEVEL_WIDTH, LevelColumns, SAMPLES_WIDTH, amount, doubts},
    text_style::{INDENT, percent},
};
use crate::model::{
    Dimension, Memory, Report, Scope, TargetStats,
    drill::{Breakdown, Contended, Traffic},
    rows::MemoryView,
};

const PARTS_SHOWN: usize = 10;
const TITLE_WIDTH: usize = 7;
const AMOUNT_WIDTH: usize = 10;
pub const LINES_SHOWN: usize = 5;
pub const BIASED_LINES: &str = "this CPU samples branch targets up to four times as often as what follows them, so neighbouring lines can be that far off";

pub fn render(
    out: &mut String,
    report: &Report,
    block: &TargetStats,
    memory: &Memory,
) -> fmt::Result {
    let view = MemoryView { block, memory, scope: Scope::Total };
    if memory.stats(Scope::Total).all.records == 0 {
        return Ok(());
    }
    let mut known = memory.breakdowns.iter().filter(|_| !view.is_unknown());
    known.try_for_each(|(&key, parts)| table(out, &view, key, parts))?;
    let Some(contention) = &report.contention else { return Ok(()) };
    let lines = memory.lines.of(contention);
    let summary = summary_of_lines(&lines, contention.total());
    writeln!(out, "{INDENT}{:<16}  {summary}", "by cacheline")?;
    let shown = &lines[..lines.len().min(LINES_SHOWN)];
    out.push_str(&cachelines::text(shown, contention.total(), &format!("{INDENT}  ")));
    if let Some(remark) = cachelines::dropped(contention.dropped()) {
        writeln!(out, "{INDENT}  {remark}")?;
    }
    Ok(())
}

/// Says which of a target's contended `lines` are shown, or why there are none.
pub fn summary_of_lines(lines: &[Contended], total: Traffic) -> String {
    let of_all = "of all contention in the kernel and the targets' processes";
    match lines.len() {
        0 if total.contended() == 0 => cachelines::none(total),
        0 => "no load or store was sampled in a contended line".to_owned(),
        1..=LINES_SHOWN => format!("shares are {of_all}"),
        all => format!("the first {LINES_SHOWN} of {all}; shares are {of_all}"),
    }
}

fn table(
    out: &mut String,
    view: &MemoryView<'_>,
    key: Dimension,
    parts: &Breakdown,
) -> fmt::Result {
    let total = view.memory.stats(Scope::Total);
    let (levels, parts) = (LevelColumns::of(total), parts.ranked());
    let per = if view.per_call(&total.all).is_some() { "loads/call" } else { "loads" };
    let caveat = doubts(view.status(&total.loads(|_| true).all));
    let first = [Column::Text(format!("by {}", key.name())), Column::number("stall")];
    let last = [Column::number("samples"), Column::number(per), Column::text(caveat.trim_start())];
    let columns: Vec<_> = first.into_iter().chain(levels.titles()).chain(last).collect();
    let rows = parts.iter().take(PARTS_SHOWN).map(|(name, stats)| {
        let cost = Cell::unless_zero(stats.share_of_stall(total).unwrap_or(0.0), percent);
        let samples = Cell::figure(stats.all.records.separate_with_commas());
        let last = [samples, amount(view, &stats.loads(|_| true).all), Cell::Text(name.clone())];
        [Cell::Text(String::new()), cost]
            .into_iter()
            .chain(levels.shares(stats))
            .chain(last)
            .collect()
    });
    let table = Table { columns, rows: rows.collect(), ..Table::default() };
    out.push_str(&table.text_with_widths(INDENT, |column| match table.columns.len() - column {
        _ if column < 2 => TITLE_WIDTH,
        3 => SAMPLES_WIDTH,
        2 => AMOUNT_WIDTH,
        _ => LEVEL_WIDTH,
    }));
    if key == Dimension::Line && view.memory.favours_branch_targets {
        writeln!(out, "{INDENT}  {BIASED_LINES}")?;
    }
    match parts.len().saturating_sub(PARTS_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "{INDENT}  and {more} more, which --format csv lists"),
    }
}
