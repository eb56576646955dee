//! A function's source and assembly beside its samples, for `annotate`, `top` and pages.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use thousands::Separable;

use super::{
    table::{Cell, Column, Table},
    text_memory::{LevelColumns, doubts},
    text_style::percent,
};
use crate::model::{
    Dimension, FunctionListing, Memory, MemoryStats, SourcedInstruction, drill::FunctionSamples,
    rows::MemoryView, share,
};

/// Where not all instructions fit, this many are kept on each side of a sampled one.
const CONTEXT: usize = 3;
/// Of a function with more instructions, a page or a screen shows only those near its samples.
pub const WHOLE_FUNCTION: usize = 100;

/// `figures` has a cell for each of `columns` at each sampled offset. A function of over `most`
/// instructions loses those that lie far from its samples.
pub fn table(
    label: String,
    listing: &FunctionListing,
    (mut columns, mut figures): (Vec<Column>, BTreeMap<u64, Vec<Cell>>),
    most: usize,
) -> Table {
    // A sample is never dropped, even where no instruction starts.
    let offsets: BTreeSet<_> = listing.instructions.keys().chain(figures.keys()).copied().collect();
    let are_sampled: Vec<_> = offsets.iter().map(|offset| figures.contains_key(offset)).collect();
    let is_shown = |nth: usize| {
        let near = nth.saturating_sub(CONTEXT)..offsets.len().min(nth + CONTEXT + 1);
        offsets.len() <= most || are_sampled[near].contains(&true)
    };
    let blanks = || columns.iter().map(|_| Cell::figure("")).collect::<Vec<_>>();
    let row = |mut cells: Vec<_>, address: String, text| {
        cells.extend([Cell::figure(address), Cell::Text(text)]);
        cells
    };
    let (mut rows, mut last_line, unknown) = (Vec::new(), None, SourcedInstruction::default());
    for (nth, offset) in offsets.iter().enumerate() {
        let prose = |text| row(blanks(), String::new(), text);
        if !is_shown(nth) {
            rows.extend((nth == 0 || is_shown(nth - 1)).then(|| prose("...".to_owned())));
            continue;
        }
        let SourcedInstruction { assembly, source } =
            listing.instructions.get(offset).unwrap_or(&unknown);
        if let Some(line) = source.as_ref().filter(|&line| last_line.replace(line) != Some(line)) {
            let file = Path::new(&*line.file).file_name().unwrap_or_default().display();
            let text = line.text.as_deref().unwrap_or("");
            rows.push(prose(format!("{file}:{}  {text}", line.line)));
        }
        let address = format!("{:x}", listing.start.wrapping_add(*offset));
        let cells = figures.remove(offset).unwrap_or_else(blanks);
        rows.push(row(cells, address, format!("    {assembly}")));
    }
    columns.extend([Column::number("addr"), Column::text("")]);
    let caveats: Vec<_> = listing.caveats.iter().map(ToString::to_string).collect();
    Table { label, columns, rows, sorted_by: None, remark: caveats.join("; ") }
}

/// The costliest functions of a target in a live run. A row's shares are those of its function.
pub fn of_target(view: &MemoryView<'_>) -> Vec<Table> {
    let Memory { breakdowns, listings, total, source, .. } = view.memory;
    let breakdown = breakdowns.get(&Dimension::Symoff).filter(|_| !view.is_unknown());
    let functions = breakdown.into_iter().flat_map(|breakdown| breakdown.functions());
    let levels = source.has_levels().then(|| LevelColumns::of(total));
    let has_stall = total.stall().cycles > 0.0;
    let part = |stats: &MemoryStats, whole: &MemoryStats| match stats.share_of_stall(whole) {
        _ if !has_stall => share(stats.all.operations, whole.all.operations),
        of_stall => of_stall,
    };
    let listed = |(start, FunctionSamples { total: whole, by_offset })| {
        let listing = listings.get(start)?;
        let mut columns = vec![
            Column::number(if has_stall { "stall" } else { "share" }),
            Column::number("samples"),
        ];
        if let Some(levels) = &levels {
            columns.extend(levels.titles().chain([Column::number("latency")]));
        }
        let cells = |stats: &MemoryStats| {
            let mut cells = vec![
                Cell::unless_zero(part(stats, &whole).unwrap_or(0.0), percent),
                Cell::figure(stats.all.records.separate_with_commas()),
            ];
            if let Some(levels) = &levels {
                let latency = Cell::of(stats.mean_latency(), |mean| format!("{mean:.0}"));
                cells.extend(levels.shares(stats).chain([latency]));
            }
            cells
        };
        let figures = by_offset.iter().map(|(&offset, stats)| (offset, cells(stats))).collect();
        let label = format!(
            "{start}: {} of the {}{}",
            percent(part(&whole, total).unwrap_or(0.0)),
            if has_stall { "stall" } else { "samples" },
            doubts(view.status(&whole.all))
        );
        Some(table(label, listing, (columns, figures), WHOLE_FUNCTION))
    };
    functions.filter_map(listed).take(Memory::LISTINGS).collect()
}
