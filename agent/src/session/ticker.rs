//! Does a session's chores when they are due, and says when an interval is over.

use std::{future, mem, time::Duration};

use anyhow::Result;
use tokio::{
    task,
    time::{self, Instant},
};

use super::{Session, alarm::Alarm};
use crate::{output::Notes, perf::CpuNews, probe::Overwritten, profile::POLL_EVERY};

/// How often to look for reloaded programs and ended processes.
const TEND_EVERY: Duration = Duration::from_millis(100);

pub struct Ticker {
    intervals: Option<Alarm>,
    polls: Option<Alarm>,
    chores: Option<Alarm>,
    /// Hotplug uevents. Where a sandbox forbids them, CPUs are checked only once per interval.
    cpu_news: Option<CpuNews>,
    /// When the session is next to be steered.
    pub steering: Option<Instant>,
}

pub enum Tick {
    Interval,
    /// The processes of `-p` and `-t` have ended.
    ProcessesEnded,
    /// A probed file was written to, and all uprobes have been taken out.
    Overwritten,
}

impl Ticker {
    /// The session must have begun.
    pub fn start(
        session: &mut Session,
        interval: Option<Duration>,
        notes: &mut Notes,
    ) -> Result<Self> {
        let cpu_news = session.host.cpu_news();
        // Nobody listened while the session was set up.
        session.follow_cpus(true, notes)?;
        let alarm = |every: Option<Duration>| {
            every.map(|every| Alarm::every(session.start, every)).transpose()
        };
        Ok(Self {
            intervals: alarm(interval)?,
            polls: alarm(session.sampler.is_some().then_some(POLL_EVERY))?,
            chores: alarm(session.needs_tending().then_some(TEND_EVERY))?,
            cpu_news,
            steering: session.first_steering(),
        })
    }

    /// Resets the timers after the session's targets have changed.
    pub fn adapt(&mut self, session: &Session) -> Result<()> {
        let chores = session.needs_tending().then(|| Alarm::every(session.start, TEND_EVERY));
        (self.chores, self.steering) = (chores.transpose()?, session.first_steering());
        Ok(())
    }

    /// Does the chores that are due until the next [`Tick`]. Cancel safe.
    pub async fn next(&mut self, session: &mut Session, notes: &mut Notes) -> Result<Tick> {
        // If intervals take longer than they last, one is always due and nothing below ever waits.
        // The runtime must still get to see signals and timers, and the chores must be done.
        task::yield_now().await;
        let mut has_chores = self.chores.as_ref().map_or(Ok(false), Alarm::has_rung)?;
        loop {
            if mem::take(&mut has_chores) {
                if is_overwritten(session, notes)? {
                    return Ok(Tick::Overwritten);
                }
                session.tend(notes);
                if session.filter.has_ended() {
                    return Ok(Tick::ProcessesEnded);
                }
            }
            let steering = self
                .steering
                .filter(|_| self.intervals.is_none() || !session.has_nothing_to_steer());
            tokio::select! {
                biased;
                () = or_never(session.user.as_mut().map(|user| user.leases.next_break())) => {
                    if is_overwritten(session, notes)? {
                        return Ok(Tick::Overwritten);
                    }
                }
                () = or_never(steering.map(time::sleep_until)) => {
                    self.steering = Some(session.steer(notes)?);
                }
                news = or_never(self.cpu_news.as_ref().map(CpuNews::next)) => {
                    news?;
                    session.follow_cpus(true, notes)?;
                }
                rung = or_never(self.intervals.as_ref().map(Alarm::ring)) => {
                    rung?;
                    return Ok(Tick::Interval);
                }
                rung = or_never(self.chores.as_ref().map(Alarm::ring)) => {
                    rung?;
                    has_chores = true;
                }
                rung = or_never(self.polls.as_ref().map(Alarm::ring)) => {
                    rung?;
                    if let Some(sampler) = &mut session.sampler {
                        sampler.poll()?;
                    }
                }
            }
        }
    }
}

fn is_overwritten(session: &mut Session, notes: &mut Notes) -> Result<bool> {
    match session.yield_to_writers(notes) {
        Err(error) if error.is::<Overwritten>() => Ok(true),
        result => result.map(|()| false),
    }
}

pub async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => future::pending().await,
    }
}
