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
    model::{Report, TargetStats},
    output::Notes,
    probe::Overwritten,
    profile::LOOK_EVERY,
    targets::{Target, TargetKind},
};

/// The longest interval without budget checks, during which a burst can exceed the budget.
const LONGEST_DOZE: Duration = Duration::from_secs(5);

/// A session that yields a report per interval. Dropping it detaches the probes.
pub struct IntervalStream {
    session: Session,
    ticker: Ticker,
    can_doze: bool,
}

/// One target of an [`IntervalStream`].
pub struct TargetHandle<'a> {
    pub slot: Slot,
    pub target: &'a Target,
    /// Why the target's probes were refused, if they were.
    pub refusal: Option<&'a str>,
    /// Can be false without a `refusal`: no attempt is made to probe a program without BTF.
    pub is_probed: bool,
    /// Whether programs that it has replaced are counted along with it.
    pub has_predecessors: bool,
}

impl IntervalStream {
    pub(super) fn start(
        mut session: Session,
        interval: Duration,
        notes: &mut Notes,
    ) -> Result<Self> {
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

    /// The slots of all targets but those in `kept`.
    pub fn all_but(&self, kept: &BTreeSet<Slot>) -> BTreeSet<Slot> {
        self.handles().map(|handle| handle.slot).filter(|slot| !kept.contains(slot)).collect()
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

    /// Removes targets. First ends the interval, so that they lose no call, and passes its report
    /// to `book`.
    pub(super) fn remove(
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

    /// Adds the targets that are not counted yet. `book` gets the interval that ends as they begin.
    /// After a failure, only a new stream can count them.
    pub(super) fn add(
        &mut self,
        mut targets: Vec<Target>,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        targets.retain(|target| self.slot_of(&target.code).is_none());
        if !targets.is_empty() {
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
        Ok(())
    }

    /// Ends the interval early if uprobes were reattached in it, since its calls are then unknown.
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
        self.session.sampler.as_ref().is_some_and(|it| it.feed.source().has_levels())
    }

    /// Whether an event found no free counter at the start. This session will never count it.
    pub fn is_starved(&self) -> bool {
        !self.session.counting.backend.counters().starved().is_empty()
    }

    /// Moves the probes to reloaded programs now, and returns each target's current code.
    pub fn follow(&mut self, notes: &mut Notes) -> impl Iterator<Item = &TargetKind> {
        self.session.tend(notes);
        self.session.attached_targets.iter().map(|attached| &attached.target.code)
    }

    /// Whether the probes have overspent their budget, and have yet to make up for it.
    pub fn is_in_debt(&self) -> bool {
        self.session.budget.as_ref().is_some_and(|budget| budget.governor.is_in_debt())
    }

    /// Whether the probes were detached for the budget's sake, and reattaching a target fails.
    pub fn is_stuck(&self) -> bool {
        self.session.budget.as_ref().is_some_and(|budget| budget.failed.is_some())
    }

    /// The next interval's report, or `None` once the filter's processes have ended. Cancel safe.
    pub async fn next(&mut self, notes: &mut Notes) -> Result<Option<Report>> {
        let report = match self.ticker.next(&mut self.session, notes).await? {
            Tick::Interval => self.session.interval(false, notes)?,
            Tick::ProcessesEnded => return Ok(None),
            Tick::Overwritten => return Err(Overwritten.into()),
        };

        // A stream runs for hours or months, so an idle one does not wake to check its budget.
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
