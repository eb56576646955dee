//! A run that has no end of its own: one report after another, for a screen or a server.

use std::time::Duration;

use anyhow::Result;

use super::{
    Session,
    ticker::{Tick, Ticker},
};
use crate::{
    event::Selection,
    output::Notes,
    probe::Overwritten,
    profile::Report,
    target::{Code, Label},
};

/// A burst can outrun the budget for as long as the session dozes.
const LONGEST_DOZE: Duration = Duration::from_secs(5);

/// The probes go when it is dropped.
pub struct Feed {
    session: Session,
    ticker: Ticker,
    can_doze: bool,
}

impl Feed {
    pub fn start(mut session: Session, interval: Duration, notes: &mut Notes) -> Result<Self> {
        session.begin()?;
        let ticker = Ticker::start(&mut session, Some(interval), notes)?;
        let can_doze = session.budget.is_some() && interval <= LONGEST_DOZE;
        Ok(Self { session, ticker, can_doze })
    }

    /// Each target in the order of its slot, with the kernel's reason if it took no probes for it.
    pub fn targets(&self) -> impl Iterator<Item = (&Label, Option<&str>)> {
        self.session.watches.iter().map(|watch| (&watch.target.label, watch.refusal.as_deref()))
    }

    pub fn selection(&self) -> &Selection {
        self.session.selection()
    }

    /// In the same order. A program without BTF has no probes, though the kernel was not asked.
    pub fn are_probed(&self) -> impl Iterator<Item = bool> {
        self.session.watches.iter().map(|watch| watch.hook.is_some())
    }

    pub fn has_spe(&self) -> bool {
        self.session.sampler.is_some()
    }

    /// Whether an event found no free counter at the start. This session will never count it.
    pub fn is_starved(&self) -> bool {
        !self.session.counting.meter.counters.starved().is_empty()
    }

    /// Moves the probes to reloaded programs now, and gives what each target then is.
    pub fn follow(&mut self, notes: &mut Notes) -> impl Iterator<Item = &Code> {
        self.session.tend(notes);
        self.session.watches.iter().map(|watch| &watch.target.code)
    }

    /// Whether the probes have taken time that they have yet to pay back.
    pub fn is_in_debt(&self) -> bool {
        self.session.budget.as_ref().is_some_and(|budget| budget.governor.is_in_debt())
    }

    /// Whether the probes were detached for the budget's sake, and one target will not take them back.
    pub fn is_stuck(&self) -> bool {
        self.session.budget.as_ref().is_some_and(|budget| budget.failed.is_some())
    }

    /// Gives nothing once the processes of the filter have ended. Nothing is lost if it is cancelled.
    pub async fn next(&mut self, notes: &mut Notes) -> Result<Option<Report>> {
        let report = match self.ticker.next(&mut self.session, notes).await? {
            Tick::Interval => self.session.interval(false, notes)?,
            Tick::ProcessesEnded => return Ok(None),
            Tick::Overwritten => return Err(Overwritten.into()),
        };

        // It runs for hours or months, so an idle one does not wake to look at its budget.
        let Self { session, ticker, can_doze } = self;
        if *can_doze {
            let due = session.steer(notes)?;
            let was_idle = report.blocks.values().all(|block| block.all_calls() == Some(0));
            ticker.steering = if was_idle && session.doze()? { None } else { Some(due) };
        }
        Ok(Some(report))
    }

    /// Gives what has happened since the last report.
    pub fn finish(mut self, notes: &mut Notes) -> Result<Report> {
        self.session.interval(false, notes)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.session.detach();
    }
}
