//! Decides when rings are drained, when a file ends, and when the run does.

use std::{
    io,
    process::{self, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::HumanBytes;
use nix::sys::signal::Signal;
use tokio::{runtime::Handle, task};

use super::{
    RecordPlan, Trigger,
    output::{Losses, RecordingDestination},
    recorder::{Recorder, Written},
    signals::{self, RecordSignals},
};
use crate::{
    output::{self, Notes},
    perf::RecordScope,
    session::{Alarm, Child, killed_by, or_never},
};

/// A recorder that is killed loses about this much.
const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// With more SPE events than this, periodic flushes take too many system calls and are skipped. A
/// thread's event is still flushed whenever the thread leaves a CPU.
const MOST_FLUSHED_EVENTS: usize = 1024;

#[derive(Clone, Copy)]
enum RecordEnd {
    ProcessesEnded,
    Signalled(Signal),
    CommandExited(u8),
}

struct RecordRun<'a> {
    plan: &'a RecordPlan,
    recorder: Recorder,
    child: Option<Child>,
}

/// Runs to the end, and returns the exit status.
pub async fn run(plan: &RecordPlan, notes: &mut Notes) -> Result<u8> {
    let mut signals = RecordSignals::catch()?;
    let runtime = Handle::current();
    // A command inherits its events from the thread that starts it, which has to end then.
    let start = || {
        let _context = runtime.enter();
        RecordRun::start(plan, notes)
    };
    let started = thread::scope(|scope| scope.spawn(start).join());
    let mut run = started.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;

    let ending = run.record(&mut signals, notes).await;
    let ending = ending.and_then(|ending| run.conclude().map(|()| ending));
    let signal = match ending {
        Ok(RecordEnd::Signalled(signal)) => signal,
        _ => Signal::SIGTERM,
    };
    if let Some(child) = &run.child {
        child.signal(signal);
    }
    let finished = run.recorder.finish().map(|written| run.announce(written));
    warn_of(run.recorder.losses);
    if let Some(cpus) = run.recorder.capture.missed_cpus().ok().filter(|cpus| !cpus.is_empty()) {
        output::log(&format!(
            "warning: nothing was recorded on CPUs {cpus} after they went offline or came online\n"
        ));
    }
    // Release SPE at once, however long the command takes to end.
    let RecordRun { mut child, recorder, .. } = run;
    drop(recorder);

    let status = match &mut child {
        Some(child) => child.wait_briefly().await,
        None => Some(0),
    };
    if status.is_none() {
        notes.note(format_args!("the command is still running after {signal}"));
    }
    let ending = ending?;
    finished?;
    Ok(match ending {
        RecordEnd::CommandExited(status) => status,
        RecordEnd::Signalled(_) => status.unwrap_or(killed_by(signal as i32)),
        RecordEnd::ProcessesEnded => 0,
    })
}

impl<'a> RecordRun<'a> {
    fn start(plan: &'a RecordPlan, notes: &mut Notes) -> Result<Self> {
        let most_files = plan.rotation.and_then(|rotation| rotation.most_files);
        let destination =
            RecordingDestination::new(&plan.output, plan.rotation.is_some(), most_files)?;
        if destination.is_stream() {
            signals::exit_on_the_second()?;
        }
        let output = if destination.is_stream() { io::stderr().into() } else { Stdio::inherit() };
        let mut recorder = Recorder::start(plan, destination, notes)?;
        let child = Child::start_with(&plan.command, output, "put commas between the ids of -p")?;
        if let Some(process) = child.as_ref().and_then(Child::process)
            && plan.record_config.scope == RecordScope::Command
        {
            recorder.introduce(process);
        }
        Ok(Self { plan, recorder, child })
    }

    async fn record(
        &mut self,
        signals: &mut RecordSignals,
        notes: &mut Notes,
    ) -> Result<RecordEnd> {
        self.begin(notes)?;
        let (start, trigger) = (Instant::now(), self.plan.rotation.map(|it| it.trigger));
        let flushes = Alarm::every(start.into(), FLUSH_EVERY)?;
        let rotations = match trigger {
            Some(Trigger::Time(every)) => Some(Alarm::every(start.into(), every)?),
            _ => None,
        };
        let takes_snapshots = self.plan.snapshots.is_some();
        let is_flushed =
            !takes_snapshots && self.recorder.capture.spe_events() <= MOST_FLUSHED_EVENTS;
        loop {
            // Behind a slow writer a flush is always due, and the runtime would never see a signal.
            task::yield_now().await;
            let is_due = tokio::select! {
                biased;
                signal = signals.next() => {
                    if signal != Signal::SIGUSR2 {
                        return Ok(RecordEnd::Signalled(signal));
                    }
                    if takes_snapshots {
                        self.recorder.snapshot()?;
                        self.tell("took a snapshot");
                    }
                    trigger == Some(Trigger::Signal)
                }
                status = or_never(self.child.as_mut().map(Child::wait)) => return Ok(RecordEnd::CommandExited(status?)),
                rung = or_never(rotations.as_ref().map(Alarm::ring)) => rung.map(|()| true)?,
                rung = flushes.ring() => {
                    rung?;
                    if is_flushed {
                        self.recorder.capture.restart()?;
                    }
                    false
                }
                woken = self.recorder.capture.wakeup() => woken.map(|()| false)?,
            };
            self.recorder.collect()?;
            if self.child.is_none() && self.plan.filter.has_ended() {
                return Ok(RecordEnd::ProcessesEnded);
            }
            let size = self.recorder.fresh_bytes();
            if is_due || matches!(trigger, Some(Trigger::Size(most)) if size >= most) {
                self.recorder.capture.restart()?;
                self.recorder.collect()?;
                let written = self.recorder.rotate()?;
                self.announce(written);
            }
        }
    }

    /// Replaces an existing file, now that the run is sure to start, and says that it has.
    fn begin(&mut self, notes: &mut Notes) -> Result<()> {
        if let Some(old) = self.recorder.destination.install()? {
            let name = self.recorder.destination.name();
            notes.note(format_args!("the earlier {name} is now {}", old.display()));
        }
        if self.plan.snapshots.is_some() {
            notes.note(format_args!("recording; `kill -USR2 {}` takes a snapshot", process::id()));
        } else if self.child.is_none() {
            notes.note("recording; Ctrl-C ends it");
        }
        if !self.plan.is_quiet {
            notes.release();
        }
        Ok(())
    }

    /// Takes what is left in the rings.
    fn conclude(&mut self) -> Result<()> {
        self.recorder.capture.stop_sampling()?;
        if self.plan.snapshots.is_some_and(|snapshots| snapshots.at_end) {
            self.recorder.snapshot()
        } else {
            self.recorder.collect()
        }
    }

    fn announce(&self, written: Option<Written>) {
        let Some(Written { name, bytes, has_samples }) = written else { return };
        let lack = match (has_samples, self.plan.snapshots) {
            (true, _) => "",
            (false, Some(_)) => {
                ", without samples; send SIGUSR2 for a snapshot, or give --snapshot=e"
            }
            (false, None) => ", without samples",
        };
        self.tell(&format!("wrote {} to {name}{lack}", HumanBytes(bytes)));
    }

    fn tell(&self, message: &str) {
        if !self.plan.is_quiet {
            output::log(&format!("{message}\n"));
        }
    }
}

fn warn_of(Losses { records, truncations }: Losses) {
    if truncations > 0 {
        output::log(&format!(
            "warning: SPE dropped samples {truncations} times for lack of room; raise -c, or -m ,SIZE\n"
        ));
    }
    if records > 0 {
        output::log(&format!(
            "warning: {records} records were dropped, so some samples may be missing or misplaced; raise -m\n"
        ));
    }
}
