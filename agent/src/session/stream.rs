//! A run that has no end of its own: one report after another, for a screen or a server.

use std::{collections::BTreeSet, panic, thread, time::Duration};

use anyhow::Result;

use super::{
    Session,
    attached::AttachedTarget,
    ticker::{Tick, Ticker},
};
use crate::{
    base::Slot,
    event::Selection,
    output::Notes,
    probe::Overwritten,
    profile::{LOOK_EVERY, Report, TargetStats},
    targets::{Target, TargetKind},
};

/// A burst can outrun the budget for as long as the session dozes.
const LONGEST_DOZE: Duration = Duration::from_secs(5);

/// The probes go when it is dropped.
pub struct IntervalStream {
    session: Session,
    ticker: Ticker,
    can_doze: bool,
}

/// One of its targets.
pub struct TargetHandle<'a> {
    pub slot: Slot,
    pub target: &'a Target,
    /// The kernel's reason, if it took no probes for it.
    pub refusal: Option<&'a str>,
    /// A program without BTF has no probes, though the kernel was not asked.
    pub is_probed: bool,
    /// Whether programs that it has replaced are counted along with it.
    pub has_predecessors: bool,
}

impl IntervalStream {
    pub fn start(mut session: Session, interval: Duration, notes: &mut Notes) -> Result<Self> {
        session.begin()?;
        let ticker = Ticker::start(&mut session, Some(interval), notes)?;
        let can_doze = session.budget.is_some() && interval <= LONGEST_DOZE;
        Ok(Self { session, ticker, can_doze })
    }

    pub fn handles(&self) -> impl Iterator<Item = TargetHandle<'_>> {
        self.session.attached_targets.iter().map(|attached| TargetHandle {
            slot: attached.slot,
            target: &attached.target,
            refusal: attached.refusal.as_deref(),
            is_probed: attached.hook.is_some(),
            has_predecessors: attached.has_predecessors(),
        })
    }

    /// The slot that counts this code.
    pub fn slot_of(&self, code: &TargetKind) -> Option<Slot> {
        self.session
            .attached_targets
            .iter()
            .find(|attached| attached.counts(code))
            .map(|attached| attached.slot)
    }

    /// Runs slow `work` on another thread, and keeps to the budget meanwhile.
    pub fn meanwhile<T: Send>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send,
        notes: &mut Notes,
    ) -> Result<T> {
        thread::scope(|scope| {
            let worker = thread::Builder::new().spawn_scoped(scope, work)?;
            while !worker.is_finished() {
                thread::sleep(LOOK_EVERY);
                self.session.keep_up(notes)?;
            }
            worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
        })
    }

    /// Ends the interval early, so that they lose no call, and gives its report to `book`.
    pub fn remove(
        &mut self,
        slots: &BTreeSet<Slot>,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        if !slots.is_empty() {
            book(self.session.interval(false, notes)?);
            self.session.remove(slots, notes)?;
            self.book_if_disturbed(book, notes)?;
        }
        Ok(())
    }

    /// Adds those that are not counted yet, and returns whether there were any. `book` gets the
    /// interval that ends as they begin. After a failure, only a new stream can count them.
    pub fn add(
        &mut self,
        mut targets: Vec<Target>,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<bool> {
        targets.retain(|target| self.slot_of(&target.code).is_none());
        let has_newcomers = !targets.is_empty();
        if has_newcomers {
            // Their uprobes can displace the others' for a moment.
            if targets.iter().any(|target| target.code.user().is_some()) {
                book(self.session.interval(false, notes)?);
            }
            self.session.add(targets, notes)?;
            book(self.session.interval(false, notes)?);
            self.session.begin_newcomers()?;
            self.ticker.adapt(&self.session)?;
        }
        self.session.attached_targets.iter_mut().for_each(AttachedTarget::accept_replacement);
        Ok(has_newcomers)
    }

    /// Keeps the interval short in which calls are unknown because uprobes were set anew.
    fn book_if_disturbed(
        &mut self,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        if self.session.attached_targets.iter().any(AttachedTarget::was_reattached) {
            book(self.session.interval(false, notes)?);
        }
        Ok(())
    }

    pub fn selection(&self) -> &Selection {
        self.session.selection()
    }

    pub fn has_spe(&self) -> bool {
        self.session.sampler.is_some()
    }

    /// Whether an event found no free counter at the start. This session will never count it.
    pub fn is_starved(&self) -> bool {
        !self.session.counting.probe_set.counters.starved().is_empty()
    }

    /// Moves the probes to reloaded programs now, and gives what each target then is.
    pub fn follow(&mut self, notes: &mut Notes) -> impl Iterator<Item = &TargetKind> {
        self.session.tend(notes);
        self.session.attached_targets.iter().map(|attached| &attached.target.code)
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
            let was_idle = report.blocks.values().all(TargetStats::is_idle);
            ticker.steering = if was_idle && session.doze()? { None } else { Some(due) };
        }
        Ok(Some(report))
    }

    /// Gives what has happened since the last report.
    pub fn finish(mut self, notes: &mut Notes) -> Result<Report> {
        self.session.interval(false, notes)
    }
}

impl Drop for IntervalStream {
    fn drop(&mut self) {
        self.session.detach();
    }
}
