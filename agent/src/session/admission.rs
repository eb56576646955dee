//! Adds targets to a run and removes them, while the others count on.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::{Phase, Session, attached::AttachedTarget, attached_targets::drop_at_once, explain};
use crate::{
    base::Slot,
    output::Notes,
    probe::{Hook, points},
    profile::Ledger,
    sys::interruption,
    targets::{CallTypes, Target, TargetKind},
};

const NEW_KIND: &str = "a target needs another kind of probe";
const NO_ROOM: &str = "the probes have no room for more targets";

impl Session {
    /// Removes targets, and drops what they have done since the last interval.
    pub(super) fn remove(&mut self, slots: &BTreeSet<Slot>, notes: &mut Notes) -> Result<()> {
        let is_gone = |attached: &mut AttachedTarget| slots.contains(&attached.slot);
        let mut gone: Vec<_> = self.attached_targets.0.extract_if(.., is_gone).collect();
        gone.iter_mut().try_for_each(|attached| attached.pause(&self.counting))?;
        drop_at_once(gone.iter_mut().flat_map(AttachedTarget::take_probes).collect());
        if gone.iter().any(|attached| attached.target.code.user().is_some()) {
            self.admit_user_functions(notes)?;
        }
        for attached in &mut gone {
            attached.forget_calls(&mut self.counting)?;
            if let Some(sampler) = &mut self.sampler {
                sampler.forget(attached.slot)?;
            }
        }
        Ok(())
    }

    /// Adds targets, which are counted from [`Self::begin_newcomers`] on. After a failure, the
    /// session must be set up again.
    pub(super) fn add(&mut self, mut targets: Vec<Target>, notes: &mut Notes) -> Result<()> {
        targets.iter().try_for_each(|target| self.check_fit(&target.code))?;
        ensure!(self.attached_targets.len() + targets.len() <= self.slots as usize, NO_ROOM);
        // User functions go last, or `keep_up` could probe their files before those are protected.
        targets.sort_by_key(|target| target.code.user().is_some());
        let has_user_functions = targets.last().is_some_and(|last| last.code.user().is_some());
        let mut types = CallTypes::default();
        for target in targets {
            interruption::check()?;
            let (slot, backend) = (self.free_slot()?, &self.counting.backend);
            let mut attached =
                AttachedTarget::new((slot, target), backend, &self.filter, self.every)?;
            let details = self.counting.details.as_mut();
            if let Some(Err(error)) =
                details.map(|it| it.add_target(slot, &attached.target.code, &mut types))
            {
                attached.refuse(format_args!("{error:#}"));
            }
            attached.attach_or_refuse(backend);
            ensure!(attached.hooks().all(|hook| self.calibrating.knows(hook)), NEW_KIND);
            if self.phase == Phase::Detached {
                drop(attached.take_probes());
            }
            let is_user = attached.target.code.user().is_some();
            self.attached_targets
                .0
                .insert(self.attached_targets.partition_point(|it| it.slot < slot), attached);
            // Attaching is slow, and the budget and the rings cannot wait for all of it.
            if !is_user {
                self.keep_up(notes)?;
            }
        }
        if has_user_functions {
            self.admit_user_functions(notes)?;
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.learn_of_newcomers(&self.attached_targets, &self.counting.backend)?;
        }
        self.mark_tail_called(notes);
        let newcomers = self.attached_targets.iter().filter(|attached| !attached.has_begun);
        explain::probes(&newcomers.collect::<Vec<_>>(), &self.filter, false, notes);
        Ok(())
    }

    /// Drains the SPE rings and enforces the budget, while slow work holds up the main loop.
    pub(super) fn keep_up(&mut self, notes: &mut Notes) -> Result<()> {
        if let Some(sampler) = &mut self.sampler {
            sampler.poll()?;
        }
        self.steer(notes).map(drop)
    }

    /// Starts counting the newly added targets. To be called at the start of an interval.
    pub(super) fn begin_newcomers(&mut self) -> Result<()> {
        let mut newcomers = self.attached_targets.iter_mut().filter(|attached| !attached.has_begun);
        newcomers.try_for_each(|attached| attached.begin(&mut self.counting))
    }

    /// The probes were loaded for certain kinds of hook, and have no lanes for others.
    fn check_fit(&self, code: &TargetKind) -> Result<()> {
        let backend = &self.counting.backend;
        let is_planned = |hook| backend.hooks().contains(&hook);
        let targets = self.attached_targets.iter().map(|attached| &attached.target.code);
        let fits = Hook::for_all(targets.chain([code])).into_iter().all(is_planned)
            && match (backend.threads(), code.user()) {
                (None, _) => code.keeps_its_cpu() && !self.filter.applies_to(code),
                (Some(threads), Some(function)) => {
                    threads.can_take(&points(&[(Slot(0), function)])?)
                }
                (Some(_), None) => true,
            };
        ensure!(fits, NEW_KIND);
        Ok(())
    }

    /// Finds and clears an unused slot. Skips those whose last target still has calls in flight,
    /// since the new target would be charged with their loss.
    fn free_slot(&mut self) -> Result<Slot> {
        let ledger = Ledger::new(self.counting.backend.layout(), false);
        for slot in
            (0..self.slots).map(Slot).filter(|&slot| self.attached_targets.at(slot).is_none())
        {
            self.counting.read_totals(slot)?;
            if !ledger.has_open_calls(&self.counting.snapshot) {
                return self.counting.backend.clear_totals(slot).map(|()| slot);
            }
        }
        bail!(NO_ROOM)
    }

    fn admit_user_functions(&mut self, notes: &mut Notes) -> Result<()> {
        let user = self.user.as_mut().context(NEW_KIND)?;
        user.admit(&mut self.attached_targets, (&self.counting.backend, &self.filter), notes)
    }
}
