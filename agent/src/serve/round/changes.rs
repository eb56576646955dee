//! Removes a round's targets and adds others, while the rest count on.

use std::{collections::BTreeSet, time::Instant};

use anyhow::{Result, bail, ensure};

use super::{Legacy, Member, PATIENCE, Round, UPKEEP_AFTER};
use crate::{
    base::Slot,
    output::{Notes, prometheus::MOST_PLACES},
    profile::Report,
    serve::scout::{Scout, Survey, Tolerance, Wishes},
    session::Seat,
    target::{Edition, Filter, Target, Targets},
};

/// A session lets go of a target's fifth predecessor, which may be a namesake that still runs.
const MOST_FOLLOWED: usize = 4;

/// What a search has found, and the scout that goes on from there.
pub struct Found {
    pub(super) scout: Scout,
    pub(super) filter: Filter,
    pub(super) targets: Targets,
    pub(super) survey: Survey,
}

impl Round {
    /// Brings its targets up to date, while those that stay count on. `book` gets the intervals that
    /// this cuts short. After a failure, the round must end.
    pub fn update(
        &mut self,
        wishes: &Wishes,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        let asked = Instant::now();
        // They go before the search, which must not find what only their probes keep loaded.
        self.dismiss(&self.in_need_of_upkeep(), book, notes)?;
        let found = self.search(wishes, Tolerance::Any, notes)?;
        self.adopt(found, wishes, book, notes)?;
        self.earliest_end = Instant::now() + PATIENCE * asked.elapsed();
        Ok(())
    }

    /// The same for what new settings have `found`. Replaced files stay unless a `-u` was dropped.
    pub fn switch_to(
        &mut self,
        (found, wishes, keeps_old_files): (Found, &Wishes, bool),
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        self.dismiss(&self.unwanted(&found.targets, keeps_old_files), book, notes)?;
        self.adopt(found, wishes, book, notes)
    }

    pub fn search(
        &mut self,
        wishes: &Wishes,
        tolerance: Tolerance,
        notes: &mut Notes,
    ) -> Result<Found> {
        self.feed.meanwhile(|| Found::now(wishes, tolerance), notes)
    }

    fn adopt(
        &mut self,
        Found { scout, filter, targets, survey }: Found,
        wishes: &Wishes,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        let has_somebody = filter.is_explicit() || !wishes.has_filter();
        ensure!(has_somebody && survey.cgroups == self.first.cgroups, "the filter has changed");
        let newcomers = targets.list.iter().filter(|it| self.feed.slot_of(&it.code).is_none());
        check_places(self.members.len() + newcomers.count(), self.places)?;
        self.surveys = scout.patrol(survey.clone())?;
        self.is_unintroduced |= self.feed.add(targets.list, book, notes)?;
        for note in targets.notes {
            notes.note(note);
        }
        (self.known, self.first, self.has_replacement) = (survey.editions.clone(), survey, false);
        self.enrol(&Legacy::default(), notes)
    }

    fn dismiss(
        &mut self,
        slots: &BTreeSet<Slot>,
        book: &mut impl FnMut(Report),
        notes: &mut Notes,
    ) -> Result<()> {
        self.is_unintroduced |= !slots.is_empty();
        self.members.retain(|slot, _| !slots.contains(slot));
        self.feed.remove(slots, book, notes)
    }

    /// Takes note of the targets that are new.
    pub(super) fn enrol(&mut self, legacy: &Legacy, notes: &mut Notes) -> Result<()> {
        let complaint =
            |seat: &Seat| Some(format!("cannot probe {}: {}", seat.target.label, seat.refusal?));
        let refusals = self.feed.seats().map(|seat| complaint(&seat));
        if let Some([first, ..]) = refusals.collect::<Option<Vec<_>>>().as_deref() {
            bail!("{first}");
        }
        for seat in self.feed.seats() {
            self.members.entry(seat.slot).or_insert_with(|| {
                if let Some(complaint) = complaint(&seat) {
                    notes.note(complaint);
                }
                Member::of(seat.target, legacy)
            });
        }
        Ok(())
    }

    /// Those that new settings do not name, or name in another way, and those that deserve another try.
    fn unwanted(&self, targets: &Targets, keeps_old_files: bool) -> BTreeSet<Slot> {
        let follows = |target: &Target| target.follower.is_some();
        let named =
            targets.list.iter().filter_map(|it| Some((self.feed.slot_of(&it.code)?, follows(it))));
        let named: BTreeSet<_> = named.collect();
        let is_wanted = |seat: &Seat| {
            let is_kept = keeps_old_files && self.members[&seat.slot].worth_keeping().is_some();
            seat.refusal.is_none()
                && (is_kept || named.contains(&(seat.slot, follows(seat.target))))
        };
        self.feed.seats().filter(|seat| !is_wanted(seat)).map(|seat| seat.slot).collect()
    }

    pub(super) fn in_need_of_upkeep(&self) -> BTreeSet<Slot> {
        let survey = self.surveys.borrow();
        let follows_too_many = self.known.len() > self.first.editions.len() + MOST_FOLLOWED;
        let needs_upkeep = |seat: &Seat| {
            let member = &self.members[&seat.slot];
            let is_gone = !survey.editions.contains(&member.edition);
            let is_idle = member.last_call.elapsed() >= UPKEEP_AFTER;
            let is_due = match member.edition {
                Edition::Program { .. } => is_idle || seat.has_predecessors && follows_too_many,
                // The kernel may take its probes by now.
                _ if !seat.is_probed && is_idle => true,
                Edition::Kernel { .. } => is_gone,
                Edition::User { .. } => is_gone && is_idle,
            };
            is_due || member.first_reload.is_some_and(|reload| reload.elapsed() >= UPKEEP_AFTER)
        };
        self.feed.seats().filter(needs_upkeep).map(|seat| seat.slot).collect()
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
    pub(super) fn now(wishes: &Wishes, tolerance: Tolerance) -> Result<Self> {
        let mut scout = Scout::new(wishes.clone());
        let (filter, targets, survey) = scout.gather(tolerance)?;
        Ok(Self { scout, filter, targets, survey })
    }
}
