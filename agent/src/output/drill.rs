//! The SPE breakdowns that `--by` adds to a target, as tables for people.

use std::fmt::{self, Write};

use thousands::Separable;

use super::{
    cachelines, inert,
    text_memory::{LevelColumns, doubts},
    text_style::{INDENT, percent, small_number},
};
use crate::model::{
    Dimension, Memory, Report, Scope, TargetStats,
    drill::{Breakdown, Contended, Traffic},
    rows::MemoryView,
    share,
};

const PARTS_SHOWN: usize = 10;
pub const LINES_SHOWN: usize = 5;

pub fn render(
    out: &mut String,
    report: &Report,
    block: &TargetStats,
    memory: &Memory,
) -> fmt::Result {
    let view = MemoryView { block, memory, scope: Scope::Total };
    if memory.mix(Scope::Total).all.records == 0 {
        return Ok(());
    }
    memory.breakdowns.iter().try_for_each(|(&key, parts)| table(out, &view, key, parts))?;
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
    let total = view.memory.mix(Scope::Total);
    let (columns, parts) = (LevelColumns::of(total), parts.ranked());
    let per = if view.per_call(&total.all).is_some() { "loads/call" } else { "loads" };
    let title = format!("by {}", key.name());
    let caveat = doubts(view.status(&total.loads(|_| true).all));
    let levels = columns.names();
    writeln!(out, "{INDENT}{title:<9}{:>7}{levels}{:>10}{per:>12}{caveat}", "lost", "samples")?;
    for (name, mix) in parts.iter().take(PARTS_SHOWN) {
        let lost = share(mix.lost_cycles(), total.lost_cycles()).filter(|&share| share > 0.0);
        let loads = mix.loads(|_| true).all;
        let amount = match view.per_call(&loads) {
            _ if loads.records == 0 => "-".to_owned(),
            Some(per_call) => small_number(per_call),
            None if view.lack().is_empty() => loads.operations.round().separate_with_commas(),
            None => "?".to_owned(),
        };
        writeln!(
            out,
            "{INDENT}{:>16}{}{:>10}{amount:>12}  {}",
            lost.map_or_else(|| "-".to_owned(), percent),
            columns.shares(mix),
            mix.all.records.separate_with_commas(),
            inert::line(name),
        )?;
    }
    match parts.len().saturating_sub(PARTS_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "{INDENT}  and {more} more, which --format csv lists"),
    }
}
