//! Moves what the kernel writes into files.

use std::{collections::BTreeMap, io, sync::Arc};

use anyhow::Result;

use super::{
    RecordPlan,
    encode::{Mmap2, Preamble, RecordView, records},
    history::{History, is_notice},
    host::{self, Bpf, BuildIds, MovedCode},
    output::{Losses, RecordingDestination, Writer},
    snapshot::Trimmer,
};
use crate::{
    base::{Process, Thread},
    output::{Closed, Notes},
    perf::{Capture, Drained},
    perfdata::{Conversion, Task},
};

/// Bounds on the sideband that is kept for snapshots. Within them, it is the AUX rings' total size.
const HISTORY_BYTES: (usize, usize) = (8 << 20, 256 << 20);

pub struct Recorder {
    pub capture: Capture,
    pub destination: RecordingDestination,
    pub losses: Losses,
    pub(super) build_ids: BuildIds,
    pub(super) moved: MovedCode,
    pub(super) bpf: Bpf,
    pub(super) history: History,
    counter_ids: BTreeMap<u64, usize>,
    flow: RecordSink,
    preamble: Arc<Preamble>,
    writer: Writer,
    /// The file's size once the history had first been written to it. `None` until then.
    told_size: Option<u64>,
    trimmer: Trimmer,
}

/// Where the kernel's records go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RecordSink {
    File,
    /// To the file, and to the history for the next file.
    Both,
    /// Only to the history, until the survey ends or a snapshot is taken. It keeps this many bytes.
    History(usize),
}

/// A file that is finished.
pub struct Written {
    pub name: String,
    pub bytes: u64,
    pub has_samples: bool,
}

impl Recorder {
    /// Sampling starts now or, for a command, with its `exec`.
    pub fn start(
        plan: &RecordPlan,
        mut destination: RecordingDestination,
        notes: &mut Notes,
    ) -> Result<Self> {
        // A FIFO blocks here until it has a reader, which must not keep SPE from others.
        let file = destination.create()?;
        let capture = Capture::open(&plan.record_config)?;
        let conversion = capture.time_conversion().map(records::time_conversion);
        let body = conversion.as_ref().map(|record| &record.bytes()[8..]);
        let trimmer = Trimmer::new(body.and_then(Conversion::of_record));
        let preamble = Arc::new(host::preamble(plan, conversion)?);
        let writer = Writer::start(file, destination.is_stream(), Arc::clone(&preamble))
            .map_err(|error| explain(&error, &destination))?;
        let sampled: usize = plan.record_config.events.iter().map(|event| event.cpus.len()).sum();
        let room = (sampled * plan.record_config.sizes.aux).clamp(HISTORY_BYTES.0, HISTORY_BYTES.1);
        let mut recorder = Self {
            counter_ids: capture.counter_ids()?,
            capture,
            destination,
            losses: Losses::default(),
            build_ids: BuildIds::new(),
            moved: MovedCode::default(),
            bpf: Bpf::default(),
            history: History::default(),
            flow: RecordSink::History(room),
            preamble,
            writer,
            told_size: None,
            trimmer,
        };
        recorder.survey(plan, notes)?;
        if plan.snapshots.is_none() {
            recorder.retell();
            recorder.end_round()?;
            recorder.flow = plan.rotation.map_or(RecordSink::File, |_| RecordSink::Both);
        }
        recorder.capture.start_sampling()?;
        Ok(recorder)
    }

    /// Gives the command a `comm`, since it is sampled briefly before the kernel reports its own.
    pub fn introduce(&mut self, process: Process) {
        let task = Task { process, thread: Thread(process.0) };
        let record = records::name(task, b"spe-agent", false);
        self.flow.pass(record.view(), &self.bpf, &mut self.writer, &mut self.history);
    }

    /// Empties each ring once.
    pub fn collect(&mut self) -> Result<()> {
        self.drain()?;
        for record in self.bpf.new_maps() {
            self.flow.pass(record.view(), &self.bpf, &mut self.writer, &mut self.history);
        }
        self.history.end_round(if let RecordSink::History(room) = self.flow { room } else { 0 });
        self.end_round()
    }

    pub(super) fn drain(&mut self) -> Result<()> {
        let Self { capture, losses, build_ids, moved, bpf, history, flow, writer, .. } = self;
        capture.drain(|cpu, drained| match drained {
            Drained::Record(words) if let Some(id) = RecordView(words).sampled_by() => {
                if let Some(&position) = self.counter_ids.get(&id) {
                    writer.sample(RecordView(words), position);
                }
            }
            Drained::Aux { position, bytes } => writer.aux(cpu, position, bytes),
            Drained::Record(words) => {
                let record = RecordView(words);
                losses.notice(record);
                bpf.notice(record);
                let identified = Mmap2::parse(record).map(|mut mapping| {
                    moved.restore(&mut mapping);
                    build_ids.identify(&mut mapping);
                    mapping.record().at(record.time())
                });
                flow.pass(identified.as_ref().map_or(record, |it| it.view()), bpf, writer, history);
            }
        })?;
        Ok(())
    }

    /// Writes the latest samples, with the sideband that they need.
    pub fn snapshot(&mut self) -> Result<()> {
        let rings = self.capture.snapshot()?;
        self.collect()?;
        self.capture.restart()?;
        let horizon = self.history.horizon();
        self.retell();
        for (cpu, bytes) in &rings {
            let (position, fresh) = self.trimmer.trim(*cpu, bytes, horizon);
            self.writer.aux(*cpu, position, fresh);
        }
        self.end_round()
    }

    fn retell(&mut self) {
        let Self { history, writer, bpf, .. } = self;
        history.retell(self.told_size.is_some(), |record| write(record, bpf, writer));
        bpf.forget_unused();
        self.told_size.get_or_insert(writer.size());
    }

    fn end_round(&mut self) -> Result<()> {
        self.writer.end_round().map_err(|error| explain(&error, &self.destination))
    }

    /// The file's size, without the header and the history that it starts with.
    pub fn fresh_bytes(&self) -> u64 {
        self.told_size.map_or(0, |told| self.writer.size() - told)
    }

    /// Finishes the file, and starts the next.
    pub fn rotate(&mut self) -> Result<Option<Written>> {
        let written = self.finish()?;
        let file = self.destination.create()?;
        self.told_size = None;
        self.writer = Writer::start(file, false, Arc::clone(&self.preamble))
            .map_err(|error| explain(&error, &self.destination))?;
        if self.flow == RecordSink::Both {
            self.retell();
            self.end_round()?;
        }
        Ok(written)
    }

    /// Finishes the file, even after an error. `None` if it was discarded or already finished.
    pub fn finish(&mut self) -> Result<Option<Written>> {
        let finished = self.writer.finish();
        // A file without a snapshot, or without room for samples, must not rotate another out.
        let is_useless =
            self.told_size.is_none() || self.writer.has_failed() && !self.writer.has_samples();
        if is_useless && self.destination.discard() {
            return Ok(None);
        }
        let name = self.destination.publish()?;
        finished.map_err(|error| explain(&error, &self.destination))?;
        Ok(name.map(|name| Written {
            name,
            bytes: self.writer.size(),
            has_samples: self.writer.has_samples(),
        }))
    }
}

impl RecordSink {
    fn pass(self, record: RecordView<'_>, bpf: &Bpf, writer: &mut Writer, history: &mut History) {
        if let Self::History(_) = self {
            return history.add(record);
        }
        write(record, bpf, writer);
        if self == Self::Both && !is_notice(record) {
            history.add(record);
        }
    }
}

fn write(record: RecordView<'_>, bpf: &Bpf, writer: &mut Writer) {
    writer.record(record, record.loaded_program().and_then(|id| bpf.program(id)));
}

fn explain(error: &io::Error, destination: &RecordingDestination) -> anyhow::Error {
    let advice = match error.kind() {
        io::ErrorKind::BrokenPipe => return Closed.into(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "make room, raise -c, or give --switch-output and --switch-max-files"
        }
        _ => "check -o",
    };
    anyhow::anyhow!("cannot write to {}: {error}; {advice}", destination.name())
}
