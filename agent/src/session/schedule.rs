//! Drives a run with printed output: decides when it ends, and what is printed then.

use std::{ffi::OsString, mem, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;
use tokio::{
    signal::unix::{self, SignalKind},
    time::{self, Instant},
};

use super::{
    Session,
    alarm::Alarm,
    child::{Child, killed_by},
    ticker::{Tick, Ticker, or_never},
};
use crate::{
    model::{Report, TargetStats, compare::Comparison},
    output::{Notes, Period, Printer},
    probe::Overwritten,
    sys::interruption,
};

/// How long the readers of the output and of the notes may each stall, once a signal has come.
const LONGEST_STALL: Duration = Duration::from_secs(5);

const LONGEST_BATCH: Duration = Duration::from_secs(1);
const BATCHES_OF_AN_INTERVAL: u32 = 8;

pub struct Schedule {
    pub interval: Option<Duration>,
    pub interval_count: Option<u64>,
    pub timeout: Option<Duration>,
    /// How long to leave uncounted at the start.
    pub delay: Option<Duration>,
    pub summary: bool,
    pub command: Vec<OsString>,
    /// How often to run the command.
    pub runs: u32,
}

/// Catches SIGINT and SIGTERM before anything is attached, so an early signal ends the run cleanly.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    has_come: bool,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        [Signal::SIGINT, Signal::SIGTERM].into_iter().try_for_each(interruption::heed)?;
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            has_come: false,
        })
    }

    pub async fn next(&mut self) -> Signal {
        let signal = tokio::select! {
            _ = self.interrupt.recv() => Signal::SIGINT,
            _ = self.terminate.recv() => Signal::SIGTERM,
        };
        self.has_come = true;
        signal
    }

    /// Awaits `reading`. Returns `None` if, after a signal, `unread` stays the same for `LONGEST_STALL`.
    pub async fn wait_for<F: Future>(
        &mut self,
        reading: F,
        unread: impl Fn() -> usize,
    ) -> Option<F::Output> {
        let impatience = async {
            if !self.has_come {
                self.next().await;
            }
            let mut before = None;
            while before.replace(unread()) != before {
                time::sleep(LONGEST_STALL).await;
            }
        };
        tokio::select! {
            output = reading => Some(output),
            () = impatience => None,
        }
    }
}

#[derive(Clone, Copy)]
enum RunEnd {
    /// The timeout, the last interval, or the end of the processes that were counted.
    Planned,
    Signalled(Signal),
    CommandExited(u8),
    Overwritten,
}

impl Schedule {
    /// Runs to the end, and returns the exit status. The command may have been `started` already.
    pub async fn run(
        &self,
        (session, started): (Session, Option<Child>),
        mut printer: Printer,
        signals: &mut Signals,
        notes: &mut Notes,
    ) -> Result<u8> {
        let status = Box::pin(self.measure((session, started), &mut printer, signals, notes)).await;
        let unwritten = printer.unwritten_bytes();
        let flushed = signals.wait_for(printer.flush(), &unwritten).await.unwrap_or_else(|| {
            Err(anyhow!(
                "up to {} bytes of the output are lost, because its reader has stalled; write to a file",
                unwritten()
            ))
        });
        let status = status.map(|status| {
            if status == 0 && printer.has_failed_gate() { Comparison::FAILED } else { status }
        });
        status.and_then(|status| flushed.map(|()| status))
    }

    async fn measure(
        &self,
        (mut session, started): (Session, Option<Child>),
        printer: &mut Printer,
        signals: &mut Signals,
        notes: &mut Notes,
    ) -> Result<u8> {
        notes.release();
        // The notes belong before whatever the command prints.
        _ = time::timeout(LONGEST_STALL, Notes::all_written()).await;
        session.counting.longest_batch = Some(
            self.interval
                .map_or(LONGEST_BATCH, |it| LONGEST_BATCH.min(it / BATCHES_OF_AN_INTERVAL)),
        );
        let start = session.begin()?;
        let mut child = if started.is_some() { started } else { Child::start(&self.command)? };
        let ending = self.count(&mut session, start, printer, signals, child.as_mut(), notes).await;
        let signal = match ending {
            Ok(RunEnd::Signalled(signal)) => signal,
            _ => Signal::SIGTERM,
        };
        if let Some(child) = &child {
            child.signal(signal);
        }
        // The probes are detached at once, however long the command takes to end.
        session.detach();
        drop(session);

        if let Ok(RunEnd::CommandExited(status)) = ending {
            return Ok(status);
        }
        let Some(child) = &mut child else { return ending.map(|_| 0) };
        let status = child.wait_briefly().await;
        if status.is_none() {
            notes.note(format_args!("the command is still running after {signal}"));
        }
        Ok(match ending? {
            RunEnd::Signalled(_) => status.unwrap_or(killed_by(signal as i32)),
            _ => 0,
        })
    }

    async fn count(
        &self,
        session: &mut Session,
        start: Instant,
        printer: &mut Printer,
        signals: &mut Signals,
        mut child: Option<&mut Child>,
        notes: &mut Notes,
    ) -> Result<RunEnd> {
        let mut start = start;
        if let Some(delay) = self.delay {
            let ending = sit_out(session, delay, signals, child.as_deref_mut(), notes).await?;
            if let Some(ending) = ending {
                notes.note("the run ended before --delay was over, so nothing was counted");
                ensure!(!matches!(ending, RunEnd::Overwritten), Overwritten);
                return Ok(ending);
            }
            session.interval(false, notes)?;
            (session.start, start) = (session.interval_start, session.interval_start);
        }
        let timeout = self.timeout.map(|after| Alarm::every(start, after)).transpose()?;
        let mut ticker = Ticker::start(session, self.interval, notes)?;
        let mut totals = Report::default();
        // The intervals that the reader has had no room for, joined into one.
        let mut unprinted = None::<Report>;
        let (mut ticks, mut runs) = (0, 0);
        let ending = loop {
            let ending = tokio::select! {
                biased;
                signal = signals.next() => Some(RunEnd::Signalled(signal)),
                error = printer.failure() => return Err(error),
                status = or_never(child.as_mut().map(|child| child.wait())) => Some(RunEnd::CommandExited(status?)),
                expired = or_never(timeout.as_ref().map(Alarm::ring)) => Some(expired.map(|()| RunEnd::Planned)?),
                tick = ticker.next(session, notes) => match tick? {
                    Tick::Interval if printer.is_behind() => {
                        notes.note_once("intervals are joined while the reader of the output is behind");
                        let report = session.interval(false, notes)?;
                        notes.check_overhead(&report);
                        *unprinted.get_or_insert_default() += report;
                        continue;
                    }
                    Tick::Interval => {
                        ticks += 1;
                        (Some(ticks) == self.interval_count).then_some(RunEnd::Planned)
                    }
                    Tick::ProcessesEnded if child.is_some() => continue,
                    Tick::ProcessesEnded => Some(RunEnd::Planned),
                    Tick::Overwritten => Some(RunEnd::Overwritten),
                },
            };
            let has_exited =
                matches!(ending, Some(RunEnd::CommandExited(_))) && session.filter.command;
            if has_exited || ending.is_some() && session.filter.has_ended() {
                session.await_last_switches()?;
            }
            runs += u32::from(self.runs > 1 && ending.is_some());
            let goes_on =
                matches!(ending, Some(RunEnd::CommandExited(0))) && (1..self.runs).contains(&runs);
            let ending = ending.filter(|_| !goes_on);
            let mut report = session.interval(ending.is_some(), notes)?;
            if self.runs > 1 {
                report.blocks.values_mut().for_each(TargetStats::end_run);
            }
            if let Some(last) = child.as_deref_mut().filter(|_| goes_on) {
                *last = Child::start(&self.command)?.context("there is no command to repeat")?;
            }
            if let Some(earlier) = unprinted.take() {
                let later = mem::replace(&mut report, earlier);
                report += later;
            }
            if self.interval.is_some() {
                printer.print(&report, Period::Interval(totals.duration + report.duration))?;
            }
            notes.check_overhead(&report);
            totals += report;
            if let Some(ending) = ending {
                break ending;
            }
        };

        if runs > 0 {
            totals.blocks.values_mut().for_each(|block| block.runs = runs);
            if runs < self.runs || !matches!(ending, RunEnd::CommandExited(0)) {
                notes.note(format_args!(
                    "run {runs} of {} failed or was cut short, and is in the means",
                    self.runs
                ));
            }
        }
        if let Some(page) = &mut printer.page {
            page.notes = notes.told().to_vec();
        }
        // perf's parsers expect no totals after intervals unless they asked for them.
        let interrupted =
            matches!(ending, RunEnd::Signalled(_)) && !printer.layout.format.is_perfs();
        if self.interval.is_none() {
            printer.print(&totals, Period::Run)?;
        } else if self.summary || interrupted {
            printer.print(&totals, Period::Summary)?;
        }
        printer.conclude(&totals)?;
        notes.conclude(&totals);
        ensure!(!matches!(ending, RunEnd::Overwritten), Overwritten);
        Ok(ending)
    }
}

/// Keeps the session going for `delay`. Returns why the run has ended, if it has.
async fn sit_out(
    session: &mut Session,
    delay: Duration,
    signals: &mut Signals,
    mut child: Option<&mut Child>,
    notes: &mut Notes,
) -> Result<Option<RunEnd>> {
    let mut ticker = Ticker::start(session, Some(delay), notes)?;
    loop {
        return Ok(tokio::select! {
            biased;
            signal = signals.next() => Some(RunEnd::Signalled(signal)),
            status = or_never(child.as_mut().map(|child| child.wait())) => Some(RunEnd::CommandExited(status?)),
            tick = ticker.next(session, notes) => match tick? {
                Tick::Interval => None,
                Tick::ProcessesEnded if child.is_some() => continue,
                Tick::ProcessesEnded => Some(RunEnd::Planned),
                Tick::Overwritten => Some(RunEnd::Overwritten),
            },
        });
    }
}
