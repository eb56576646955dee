//! The page of a live run. Intervals are gathered, and the totals end it.

use std::{collections::BTreeMap, time::Duration};

use super::{
    page::{MemorySection, Page, PageSection, PageSubject},
    target::{TargetPage, per_call},
    timeline::{MOST_SLICES, Slice, Timeline},
    words,
};
use crate::{
    base::{Note, Topic},
    model::{
        Report, Scope, Selected, Status, TargetCpu,
        rows::{self, MemoryView},
    },
    output::{
        OutputOptions, Period, metrics,
        report::counted,
        table::{Cell, Column, Table},
        text,
    },
};

const MOST_TARGETS: usize = 500;
/// How many targets get charts and tables of their own.
const MOST_SUBJECTS: usize = 8;
const INTERVAL: Duration = Duration::from_millis(100);
/// Where few calls are measured, a short interval would often have none.
const THINNED_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RunPage {
    /// The notes and warnings that were shown during the run.
    pub notes: Vec<Note>,
    pub facts: Vec<(String, String)>,
    seconds: f64,
    timelines: BTreeMap<TargetCpu, Timeline>,
}

impl RunPage {
    /// The length of the timeline's intervals in a run without `-I`.
    pub fn interval(timeout: Option<Duration>, is_thinned: bool) -> Duration {
        let shortest = if is_thinned { THINNED_INTERVAL } else { INTERVAL };
        shortest.max(timeout.unwrap_or_default() / MOST_SLICES as u32)
    }

    /// Returns an empty string for an interval, and the page for the totals.
    pub fn render(&mut self, layout: &OutputOptions, report: &Report, period: Period) -> String {
        if let Period::Interval(_) = period {
            self.gather(report);
            return String::new();
        }
        self.draw(layout, report)
    }

    fn gather(&mut self, interval: &Report) {
        let seconds = self.seconds..self.seconds + interval.duration.as_secs_f64();
        self.seconds = seconds.end;
        for (&place, block) in &interval.blocks {
            let Some(memory) = &block.memory else { continue };
            let view = MemoryView { block, memory, scope: Scope::Total };
            let stats = memory.stats(Scope::Total);
            let gaps = Status::lost_samples() | Status::DETACHED;
            let is_incomplete = view.is_unknown() || view.status(&stats.all).intersects(gaps);
            let slice = Slice { seconds: seconds.clone(), loads: stats.by_level(), is_incomplete };
            self.timelines.entry(place).or_default().push(slice);
        }
    }

    fn draw(&self, layout: &OutputOptions, totals: &Report) -> String {
        let mut targets: Vec<_> = totals
            .blocks
            .iter()
            .map(|(&place, block)| TargetPage { layout, place, block })
            .collect();
        targets.sort_by(|a, b| {
            b.stall().total_cmp(&a.stall()).then(b.block.calls.cmp(&a.block.calls))
        });
        let is_alone = targets.len() == 1;
        let subject = |target: &TargetPage<'_>| PageSubject {
            name: (!is_alone).then(|| target.name()),
            ..target.subject(self.memory(target), totals.contention.as_ref())
        };
        let mut summary = vec![words::seconds(totals.duration.as_secs_f64())];
        summary.extend(
            totals.sampling.map(|it| counted(it.records, &format!("{} record", it.source))),
        );
        summary.push(text::overhead(totals));

        let lost_calls = totals.blocks.values().map(|block| block.lost).sum();
        let mut losses = vec![(lost_calls, "lost call")];
        losses.extend(totals.sampling.iter().flat_map(|it| {
            [
                (it.truncations, "truncation"),
                (it.collisions, "collision"),
                (it.damaged_records, "damaged record"),
            ]
        }));
        let listed: Vec<_> = losses.iter().map(|&(count, what)| counted(count, what)).collect();
        Page {
            command: "stat",
            title: if is_alone {
                targets[0].name()
            } else {
                counted(layout.targets.len() as u64, "target")
            },
            summary,
            losses: listed.join(", "),
            has_losses: losses.iter().any(|&(count, _)| count > 0),
            warnings: totals.sampling.iter().filter_map(text::sampling_trouble).collect(),
            notes: self
                .notes
                .iter()
                .map(Note::to_string)
                .chain(metrics::bottleneck(layout, totals))
                .collect(),
            targets: (!is_alone).then(|| overview(layout, &targets)),
            subjects: targets.iter().take(MOST_SUBJECTS).map(subject).collect(),
            facts: self.facts.clone(),
        }
        .draw()
    }

    fn memory(
        &self,
        &TargetPage { place, block, .. }: &TargetPage<'_>,
    ) -> PageSection<MemorySection> {
        let Some(memory) = &block.memory else {
            let why = self.notes.iter().find(|note| note.topic == Topic::NoMemoryLevels);
            return Err(why.map_or("SPE was left off.".into(), |why| format!("There are {why}.")));
        };
        let (view, stats) =
            (MemoryView { block, memory, scope: Scope::Total }, memory.stats(Scope::Total));
        if view.is_unknown() {
            return Err(format!("The levels are unknown ({}).", view.status(&stats.all)));
        }
        if stats.load_operations() == 0.0 {
            return Err("SPE sampled no load here; run longer, or lower --spe-period.".into());
        }
        let timeline = self.timelines.get(&place).filter(|it| it.slices().len() > 1).cloned();
        Ok(MemorySection {
            unit: "estimated loads",
            total: *stats,
            timeline: timeline
                .ok_or("The run had one interval; give a shorter one with -I.".into()),
            timeline_remark: String::new(),
            latencies: memory.latencies.clone(),
        })
    }
}

/// A row for each target.
fn overview(layout: &OutputOptions, targets: &[TargetPage<'_>]) -> Table {
    let has_levels = targets.iter().any(|target| target.block.memory.is_some());
    let events = &layout.selection.events;
    let mut columns = vec![Column::text("Target"), Column::number("Calls"), Column::number("Lost")];
    columns.extend(events.iter().map(|event| Column::number(&event.label)));
    columns.extend(layout.selection.metrics.iter().map(|it| Column::Number(metrics::title(it))));
    columns.extend(has_levels.then_some(Column::Bar));
    columns.push(Column::text("Status"));
    let row = |target: &TargetPage<'_>| {
        let of_calls = [Selected::Calls, Selected::LostCalls].map(|it| target.row(it)?.count);
        let counts = rows::events(&layout.selection, target.block, Scope::Total);
        let mut cells = vec![Cell::Name(target.name(), String::new())];
        cells.extend(of_calls.map(|count| Cell::of(count, words::whole)));
        cells.extend(events.iter().map(|event| {
            counts.iter().find(|row| row.event == event.label).map_or(Cell::Nothing, per_call)
        }));
        cells.extend(rows::metrics(&layout.selection, target.block).iter().map(metrics::value));
        cells.extend(
            has_levels.then(|| target.loads().map_or(Cell::Unknown, |it| Cell::Bar(it.by_level()))),
        );
        let status = counts.iter().fold(target.block.status(), |all, row| all | row.status);
        cells.push(Cell::Text(status.to_string()));
        cells
    };
    let mut remarks = Vec::new();
    if targets.len() > MOST_TARGETS {
        remarks
            .push(format!("Left out: {}.", counted((targets.len() - MOST_TARGETS) as u64, "row")));
    }
    if targets.len() > MOST_SUBJECTS {
        remarks.push(format!(
            "Only the first {MOST_SUBJECTS}, by stall and then by calls, are shown below."
        ));
    }
    Table {
        label: "Targets".to_owned(),
        columns,
        rows: targets.iter().take(MOST_TARGETS).map(row).collect(),
        sorted_by: None,
        remark: remarks.join(" "),
    }
}
