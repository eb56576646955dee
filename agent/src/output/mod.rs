//! Prints reports: as text, in perf's CSV and JSON, and in our own CSV and JSON Lines.

mod annotation;
pub mod cachelines;
pub mod compare;
#[cfg(test)]
mod compare_tests;
mod drill;
#[cfg(test)]
mod drill_tests;
pub mod export;
pub mod file;
mod histogram;
pub mod html;
pub mod inert;
mod labels;
mod listing;
mod live_comparison;
mod metrics;
#[cfg(test)]
mod metrics_tests;
mod notes;
pub mod packets;
mod parts;
#[cfg(test)]
mod parts_tests;
mod perf;
mod pprof;
mod pprof_run;
mod printer;
pub mod prometheus;
mod records;
pub mod report;
pub mod saved;
mod slow_calls;
mod spool;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod text_memory;
mod text_ranked;
mod text_style;
mod text_time;
mod text_totals;
pub mod top;
mod trace;

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, Result};
use inert::printable;
pub use listing::Listing;
pub use live_comparison::LiveComparison;
pub use notes::{Logger, Notes, log};
pub use printer::{Printer, Sink};
pub use text_style::estimate;
pub use text_totals::totals;

use crate::{
    base::{Cpu, CpuGroups},
    model::{Label, Report, Selection},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
    Json,
    Html,
    Pprof,
    /// The slow calls on a timeline, in the JSON of Chrome's traces.
    Trace,
    /// `-x`
    PerfCsv {
        separator: String,
    },
    /// `-j`
    PerfJson,
}

impl Format {
    /// The formats that a file's name can choose, the default first.
    pub const CHOICES: [Self; 5] = [Self::Text, Self::Csv, Self::Json, Self::Html, Self::Pprof];

    pub fn is_perfs(&self) -> bool {
        matches!(self, Self::PerfCsv { .. } | Self::PerfJson)
    }
}

impl file::Extensions for Format {
    fn extensions(&self) -> &'static [&'static str] {
        match self {
            Self::Text => &["txt"],
            Self::PerfCsv { separator } if separator == "\t" => &["tsv", "csv"],
            Self::Csv | Self::PerfCsv { .. } => &["csv"],
            Self::Json | Self::PerfJson => &["json", "jsonl", "ndjson"],
            Self::Html => &["html", "htm"],
            Self::Pprof => &["pb.gz", "pprof"],
            Self::Trace => &["json"],
        }
    }
}

/// How reports are to look.
#[expect(clippy::struct_excessive_bools, reason = "each stands for a flag")]
pub struct OutputOptions {
    pub format: Format,
    /// Whether perf's formats keep targets apart. The others always do.
    pub per_target: bool,
    /// The cgroup field that perf's formats have under `-G`.
    pub cgroup: Option<String>,
    /// Whether text has one table, with a line for each target.
    pub is_ranked: bool,
    /// Whether only metrics are shown, and whether perf's formats have a row for each thread.
    pub is_metric_only: bool,
    pub per_thread: bool,
    pub groups: CpuGroups,
    /// The words after `spe-agent stat`, for the advice on what to run next.
    pub typed: Vec<String>,
    /// The model of the host's CPUs.
    pub model: Option<String>,
    /// The zero of a timeline.
    pub started: jiff::Timestamp,
    pub targets: Vec<Label>,
    pub selection: Selection,
}

/// Which part of the run a report covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Period {
    /// An interval that ended this long after the start.
    Interval(Duration),
    /// All of a run that had no intervals.
    Run,
    /// All of a run, after its intervals.
    Summary,
}

impl Period {
    fn seconds(self) -> Option<f64> {
        match self {
            Self::Interval(time) => Some(time.as_secs_f64()),
            Self::Run | Self::Summary => None,
        }
    }
}

impl OutputOptions {
    /// What comes before the first report.
    fn header(&self, to_file: bool, continues_file: bool, now: &jiff::Zoned) -> String {
        let started = if to_file {
            format!("# started on {}\n\n", now.strftime("%a %b %e %T %Y"))
        } else {
            String::new()
        };
        match &self.format {
            Format::PerfCsv { separator } if self.is_metric_only => {
                started + &perf::metric_titles(self, separator)
            }
            Format::Text | Format::PerfCsv { .. } => started,
            Format::Csv if !continues_file => records::CSV_HEADER.to_owned(),
            Format::Trace => trace::HEADER.to_owned(),
            _ => String::new(),
        }
    }

    /// Such as ` on CPU 3`, or nothing for all CPUs.
    fn on(&self, cpu: Option<Cpu>) -> String {
        cpu.map_or_else(String::new, |cpu| format!(" on {}", self.groups.describe(cpu)))
    }

    fn render(&self, report: &Report, period: Period, now: jiff::Timestamp) -> Result<String> {
        Ok(match &self.format {
            Format::Text => text::render(self, report, period)?,
            Format::Csv => records::csv(self, report, period, now)?,
            Format::Json => records::json(self, report, period, now)?,
            Format::PerfCsv { separator } => perf::csv(self, report, period, separator),
            Format::PerfJson => perf::json(self, report, period),
            Format::Trace => trace::render(self, report, period),
            // The page covers all intervals at once, and a profile is no text, so the printer builds those.
            Format::Html | Format::Pprof => String::new(),
        })
    }
}

/// Whoever read the output has gone, which ends the run but is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct Closed;

/// One write and a flush, so that a reader never waits on half an interval.
pub fn write_whole(stream: &mut impl Write, text: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
    match stream.write_all(text.as_ref()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => result.context("cannot write the output"),
    }
}
