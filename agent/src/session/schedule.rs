//! A run that is printed: decides when it ends, and what is printed then.

use std::{
    ffi::OsString,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::{
    Session,
    alarm::Alarm,
    child::{Child, killed_by},
    ticker::{Tick, Ticker, or_never},
};
use crate::{
    output::{Notes, Period, Printer},
    profile::Report,
};

pub struct Schedule {
    pub interval: Option<Duration>,
    pub interval_count: Option<u64>,
    pub timeout: Option<Duration>,
    pub summary: bool,
    pub command: Vec<OsString>,
}

/// Made before anything is attached, so that an early signal still ends the run in order.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::SIGINT,
            _ = self.terminate.recv() => Signal::SIGTERM,
        }
    }
}

#[derive(Clone, Copy)]
enum Ending {
    /// The timeout, the last interval, or the end of the processes that were counted.
    Planned,
    Signalled(Signal),
    CommandExited(u8),
}

impl Schedule {
    /// Runs to the end, and returns the exit status.
    pub async fn run(
        &self,
        mut session: Session,
        mut printer: Printer,
        mut signals: Signals,
        notes: &mut Notes,
    ) -> Result<u8> {
        notes.release();
        let start = session.begin()?;
        let mut child = Child::start(&self.command)?;
        let ending = self
            .count(&mut session, start, &mut printer, &mut signals, child.as_mut(), notes)
            .await;
        let signal = match ending {
            Ok(Ending::Signalled(signal)) => signal,
            _ => Signal::SIGTERM,
        };
        if let Some(child) = &child {
            child.signal(signal);
        }
        // The targets are let go at once, however long the command takes to end.
        session.detach();
        drop(session);

        if let Ok(Ending::CommandExited(status)) = ending {
            return Ok(status);
        }
        let Some(child) = &mut child else { return ending.map(|_| 0) };
        let status = child.wait_briefly().await;
        if status.is_none() {
            notes.note(format_args!("the command is still running after {signal}"));
        }
        Ok(match ending? {
            Ending::Signalled(_) => status.unwrap_or(killed_by(signal as i32)),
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
    ) -> Result<Ending> {
        let timeout = self.timeout.map(|after| Alarm::every(start, after)).transpose()?;
        let mut ticker = Ticker::start(session, self.interval)?;
        let mut totals = Report::default();
        let mut ticks = 0;
        let ending = loop {
            let ending = tokio::select! {
                biased;
                signal = signals.next() => Some(Ending::Signalled(signal)),
                status = or_never(child.as_mut().map(|child| child.wait())) => Some(Ending::CommandExited(status?)),
                rung = or_never(timeout.as_ref().map(Alarm::ring)) => Some(rung.map(|()| Ending::Planned)?),
                tick = ticker.next(session, notes) => match tick? {
                    Tick::Interval => {
                        ticks += 1;
                        (Some(ticks) == self.interval_count).then_some(Ending::Planned)
                    }
                    Tick::ProcessesEnded if child.is_some() => continue,
                    Tick::ProcessesEnded => Some(Ending::Planned),
                },
            };
            let has_exited =
                matches!(ending, Some(Ending::CommandExited(_))) && session.filter.command;
            if has_exited || ending.is_some() && session.filter.has_ended() {
                session.await_last_switches()?;
            }
            let report = session.interval(ending.is_some(), notes)?;
            if self.interval.is_some() {
                printer.print(&report, Period::Interval(totals.duration + report.duration))?;
            }
            notes.check_overhead(&report);
            totals += report;
            if let Some(ending) = ending {
                break ending;
            }
        };

        printer.page.iter_mut().for_each(|page| page.notes = notes.told().to_vec());
        // perf's parsers expect no totals after intervals unless they asked for them.
        let interrupted =
            matches!(ending, Ending::Signalled(_)) && !printer.layout.format.is_perfs();
        if self.interval.is_none() {
            printer.print(&totals, Period::Run)?;
        } else if self.summary || interrupted {
            printer.print(&totals, Period::Summary)?;
        }
        notes.conclude(&totals);
        Ok(ending)
    }
}
