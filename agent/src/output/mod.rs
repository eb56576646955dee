//! Prints reports: as text, in perf's CSV and JSON, and in our own CSV and JSON Lines.

pub mod cachelines;
mod callers;
#[cfg(test)]
mod callers_tests;
mod drill;
#[cfg(test)]
mod drill_tests;
pub mod export;
mod histogram;
pub mod html;
pub mod inert;
mod labels;
mod listing;
mod notes;
pub mod packets;
mod perf;
mod progress;
pub mod report;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod text_memory;
pub mod top;

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
pub use listing::Listing;
use notes::printable;
pub use notes::{Notes, log};
pub use progress::Progress;

use crate::{event::Selection, profile::Report, target::Label};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
    Json,
    Html,
    /// `-x`
    PerfCsv {
        separator: String,
    },
    /// `-j`
    PerfJson,
}

impl Format {
    pub fn is_perfs(&self) -> bool {
        matches!(self, Self::PerfCsv { .. } | Self::PerfJson)
    }
}

/// How reports are to look.
pub struct Layout {
    pub format: Format,
    /// Whether perf's formats keep targets apart. The others always do.
    pub per_target: bool,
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

impl Layout {
    /// What comes before the first report.
    fn header(&self, to_file: bool, continues_file: bool) -> String {
        match self.format {
            Format::Text | Format::PerfCsv { .. } if to_file => {
                format!("# started on {}\n\n", jiff::Zoned::now().strftime("%a %b %e %T %Y"))
            }
            Format::Csv if !continues_file => table::CSV_HEADER.to_owned(),
            _ => String::new(),
        }
    }

    fn render(&self, report: &Report, period: Period, now: jiff::Timestamp) -> Result<String> {
        Ok(match &self.format {
            Format::Text => text::render(self, report, period)?,
            Format::Csv => table::csv(self, report, period, now)?,
            Format::Json => table::json(self, report, period, now)?,
            Format::PerfCsv { separator } => perf::csv(self, report, period, separator),
            Format::PerfJson => perf::json(self, report, period),
            // It is of all intervals at once, so the printer keeps it.
            Format::Html => String::new(),
        })
    }
}

/// Whoever read the output has gone, which ends the run but is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct Closed;

pub struct Printer {
    pub layout: Layout,
    stream: Box<dyn Write>,
    /// Those of a CSV file that is being continued, which an earlier release may have begun.
    columns: Option<usize>,
    pub page: Option<html::Run>,
}

impl Printer {
    pub fn open(layout: Layout, file: Option<&Path>, append: bool) -> Result<Self> {
        let mut continues_file = false;
        let mut stream: Box<dyn Write> = match file {
            Some(path) => {
                let file = File::options()
                    .create(true)
                    .write(true)
                    .append(append)
                    .truncate(!append)
                    .open(path);
                let file =
                    file.with_context(|| format!("cannot write to {}; check -o", path.display()))?;
                continues_file = file.metadata()?.len() > 0;
                Box::new(file)
            }
            None if matches!(layout.format, Format::Csv | Format::Json | Format::Html) => {
                Box::new(io::stdout())
            }
            None => Box::new(io::stderr()),
        };
        write_whole(&mut stream, &layout.header(file.is_some(), continues_file))?;
        let continued = file.filter(|_| continues_file && layout.format == Format::Csv);
        let page = (layout.format == Format::Html).then(html::Run::default);
        Ok(Self { columns: continued.and_then(table::columns_of), page, layout, stream })
    }

    /// Whether all of each row is written.
    pub fn has_all_columns(&self) -> bool {
        self.columns.is_none_or(|columns| columns == table::CSV_HEADER.split(',').count())
    }

    pub fn print(&mut self, report: &Report, period: Period) -> Result<()> {
        let mut text = match &mut self.page {
            Some(page) => page.render(&self.layout, report, period),
            None => self.layout.render(report, period, jiff::Timestamp::now())?,
        };
        if let Some(columns) = self.columns {
            text = table::narrowed(&text, columns)?;
        }
        write_whole(&mut self.stream, &text)
    }
}

/// One write and a flush, so that a reader never waits on half an interval.
pub fn write_whole(stream: &mut impl Write, text: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
    match stream.write_all(text.as_ref()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => result.context("cannot write the output"),
    }
}
