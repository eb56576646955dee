//! Removes a round's targets and adds others, while the rest count on.

use std::{collections::BTreeSet, time::Instant};

use anyhow::{Result, bail, ensure};

use super::{Member, PATIENCE, RetainedTargets, Round, UPKEEP_AFTER};
use crate::{
    base::Slot,
    model::Report,
    output::{Notes, prometheus::MOST_PLACES},
    serve::watcher::{Survey, TargetRequest, TargetWatcher, Tolerance},
    session::TargetHandle,
    targets::{Filter, Target, TargetVersion, Targets},
};

/// A session drops a target's fifth predecessor, which may be a live program of the same name.
const MOST_FOLLOWED: usize = 4;

/// What a search has found, and the watcher that goes on from there.
pub struct Found {
    pub(super) watcher: TargetWatcher,
    pub(super) filter: Filter,
    pub(super) targets: Targets,
    pub(super) survey: Survey,
}

impl Round {
    /// Brings the targets up to date, while those that stay keep counting. `book` gets the reports
    /// of the intervals that this cuts short. After a failure, the round must end.
    pub fn update(
        &mut self,
        target_request: &TargetRequest,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        let asked = Instant::now();
        // Detach before the search, which must not find what only our probes keep loaded.
        self.dismiss(&self.in_need_of_upkeep(), book, notes)?;
        let found = self.search(target_request, Tolerance::Any, notes)?;
        self.adopt(found, target_request, book, notes)?;
        self.earliest_end = Instant::now() + PATIENCE * asked.elapsed();
        Ok(())
    }

    /// Like [`Self::update`], with the targets `found` for new settings. Functions in replaced
    /// files stay, unless a `-u` was dropped.
    pub fn switch_to(
        &mut self,
        (found, target_request, keeps_old_files): (Found, &TargetRequest, bool),
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        self.dismiss(&self.unwanted(&found.targets, keeps_old_files), book, notes)?;
        self.adopt(found, target_request, book, notes)
    }

    pub fn search(
        &mut self,
        target_request: &TargetRequest,
        tolerance: Tolerance,
        notes: &mut Notes,
    ) -> Result<Found> {
        self.stream.meanwhile(|| Found::now(target_request, tolerance), notes)
    }

    fn adopt(
        &mut self,
        Found { watcher, filter, targets, survey }: Found,
        target_request: &TargetRequest,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        let has_somebody = filter.is_explicit() || !target_request.has_filter();
        ensure!(has_somebody && survey.cgroups == self.first.cgroups, "the filter has changed");
        let newcomers = targets.list.iter().filter(|it| self.stream.slot_of(&it.code).is_none());
        check_places(self.members.len() + newcomers.count(), self.places)?;
        self.surveys = watcher.patrol(survey.clone())?;
        self.is_unintroduced |= self.stream.add(targets.list, book, notes)?;
        for note in targets.notes {
            notes.note(note);
        }
        (self.known, self.first, self.has_replacement) = (survey.versions.clone(), survey, false);
        self.enrol(&RetainedTargets::default(), notes)
    }

    fn dismiss(
        &mut self,
        slots: &BTreeSet<Slot>,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        self.is_unintroduced |= !slots.is_empty();
        self.members.retain(|slot, _| !slots.contains(slot));
        self.stream.remove(slots, book, notes)
    }

    /// Adds a member for each new target. Fails if all targets were refused.
    pub(super) fn enrol(&mut self, retained: &RetainedTargets, notes: &mut Notes) -> Result<()> {
        let complaint = |handle: &TargetHandle| {
            Some(format!("cannot probe {}: {}", handle.target.label, handle.refusal?))
        };
        let refusals = self.stream.handles().map(|handle| complaint(&handle));
        if let Some([first, ..]) = refusals.collect::<Option<Vec<_>>>().as_deref() {
            bail!("{first}");
        }
        for handle in self.stream.handles() {
            self.members.entry(handle.slot).or_insert_with(|| {
                if let Some(complaint) = complaint(&handle) {
                    notes.note(complaint);
                }
                Member::of(handle.target, retained)
            });
        }
        Ok(())
    }

    /// The targets that new settings omit or name in another way, and refused ones, to be retried.
    fn unwanted(&self, targets: &Targets, keeps_old_files: bool) -> BTreeSet<Slot> {
        let follows = |target: &Target| target.reload_tracker.is_some();
        let named = targets
            .list
            .iter()
            .filter_map(|it| Some((self.stream.slot_of(&it.code)?, follows(it))));
        let named: BTreeSet<_> = named.collect();
        let is_wanted = |handle: &TargetHandle| {
            let is_kept = keeps_old_files && self.members[&handle.slot].worth_keeping().is_some();
            handle.refusal.is_none()
                && (is_kept || named.contains(&(handle.slot, follows(handle.target))))
        };
        self.stream
            .handles()
            .filter(|handle| !is_wanted(handle))
            .map(|handle| handle.slot)
            .collect()
    }

    pub(super) fn in_need_of_upkeep(&self) -> BTreeSet<Slot> {
        let survey = self.surveys.borrow();
        let follows_too_many = self.known.len() > self.first.versions.len() + MOST_FOLLOWED;
        let needs_upkeep = |handle: &TargetHandle| {
            let member = &self.members[&handle.slot];
            let is_gone = !survey.versions.contains(&member.version);
            let is_idle = member.last_call.elapsed() >= UPKEEP_AFTER;
            let is_due = match member.version {
                TargetVersion::Program { .. } => {
                    is_idle || handle.has_predecessors && follows_too_many
                }
                // The kernel refused its probes, but may accept them by now.
                _ if !handle.is_probed && is_idle => true,
                TargetVersion::Kernel { .. } => is_gone,
                TargetVersion::User { .. } => is_gone && is_idle,
            };
            is_due || member.first_reload.is_some_and(|reload| reload.elapsed() >= UPKEEP_AFTER)
        };
        self.stream.handles().filter(needs_upkeep).map(|handle| handle.slot).collect()
    }
}

pub fn check_places(targets: usize, places: usize) -> Result<()> {
    ensure!(
        targets * places <= MOST_PLACES,
        "-A takes at most {MOST_PLACES} pairs of a target and a CPU, not {}; name fewer, or narrow -C",
        targets * places
    );
    Ok(())
}

impl Found {
    pub(super) fn now(target_request: &TargetRequest, tolerance: Tolerance) -> Result<Self> {
        let mut watcher = TargetWatcher::new(target_request.clone());
        let (filter, targets, survey) = watcher.gather(tolerance)?;
        Ok(Self { watcher, filter, targets, survey })
    }
}
