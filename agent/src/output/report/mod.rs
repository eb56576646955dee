//! Prints the report of a recording: as text, CSV or JSON, or as its stacks.

pub(super) mod annotation;
mod cachelines;
mod calls;
mod children;
mod columns;
mod csv;
mod derived;
pub(super) mod flame;
mod folded;
mod header;
mod json;
mod pprof;
mod remarks;
mod stats;
mod text;

use std::{borrow::Cow, io::Write, ops::RangeInclusive};

use anyhow::Result;
pub(super) use header::facts;
use rayon::prelude::*;
pub use remarks::Remarks;
pub(super) use remarks::{counted, losses};
use serde_json::Number;

use super::{file::Extensions, write_whole};
use crate::{
    base::Time,
    model::{CallSampling, Counts, Line, Outcome, RecordingProfile, Value, share},
};

/// Rows are formatted on all cores, this many to a task.
const ROWS_AT_ONCE: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportFormat {
    Text,
    Csv,
    Json,
    Folded,
    Html,
    Svg,
    Pprof,
}

impl Extensions for ReportFormat {
    fn extensions(&self) -> &'static [&'static str] {
        match self {
            Self::Text => &["txt"],
            Self::Csv => &["csv"],
            Self::Json => &["json"],
            Self::Folded => &["folded"],
            Self::Html => &["html", "htm"],
            Self::Svg => &["svg"],
            Self::Pprof => &["pb.gz", "pprof"],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportParts {
    Rows,
    HeaderAndRows,
    Header,
}

/// What is made of the table's rows.
#[derive(Clone, Copy)]
pub enum ReportView {
    Rows,
    /// Each function with its callees.
    Children,
    /// The table tells calls apart, and each function gets their estimate.
    Calls(CallSampling),
    /// The table's annotations take the place of its rows.
    Annotations,
    /// No rows, but the number of records of each type.
    Stats,
}

pub struct RecordingReport<'a> {
    pub name: &'a str,
    pub table: &'a RecordingProfile,
    pub outcome: &'a Outcome,
    pub remarks: &'a Remarks,
    /// The times of the first and the last sample.
    pub extent: Option<RangeInclusive<Time>>,
    pub parts: ReportParts,
    pub has_intervals: bool,
    pub view: ReportView,
    /// The most rows to show in each interval.
    pub limit: usize,
}

impl RecordingReport<'_> {
    pub fn print(&self, format: ReportFormat, out: &mut impl Write) -> Result<()> {
        match format {
            ReportFormat::Text => text::print(self, out),
            ReportFormat::Csv => csv::print(self, out),
            ReportFormat::Json => json::print(self, out),
            ReportFormat::Folded => folded::print(self, out),
            ReportFormat::Svg => write_whole(out, &(flame::draw(self.table).into_string() + "\n")),
            ReportFormat::Pprof => pprof::print(self, out),
            ReportFormat::Html => anyhow::bail!("a page is drawn from more than a report's rows"),
        }
    }

    /// The rows for CSV and JSON, unless they are the table's own.
    fn derived(&self) -> Option<derived::DerivedRows> {
        match self.view {
            ReportView::Children => Some(children::derived(self)),
            ReportView::Calls(sampling) => Some(calls::derived(self, sampling)),
            ReportView::Stats => Some(stats::derived(self)),
            ReportView::Rows | ReportView::Annotations => None,
        }
    }

    fn lines(&self) -> Vec<Line<'_>> {
        self.table.intervals().flat_map(|lines| lines.into_iter().take(self.limit)).collect()
    }
}

/// A row's keys, as the outermost frames of its stack.
fn frames_of_keys<'a>(
    table: &'a RecordingProfile,
    line: Line<'a>,
) -> impl Iterator<Item = Cow<'a, str>> {
    table.keys.iter().map(move |&key| match line.value(key) {
        Value::Text(name) => name.into(),
        Value::Number(Some(number)) => format!("{}={number}", key.name()).into(),
        Value::Address(Some(address)) => format!("{}={address:#x}", key.name()).into(),
        Value::Number(None) | Value::Address(None) => format!("{}=-", key.name()).into(),
    })
}

/// The latency that a row has lost, and its percentage of the interval's.
fn lost(table: &RecordingProfile, line: Line<'_>, counts: &Counts) -> (Option<u64>, Option<f64>) {
    let cycles = table.lost_cycles(counts);
    let [of_all, _] = line.cycles_of_all();
    (cycles, cycles.and_then(|cycles| percentage(cycles as f64, of_all)))
}

fn percentage(cycles: f64, of_all: u64) -> Option<f64> {
    share(cycles, of_all as f64).map(|part| (part * 1e6).round() / 1e4)
}

/// The names of [`stall_figures`] in CSV and JSON.
const STALL_NAMES: [&str; 8] = [
    "stall_cycles",
    "stall_pct",
    "slow_l1_cycles",
    "miss_cycles",
    "tlb_walk_cycles",
    "mean_issue_latency",
    "mean_translation_latency",
    "saturated",
];

/// The stall of `counts` with its percentage of `of_all`, its causes, and the parts of the latency.
fn stall_figures(table: &RecordingProfile, counts: &Counts, of_all: u64) -> [Option<Number>; 8] {
    let (stall, loads) = (table.stall(counts), counts.memory.loads(|_| true));
    let known = stall.and_then(|stall| stall.known_cycles());
    let whole = |cycles: f64| known.map(|_| (cycles as u64).into());
    let [slow_l1, misses, walks] = counts.memory.stall_causes().map(|cause| whole(cause.cycles));
    let mean = |mean| json::latency(mean).and_then(Number::from_f64);
    [
        known.and_then(whole),
        stall.and_then(|stall| percentage(stall.cycles, of_all)).and_then(Number::from_f64),
        slow_l1,
        misses,
        walks,
        mean(loads.mean_issue_latency()),
        mean(loads.mean_translation_latency()),
        stall.map(|stall| stall.saturated.into()),
    ]
}

/// Renders `lines` on all cores, and writes them in order. `render` is told if it has the first.
fn print_lines(
    out: &mut impl Write,
    lines: &[Line<'_>],
    render: impl Fn(&[Line<'_>], bool) -> Result<String> + Sync,
) -> Result<()> {
    let batches = lines.chunks(ROWS_AT_ONCE * 4 * rayon::current_num_threads());
    for (nth, batch) in batches.enumerate() {
        let parts = batch.par_chunks(ROWS_AT_ONCE).enumerate();
        let parts = parts.map(|(part, lines)| render(lines, nth == 0 && part == 0));
        parts.collect::<Result<Vec<_>>>()?.iter().try_for_each(|text| write_whole(out, text))?;
    }
    Ok(())
}
