//! Keeps a session on the right targets for `top` and `serve`, each of which has its own [`Policy`].
//!
//! Nothing is counted between two sessions, so targets change within one whenever possible.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{IntervalStream, Session};
use crate::{base::Slot, model::Report, output::Notes, targets::Targets};

/// However fast targets change, setting up takes no more than one part in this many of the time.
const SET_UP_PAUSE_FACTOR: u32 = 10;

/// Decides which targets a session is to have.
pub trait Policy {
    /// What has to change after the interval of `last`, if anything.
    fn need(
        &mut self,
        stream: &mut IntervalStream,
        last: &Report,
        pace: LastChange,
        notes: &mut Notes,
    ) -> Option<Need>;

    /// Searches for the targets to have from now on.
    fn choose(&mut self, stream: &mut IntervalStream, notes: &mut Notes) -> Result<Choice>;

    /// Learns which targets the stream has after a change, and which of them were refused.
    fn adopt(&mut self, stream: &IntervalStream, notes: &mut Notes) -> Result<()>;
}

pub enum Need {
    /// The targets are to be chosen again. These slots are detached before that, because probes
    /// keep a program or a deleted file alive, and the search must not find what only they keep.
    OtherTargets(BTreeSet<Slot>),
    /// Only a new session will do.
    Renewal,
}

pub struct Choice {
    pub unwanted: BTreeSet<Slot>,
    /// The targets to add. Those that the session has already are passed over.
    pub targets: Targets,
}

/// When the targets last changed, and how long that took.
#[derive(Clone, Copy)]
pub struct LastChange {
    ended: Instant,
    took: Duration,
}

pub struct Supervisor {
    pub stream: IntervalStream,
    pace: LastChange,
}

impl LastChange {
    fn of_change_since(asked: Instant) -> Self {
        Self { ended: Instant::now(), took: asked.elapsed() }
    }

    /// Whether `times` the length of the last change has passed since, and at least `least`.
    pub fn has_waited(self, times: u32, least: Duration) -> bool {
        self.ended.elapsed() >= least.max(times * self.took)
    }
}

impl Supervisor {
    /// Starts counting. `asked` is when setting up began, or `None` if the first change need not wait.
    pub fn start(
        session: Session,
        interval: Duration,
        asked: Option<Instant>,
        notes: &mut Notes,
    ) -> Result<Self> {
        let stream = IntervalStream::start(session, interval, notes)?;
        Ok(Self { stream, pace: LastChange::of_change_since(asked.unwrap_or_else(Instant::now)) })
    }

    /// Asks the policy what has to change, unless the last change was too recent.
    pub fn need(
        &mut self,
        policy: &mut impl Policy,
        last: &Report,
        notes: &mut Notes,
    ) -> Option<Need> {
        if !self.pace.has_waited(SET_UP_PAUSE_FACTOR, Duration::ZERO) {
            return None;
        }
        policy.need(&mut self.stream, last, self.pace, notes)
    }

    /// Meets a [`Need::OtherTargets`]. `book` gets the reports of the intervals that this cuts
    /// short. After a failure, only a new session can count the targets.
    pub fn retarget(
        &mut self,
        policy: &mut impl Policy,
        detached_first: &BTreeSet<Slot>,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        let asked = Instant::now();
        self.stream.remove(detached_first, book, notes)?;
        let choice = policy.choose(&mut self.stream, notes)?;
        self.apply(policy, choice, book, notes)?;
        self.pace = LastChange::of_change_since(asked);
        Ok(())
    }

    /// Like [`Self::retarget`], for a choice that is already made. The targets that stay lose no call.
    pub fn apply(
        &mut self,
        policy: &mut impl Policy,
        Choice { unwanted, targets }: Choice,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        self.stream.remove(&unwanted, book, notes)?;
        self.stream.add(targets.list, book, notes)?;
        for note in targets.notes {
            notes.note(note);
        }
        policy.adopt(&self.stream, notes)
    }
}
