//! The page of a recording.

use std::ops::{Range, RangeInclusive};

use indexmap::IndexSet;

use super::{
    page::{MemorySection, Page, PageSection, PageSubject, RankedItem, RankingSection, Tile},
    timeline::{Slice, Timeline},
    words,
};
use crate::{
    base::Time,
    model::{
        Dimension, Gap, Intervals, Line, Overview, Rank, RecordingProfile, Sliced, Value, share,
    },
    output::{
        annotation::WHOLE_FUNCTION,
        report::{RecordingReport, Remarks, annotation, counted, facts, flame, losses},
    },
};

/// The limit on a table's rows, whatever `--limit` says.
const MOST_ROWS: usize = 2000;

impl Overview {
    pub fn draw(&self, report: &RecordingReport<'_>) -> String {
        let RecordingReport { outcome, remarks, table, .. } = *report;
        let (host, trouble, damage) =
            (&outcome.header.host, &outcome.trouble, &outcome.findings.damage);
        let mut summary: Vec<_> =
            [&host.name, &host.architecture].into_iter().flatten().cloned().collect();
        summary
            .extend(report.extent.iter().map(|it| words::seconds(between(*it.start(), *it.end()))));
        let hits = [(table.total.records, "SPE record"), (table.total.samples(), "sample")];
        let hits = hits.into_iter().filter(|&(count, _)| count > 0);
        summary.extend(hits.map(|(count, what)| counted(count, what)));
        let filtered_out = Some(outcome.findings.filtered_out).filter(|&count| count > 0);
        summary.extend(
            filtered_out.map(|count| format!("{} filtered out", words::whole(count as f64))),
        );

        let facts = facts(report).into_iter().filter_map(|(name, fact)| {
            Some((name.replace('_', " "), fact?.to_string())).filter(|(_, value)| !value.is_empty())
        });
        let of_lines = Remarks::default().with_rows(&self.lines, outcome).notes;
        let notes: IndexSet<_> = remarks.notes.iter().cloned().chain(of_lines).collect();
        let of_rings = [trouble.lost, trouble.lost_samples, trouble.truncated, trouble.collisions];
        Page {
            command: "report",
            title: report.name.to_owned(),
            summary,
            losses: losses(outcome),
            has_losses: of_rings != [0; 4] || damage.records > 0 || damage.bytes > 0,
            warnings: remarks.warnings.clone(),
            notes: notes.into_iter().collect(),
            targets: None,
            subjects: vec![self.subject(report)],
            facts: facts.collect(),
        }
        .draw()
    }

    fn subject(&self, report: &RecordingReport<'_>) -> PageSubject {
        let has_functions = report.table.keys.contains(&Dimension::Sym);
        let rows = if has_functions {
            ranking(report, report.table, Dimension::Sym, "Functions", "Function")
        } else {
            let key = report.table.keys[0];
            ranking(report, report.table, key, &format!("By {}", key.name()), key.name())
        };
        let mut lines = ranking(report, &self.lines, Dimension::Line, "Source lines", "Line");
        let gaps = self.lines.intervals().flatten().map(|line| line.gap(Dimension::Line));
        if let Some([first, ..]) = gaps.collect::<Option<Vec<_>>>().as_deref() {
            lines.entries = Err(format!("No source line is known: {}.", first.explanation()));
        }
        let memory = self.memory(report);
        let mut tiles: Vec<_> = memory.iter().flat_map(MemorySection::tiles).collect();
        let costliest: [Option<Tile>; 2] = [
            rows.tile("Costliest function").filter(|_| has_functions),
            lines.tile("Costliest line"),
        ];
        tiles.extend(costliest.into_iter().flatten());
        let listing = |it| {
            let mut table =
                annotation::table(it, &self.lines, &report.outcome.header, WHOLE_FUNCTION);
            table.rows.truncate(MOST_ROWS);
            table
        };
        PageSubject {
            tiles,
            memory: Some(memory),
            rankings: vec![rows, lines],
            listings: self.lines.annotations.iter().map(listing).collect(),
            flame_graph: self.stacks.as_ref().map(flame::draw),
            ..PageSubject::default()
        }
    }

    fn memory(&self, report: &RecordingReport<'_>) -> PageSection<MemorySection> {
        let total = &report.table.total;
        if total.memory.load_records() == 0 {
            return Err(if report.outcome.findings.filtered_out > 0 {
                "The filters leave no load."
            } else {
                "The recording has no loads. They take Arm SPE, or the data sources of perf mem."
            }
            .into());
        }
        let timeline = self.timeline.as_ref().map(Sliced::timeline);
        let timed = timeline.iter().flat_map(Timeline::slices).flat_map(|it| it.loads).sum::<f64>();
        let untimed = Some(total.memory.load_records() - timed as u64).filter(|&loads| loads > 0);
        let remarks = [
            untimed.map(|loads| format!("Left out: {} without a time.", counted(loads, "load"))),
            self.timeline.as_ref().and_then(|it| {
                (it.periods.len() > 1).then(|| "Only the periods of --time are counted.".to_owned())
            }),
        ];
        Ok(MemorySection {
            unit: "sampled loads",
            total: total.memory,
            timeline: match timeline.filter(|_| timed > 0.0) {
                None => Err(
                    "No load has a time; record with ts_enable=1 and -T, and without --clockid."
                        .into(),
                ),
                Some(it) if it.slices().len() < 2 => Err("All loads are in one interval.".into()),
                Some(timeline) => Ok(timeline),
            },
            timeline_remark: remarks.into_iter().flatten().collect::<Vec<_>>().join(" "),
            latencies: self.latencies.clone(),
        })
    }
}

/// `first` names a row, and the table's other keys go beside it.
fn ranking(
    report: &RecordingReport<'_>,
    table: &RecordingProfile,
    first: Dimension,
    title: &str,
    noun: &'static str,
) -> RankingSection {
    let lines: Vec<_> = table.intervals().flatten().collect();
    let shown = lines.len().min(report.limit).min(MOST_ROWS);
    let entry = |&line: &Line<'_>| {
        let others =
            table.keys.iter().filter(|&&key| key != first).map(|&key| match line.value(key) {
                Value::Text(text) => text.to_owned(),
                _ => format!("{} {}", key.name(), text(line, key)),
            });
        let why = line.gap(first).or(line.unknown().map(Gap::Symbol));
        let why = why.map(|gap| gap.word().to_owned());
        RankedItem {
            name: text(line, first),
            detail: others.chain(why).collect::<Vec<_>>().join(" · "),
            weight: share(line.weight() as f64, table.rank.of(&table.total) as f64),
            memory: line.counts().memory,
        }
    };
    RankingSection {
        title: title.to_owned(),
        noun,
        weight: match table.rank {
            Rank::Stall => None,
            Rank::Latency => Some("Miss latency".to_owned()),
            Rank::Records => Some("Share".to_owned()),
            Rank::Event(event) => Some(event.name.to_owned()),
            Rank::Sampled(event) => Some(report.outcome.header.events.name(event).to_owned()),
        },
        total: table.total.memory,
        entries: match shown {
            0 => Err("There are no samples to rank.".to_owned()),
            _ => Ok(lines[..shown].iter().map(entry).collect()),
        },
        left_out: lines.len() - shown,
    }
}

impl Sliced {
    fn timeline(&self) -> Timeline {
        let Intervals { start, nanoseconds } = self.intervals;
        let mut timeline = Timeline::default();
        for from in (start.0..=self.end.0).step_by(nanoseconds.get() as usize).map(Time) {
            let loads = self.loads.get(&from).copied().unwrap_or_default();
            let to = Time(from.0.saturating_add(nanoseconds.get())).min(self.end);
            let seconds = Range { start: between(start, from), end: between(start, to) };
            let covers =
                |period: &RangeInclusive<Time>| period.contains(&from) && period.contains(&to);
            let is_incomplete = !self.periods.is_empty() && !self.periods.iter().any(covers);
            timeline.push(Slice { seconds, loads, is_incomplete });
        }
        timeline
    }
}

fn between(start: Time, end: Time) -> f64 {
    Time(end.0 - start.0).seconds()
}

fn text(line: Line<'_>, key: Dimension) -> String {
    match line.value(key) {
        Value::Text(text) => text.to_owned(),
        Value::Number(Some(number)) => number.to_string(),
        Value::Address(Some(address)) => format!("{address:#x}"),
        Value::Number(None) | Value::Address(None) => "unknown".to_owned(),
    }
}
