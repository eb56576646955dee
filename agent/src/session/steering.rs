//! What a run does between intervals: it rotates counters, and keeps to its budget.

use std::time::Duration;

use agent_common::threads::Gate;
use anyhow::Result;
use tokio::time::Instant;

use super::{Phase, Session, attached_targets::drop_at_once};
use crate::{
    output::Notes,
    profile::{LOOK_EVERY, MuxGroup, Order},
    sys::interruption::{self, SetUpInterrupted},
};

/// The time between the governor's looks while the load is far below the default budget.
const CALM_LOOK_EVERY: Duration = Duration::from_millis(50);
/// The pause after a look is at least this many times its length, as many targets and CPUs slow it.
const LOOK_PAUSE: u32 = 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Where readings only make batches, a run has about this many, and they take a 200th of its time at most.
const BATCHES: u32 = 32;
const BATCH_PAUSE: u32 = 200;
/// The least N while a session dozes: large enough that a burst costs little more than its hook.
const DOZING_EVERY: u32 = 16;

impl Session {
    /// When [`Self::steer`] is first due, if ever.
    pub(super) fn first_steering(&self) -> Option<Instant> {
        let is_needed = !self.only_makes_batches() || self.counting.longest_batch.is_some();
        is_needed.then(|| self.start + LOOK_EVERY)
    }

    /// Whether steering would only make batches, and the last interval has ended without calls.
    pub(super) fn has_nothing_to_steer(&self) -> bool {
        let is_idle = self.interval_start != self.start && self.counting.last_called.is_none();
        is_idle && self.only_makes_batches()
    }

    /// Whether there is no budget to keep, and no counter to rotate.
    fn only_makes_batches(&self) -> bool {
        self.budget.is_none() && !self.is_rotating()
    }

    pub(super) fn is_rotating(&self) -> bool {
        self.counting.backend.counters().turns() > 1
    }

    /// Rotates the counters and applies the governor's order. Returns when the next call is due.
    pub(super) fn steer(&mut self, notes: &mut Notes) -> Result<Instant> {
        let started = Instant::now();
        let mut pause = LOOK_EVERY;
        if self.is_rotating() && self.phase == Phase::Measuring {
            self.enter(Phase::BetweenTurns)?;
            let next =
                MuxGroup(self.counting.turn.0 + 1).among(self.counting.backend.counters().turns());
            self.counting.take_turn(MuxGroup(next))?;
            self.enter(Phase::Measuring)?;
            // Turns of one length could fall into step with the workload.
            pause = pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        } else if self.phase == Phase::Measuring {
            self.enter(Phase::Measuring)?;
        }
        let order = self.consult();
        if !self.is_rotating() && self.budget.as_ref().is_some_and(|it| it.governor.can_wait()) {
            pause = CALM_LOOK_EVERY;
        }
        if let Some(longest) = self.counting.longest_batch.filter(|_| self.only_makes_batches()) {
            pause = (self.start.elapsed() / BATCHES)
                .min(longest)
                .max(LOOK_EVERY)
                .max(BATCH_PAUSE * started.elapsed());
        }
        let pause = pause.max(LOOK_PAUSE * started.elapsed());
        match order {
            Some(Order::Measure(every)) if self.phase == Phase::Measuring => {
                self.set_every(every)?;
            }
            Some(Order::Measure(_) | Order::Attach) => self.resume(notes)?,
            Some(Order::DetachSome(targets, every)) => {
                self.set_every(every)?;
                self.pause(&targets)?;
            }
            Some(Order::Detach(every)) => {
                self.suspend()?;
                self.set_every(every)?;
            }
            Some(Order::StayDetached) | None => {}
        }
        Ok(Instant::now() + pause)
    }

    /// Prepares for an interval without budget checks, if all targets are attached BPF programs.
    /// Hooks on functions cost too much to go unchecked. Returns whether the session may doze.
    pub(super) fn doze(&mut self) -> Result<bool> {
        let has_functions =
            self.attached_targets.iter().any(|attached| attached.target.code.program().is_none());
        let is_detached =
            self.phase != Phase::Measuring || self.attached_targets.iter().any(|it| it.is_paused);
        let ranks_calls = self.budget.as_ref().is_some_and(|it| it.governor.ranks_calls);
        if has_functions || self.is_rotating() || is_detached || ranks_calls {
            return Ok(false);
        }
        let every = self.attached_targets.iter().map(|attached| attached.every().max(DOZING_EVERY));
        self.set_every(every.collect()).map(|()| true)
    }

    fn set_every(&mut self, every: Vec<u32>) -> Result<()> {
        // A target that is detached alone comes back with the N that its load needed.
        let mut targets =
            self.attached_targets.iter_mut().zip(every).filter(|(attached, _)| !attached.is_paused);
        targets.try_for_each(|(attached, every)| attached.set_every(every, &mut self.counting))
    }

    /// Takes the uprobes out if somebody is about to write to one of their files. They come back if
    /// that leaves the code as it was, and otherwise this fails with `Overwritten`.
    pub(super) fn yield_to_writers(&mut self, notes: &mut Notes) -> Result<()> {
        let Some(writer) = self.user.as_mut().and_then(|user| user.leases.find_writer()) else {
            return Ok(());
        };
        let was_attached = self.phase != Phase::Detached;
        self.enter(self.phase)?;
        if let Some(user) = &mut self.user {
            drop_at_once(user.take_probes());
            user.leases.admit(writer)?;
        }
        if was_attached {
            // The uprobes count as detached since the last reading.
            self.phase = Phase::Detached;
            self.book(true)?;
            self.suspend()?;
            self.resume(notes)?;
        }
        Ok(())
    }

    /// Detaches the targets at these positions, while the others go on.
    fn pause(&mut self, targets: &[usize]) -> Result<()> {
        self.enter(self.phase)?;
        let mut probes = Vec::new();
        for &position in targets {
            self.attached_targets[position].pause(&self.counting)?;
            probes.extend(self.attached_targets[position].take_probes());
        }
        probes.extend(
            self.user.iter_mut().flat_map(|it| it.take_all_but(&self.attached_targets.probed())),
        );
        drop_at_once(probes);
        let context = (&self.counting.backend, &self.filter);
        let split = self.user.as_mut().map(|it| it.split(&mut self.attached_targets, context));
        self.enter(self.phase)?;
        for &position in targets {
            self.attached_targets[position].forget_calls(&mut self.counting)?;
        }
        // The next attempt to resume says why the others' uprobes could not be set again.
        if matches!(split, Some(Err(_))) { self.suspend() } else { Ok(()) }
    }

    fn suspend(&mut self) -> Result<()> {
        self.enter(Phase::Detached)?;
        for attached in &*self.attached_targets {
            attached.set_gate(&self.counting.backend, Gate::CLOSED)?;
        }
        self.detach();
        if let Some((interrupts, _)) = self.counting.backend.interrupts() {
            interrupts.detach();
        }
        if let Some(threads) = self.counting.backend.threads_mut() {
            threads.ignore_switches()?;
        }
        self.enter(Phase::Detached)?;
        if let Some(sampler) = &mut self.sampler {
            sampler.forget_calls()?;
        }
        self.attached_targets
            .iter_mut()
            .try_for_each(|attached| attached.start_afresh(&mut self.counting))
    }

    fn resume(&mut self, notes: &mut Notes) -> Result<()> {
        let failed = self.budget.as_ref().and_then(|budget| budget.failed);
        if failed.is_some_and(|failed| failed.elapsed() < RETRY_AFTER) {
            return Ok(());
        }
        let result = self.attach();
        if let Some(budget) = &mut self.budget {
            budget.failed = result.is_err().then(Instant::now);
        }
        if let Err(error) = result {
            if failed.is_none() && !error.is::<SetUpInterrupted>() {
                notes.note(format_args!("the probes stay detached for now: {error:#}"));
            }
            return self.suspend();
        }
        self.enter(Phase::Measuring)?;
        self.attached_targets.iter_mut().for_each(|attached| attached.is_paused = false);
        let mut begun = self.attached_targets.iter().filter(|attached| attached.has_begun);
        begun.try_for_each(|attached| attached.open_gate(&self.counting.backend))
    }

    fn attach(&mut self) -> Result<()> {
        let backend = &mut self.counting.backend;
        if self.phase == Phase::Detached {
            if let Some((interrupts, probe_set)) = backend.interrupts() {
                interrupts.attach(probe_set)?;
            }
            if let Some(threads) = backend.threads_mut() {
                threads.follow_switches()?;
            }
        }
        for attached in &mut *self.attached_targets {
            interruption::check()?;
            attached.attach(backend)?;
        }
        if let Some(user) = &mut self.user {
            user.attach(&self.attached_targets, backend, &self.filter)?;
        }
        Ok(())
    }

    pub(super) fn detach(&mut self) {
        let mut probes = self.attached_targets.take_probes();
        probes.extend(self.user.iter_mut().flat_map(super::UserProbes::take_probes));
        drop_at_once(probes);
    }
}
