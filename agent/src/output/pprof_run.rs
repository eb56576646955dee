//! A live run as a profile for pprof.
//!
//! The format has no unknown value, so an event that is unknown for all targets is left out, and so is a
//! target that lacks one of the others.

use anyhow::{Result, ensure};

use super::{OutputOptions, inert, log, metrics, pprof::PprofBuilder};
use crate::model::{
    Dimension, Report, Scope, Selected, TargetStats,
    rows::{self, Row, TimeView},
};

/// The calls and events, without those of nested targets, which have samples of their own.
fn figures(layout: &OutputOptions, block: &TargetStats) -> Vec<Row> {
    let scope = if block.shows_own { Scope::Own } else { Scope::Total };
    let events = rows::events(&layout.selection, block, scope)
        .into_iter()
        .filter(|row| row.event != "calls");
    rows::selected(&layout.selection, block, Selected::Calls).into_iter().chain(events).collect()
}

pub fn render(layout: &OutputOptions, report: &Report) -> Result<Vec<u8>> {
    let all: Vec<_> = report.blocks.values().flat_map(|block| figures(layout, block)).collect();
    let mut measures: Vec<&Row> = Vec::new();
    for row in all.iter().filter(|row| row.count.is_some()) {
        measures.extend(measures.iter().all(|it| it.event != row.event).then_some(row));
    }
    let time = report.blocks.values().find_map(TimeView::of).map(|view| view.whole());
    ensure!(
        !measures.is_empty(),
        "no target has known totals, which pprof needs; raise --max-overhead, or choose another --format"
    );
    let unit = |row: &Row| if row.unit.name() == "ns" { "nanoseconds" } else { "count" };
    let named = measures.iter().copied().chain(&time).map(|row| (&*row.event, unit(row)));
    let mut profile = PprofBuilder::new(named, Some(1.min(measures.len() - 1)));

    for (&(slot, cpu), block) in &report.blocks {
        let target = &layout.targets[slot.index()];
        let labels = Vec::from_iter(cpu.map(|cpu| match layout.groups.get(cpu) {
            Some((name, _)) => (layout.groups.kind, name.to_owned()),
            None => ("cpu", cpu.to_string()),
        }));
        // pprof adds values up, which metrics do not bear.
        for (metric, row) in
            layout.selection.metrics.iter().zip(rows::metrics(&layout.selection, block))
        {
            profile.comment(&format!(
                "{target}{}: {} is {}",
                layout.on(cpu),
                metrics::title(metric),
                metrics::value(&row).text()
            ));
        }
        let values = |block| {
            let rows = figures(layout, block);
            let values = measures.iter().map(|it| {
                Some(rows.iter().find(|row| row.event == it.event)?.count?.round() as u64)
            });
            values.chain(time.iter().map(|_| Some(0))).collect::<Option<Vec<_>>>()
        };
        let by_key = block.parts.iter().map(|(key, part)| {
            let frames = key.texts(layout.selection.keys.len());
            Some(([frames, vec![target.name.clone()]].concat(), values(part)?))
        });
        let by_key = by_key.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        let Some(samples) =
            by_key.or_else(|| Some(vec![(vec![target.name.clone()], values(block)?)]))
        else {
            log(&format!(
                "note: {} is not in the profile, since its totals are unknown\n",
                inert::line(&target.to_string())
            ));
            continue;
        };
        for (stack, values) in samples {
            profile.add(&stack, &labels, values.into_iter());
        }
        let Some(view) = TimeView::of(block) else { continue };
        let key = view.keys().find(|&key| key == Dimension::Stack).or(view.keys().next());
        for part in key.into_iter().flat_map(|key| view.parts(key)) {
            let below = part.name.split(';').skip_while(|&name| name == target.shared_name);
            let stack: Vec<_> = [&*target.name].into_iter().chain(below).collect();
            if let Some(count) = part.row.count {
                profile.add(&stack, &labels, measures.iter().map(|_| 0).chain([count as u64]));
            }
        }
    }
    profile.finish()
}
