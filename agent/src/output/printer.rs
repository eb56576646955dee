//! Writes the reports of a live run, without ever waiting for their reader.

mod sink;

use std::{
    fs::File,
    future,
    sync::{Arc, Mutex},
};

use anyhow::Result;
pub use sink::Sink;
use tokio::sync::oneshot;

use super::{
    Format, LiveComparison, OutputOptions, Period,
    compare::CompareFormat,
    html, notes, pprof_run, records,
    spool::{Spool, UnwrittenBytes},
};
use crate::model::Report;

pub struct Printer {
    pub layout: OutputOptions,
    spool: Spool,
    backlog: UnwrittenBytes,
    most_at_once: usize,
    /// `None` once a write has failed, so that no later one leaves a gap behind it.
    open: Arc<Mutex<Option<Open>>>,
    failure: oneshot::Receiver<anyhow::Error>,
    /// The column count of a CSV file that is appended to, which an older release may have begun.
    columns: Option<usize>,
    pub page: Option<html::RunPage>,
    pub comparison: Option<LiveComparison>,
    has_failed_gate: bool,
}

/// The sink, and the channel that reports its first failed write.
type Open = (Sink, oneshot::Sender<anyhow::Error>);

impl Printer {
    pub fn open(layout: OutputOptions, file: Option<Sink>) -> Result<Self> {
        let mut sink = file.unwrap_or(match layout.format {
            Format::Csv | Format::Json | Format::Html | Format::Trace => Sink::Stdout,
            _ => Sink::Stderr,
        });
        let continued = sink.continued().filter(|_| layout.format == Format::Csv);
        let columns = continued.and_then(|path| records::columns_of(File::open(path).ok()?));
        let header = layout.header(sink.is_named(), continued.is_some(), &jiff::Zoned::now());
        sink.begin(header)?;
        // If notes and reports go to the same file, one spool keeps them in order.
        let shared = notes::spool().filter(|_| sink.is_shared_with_stderr());
        let (fail, failure) = oneshot::channel();
        Ok(Self {
            spool: shared.map_or_else(Spool::start, Ok)?,
            backlog: UnwrittenBytes::default(),
            most_at_once: sink.most_at_once(),
            open: Arc::new(Mutex::new(Some((sink, fail)))),
            failure,
            columns,
            comparison: None,
            has_failed_gate: false,
            page: (layout.format == Format::Html).then(html::RunPage::default),
            layout,
        })
    }

    /// Whether rows keep the columns of `--by`, and that of `--per-socket` and its like. They may
    /// not when appended to an older file.
    pub fn has_columns(&self, has_keys: bool) -> bool {
        let needed = records::COLUMNS_OF_KEYS + usize::from(!self.layout.groups.kind.is_empty());
        self.columns.is_none_or(|columns| {
            columns >= needed || !has_keys && self.layout.groups.kind.is_empty()
        })
    }

    /// Whether so much waits for the reader that no more should be printed for now.
    pub fn is_behind(&self) -> bool {
        self.backlog.is_full()
    }

    /// A gauge that can be read while the printer is being flushed.
    pub fn unwritten_bytes(&self) -> impl Fn() -> usize + use<> {
        let backlog = self.backlog.clone();
        move || backlog.bytes()
    }

    pub fn print(&mut self, report: &Report, period: Period) -> Result<()> {
        if self.layout.format == Format::Pprof {
            self.send(pprof_run::render(&self.layout, report)?);
            return Ok(());
        }
        let mut text = match &mut self.page {
            Some(page) => page.render(&self.layout, report, period),
            None => self.layout.render(report, period, jiff::Timestamp::now())?,
        };
        if let Some(columns) = self.columns {
            text = records::narrowed(&text, columns)?;
        }
        text.as_bytes().chunks(self.most_at_once).for_each(|piece| self.send(piece.to_vec()));
        if period.seconds().is_some() && self.layout.format == Format::Text {
            self.compare(report, false)?;
        }
        Ok(())
    }

    /// Compares the totals of the run, if that was asked for, and has the gate judge them.
    pub fn conclude(&mut self, totals: &Report) -> Result<()> {
        self.compare(totals, true)
    }

    pub fn has_failed_gate(&self) -> bool {
        self.has_failed_gate
    }

    fn compare(&mut self, report: &Report, is_total: bool) -> Result<()> {
        let Some(live) = &self.comparison else { return Ok(()) };
        let comparison = live.of(&self.layout, report, is_total)?;
        self.has_failed_gate |= comparison.has_failed();
        let text = comparison.render(CompareFormat::Text)? + "\n";
        // The other formats have no place for it.
        if self.layout.format == Format::Text {
            text.as_bytes().chunks(self.most_at_once).for_each(|piece| self.send(piece.to_vec()));
        } else {
            notes::log(&text);
        }
        Ok(())
    }

    fn send(&self, bytes: Vec<u8>) {
        let open = Arc::clone(&self.open);
        self.spool.push(bytes, &self.backlog, move |bytes| {
            let mut open = open.lock().expect("nothing panics under this lock");
            let Some((mut sink, fail)) = open.take() else { return };
            match sink.write(bytes) {
                Ok(()) => *open = Some((sink, fail)),
                Err(error) => _ = fail.send(error),
            }
        });
    }

    /// Waits for a write to fail, and returns the error only once. It is cancel-safe.
    pub async fn failure(&mut self) -> anyhow::Error {
        if !self.failure.is_terminated()
            && let Ok(error) = (&mut self.failure).await
        {
            return error;
        }
        future::pending().await
    }

    /// Waits until all is written.
    pub async fn flush(&mut self) -> Result<()> {
        self.spool.flush().await;
        self.failure.try_recv().map_or(Ok(()), Err)
    }
}
