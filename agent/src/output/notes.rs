//! Messages for the person at the terminal. They go to stderr, whatever the format.

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::{self, Write},
    mem,
    sync::{Mutex, MutexGuard},
};

use super::{
    Format,
    inert::printable,
    spool::{Spool, UnwrittenBytes},
    text,
    text_style::percent,
};
use crate::{base::Note, model::Report};

/// The share of one CPU's time above which probes get a warning.
const OVERHEAD_LIMIT: f64 = 0.05;
const MOST_KEPT: usize = 100;

/// The queue for stderr, which is set while no message may block on its reader.
static SPOOLED: Mutex<Option<Spooled>> = Mutex::new(None);

struct Spooled {
    spool: Spool,
    backlog: UnwrittenBytes,
    dropped: u64,
}

pub struct Notes {
    /// Beside perf's rows a message is a comment, which their parsers skip.
    prefix: &'static str,
    verbose: bool,
    /// Whether the reports themselves show the overhead and what was lost.
    reports_tell: bool,
    overhead_warned: bool,
    /// Notes wait here until the run starts, so that a failed start gives its error alone.
    held: Option<Vec<Note>>,
    told: Vec<Note>,
    said_once: BTreeSet<&'static str>,
}

impl Notes {
    pub fn new(format: &Format, verbose: bool) -> Self {
        let prefix = if format.is_perfs() { "# " } else { "" };
        Self {
            prefix,
            verbose,
            reports_tell: *format == Format::Text,
            overhead_warned: false,
            held: Some(Vec::new()),
            told: Vec::new(),
            said_once: BTreeSet::new(),
        }
    }

    /// Queues all later messages, so that none waits for the reader of stderr. Those still queued
    /// are lost when the process ends, unless [`Self::flush`] is awaited.
    pub fn never_block() -> io::Result<()> {
        *spooled() = Some(Spooled {
            spool: Spool::start()?,
            backlog: UnwrittenBytes::default(),
            dropped: 0,
        });
        Ok(())
    }

    pub async fn all_written() {
        if let Some(spool) = spool() {
            spool.flush().await;
        }
    }

    /// Waits until all messages are written, and has later ones written at once again.
    pub async fn flush() {
        Self::all_written().await;
        let dropped = spooled().take().map(|mut spooled| spooled.take_apology());
        log(&dropped.unwrap_or_default());
    }

    pub fn note(&mut self, message: impl Display) {
        self.add(Note::general(message));
    }

    pub fn add(&mut self, note: Note) {
        match &mut self.held {
            Some(held) => held.push(note),
            None => self.tell("note: ", note),
        }
    }

    /// Adds a note, unless this message has been given before.
    pub fn note_once(&mut self, message: &'static str) {
        if self.said_once.insert(message) {
            self.note(message);
        }
    }

    /// The first notes and warnings that have been shown, for a page to repeat.
    pub fn told(&self) -> &[Note] {
        &self.told
    }

    /// Shows the notes so far, and later ones as they come.
    pub fn release(&mut self) {
        self.held.take().into_iter().flatten().for_each(|note| self.add(note));
    }

    /// Hands over the notes that have not been released, for a screen to show.
    pub fn take_held(&mut self) -> Vec<Note> {
        self.held.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Shown under `-v`.
    pub fn detail(&self, message: impl Display) {
        if self.verbose {
            self.say("", message);
        }
    }

    /// Warns of the first interval in which the probes cost too much.
    pub fn check_overhead(&mut self, report: &Report) {
        let worst = report.worst_overhead().map_or(0.0, |(_, share)| share);
        if worst > OVERHEAD_LIMIT && !mem::replace(&mut self.overhead_warned, true) {
            let (took, limit) = (text::overhead(report), 100.0 * OVERHEAD_LIMIT);
            self.tell(
                "warning: ",
                Note::general(format_args!(
                    "{took}, above {limit}%; use --every or --max-overhead, or count less"
                )),
            );
        }
    }

    /// Notes the losses and the overhead at the end of a run, unless the text format shows them.
    pub fn conclude(&mut self, totals: &Report) {
        if self.reports_tell {
            return;
        }
        let lost: u64 = totals.blocks.values().map(|block| block.lost).sum();
        if lost > 0 {
            self.note(format_args!("{lost} calls were counted but not measured"));
        }
        let in_flight: u64 = totals.blocks.values().filter_map(|block| block.in_flight).sum();
        if in_flight > 0 {
            self.note(format_args!("{in_flight} calls had not ended"));
        }
        if let Some(coverage) = totals
            .blocks
            .values()
            .find(|block| block.was_detached())
            .and_then(|block| block.coverage)
        {
            let share = percent(coverage.share());
            self.note(format_args!(
                "the probes were attached for {share} of the time, so only figures per call are known; raise --max-overhead"
            ));
        } else if let Some(share) = totals.measured() {
            self.note(format_args!("counters were read on {} of the calls", percent(share)));
        }
        if let Some(line) = totals.sampling.as_ref().and_then(text::sampling_trouble) {
            self.note(line);
        }
        self.note(text::overhead(totals));
    }

    fn tell(&mut self, kind: &str, note: Note) {
        self.say(kind, &note);
        if self.told.len() < MOST_KEPT {
            self.told.push(note);
        }
    }

    fn say(&self, kind: &str, message: impl Display) {
        log(&format!("{}{kind}{message}\n", self.prefix));
    }
}

/// Writes to stderr. A message that nobody reads is no reason to stop.
pub fn log(text: &str) {
    let write = |text: &[u8]| _ = io::stderr().write_all(text);
    match &mut *spooled() {
        Some(spooled) if spooled.backlog.is_full() => spooled.dropped += 1,
        Some(spooled) => {
            let text = spooled.take_apology() + &printable(text);
            spooled.spool.push(text.into_bytes(), &spooled.backlog, write);
        }
        None => write(printable(text).as_bytes()),
    }
}

/// Passes on what the layers below `output` log, but nothing of other crates.
pub struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            log(&format!("{}\n", record.args()));
        }
    }

    fn flush(&self) {}
}

/// The spool that writes the messages, if there is one.
pub(super) fn spool() -> Option<Spool> {
    spooled().as_ref().map(|spooled| spooled.spool.clone())
}

fn spooled() -> MutexGuard<'static, Option<Spooled>> {
    SPOOLED.lock().expect("nothing panics under this lock")
}

impl Spooled {
    fn take_apology(&mut self) -> String {
        match mem::take(&mut self.dropped) {
            0 => String::new(),
            dropped => format!("# {dropped} messages were dropped, because stderr was not read\n"),
        }
    }
}
