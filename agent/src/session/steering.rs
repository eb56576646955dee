//! What a run does between intervals: it rotates counters, and keeps to its budget.

use std::{
    thread,
    time::{Duration, Instant},
};

use agent_common::threads::Gate;
use anyhow::{Result, ensure};

use super::{Phase, Session};
use crate::{
    output::Notes,
    probe::{Probes, Threads},
    profile::{Effort, Governor, Load, Order, Turn},
};

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// With many targets and CPUs a look is slow, and is then taken less often.
const LOOK_PAUSE: u32 = 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The N of a session that dozes: few enough calls that a burst costs little more than its hook.
const DOZING_EVERY: u32 = 16;

pub struct Budget {
    governor: Governor,
    /// What each target's probes have done since the governor's last look.
    pub efforts: Vec<Effort>,
    pub switch_time: f64,
    /// When attaching last failed.
    failed: Option<Instant>,
}

impl Budget {
    pub fn new(governor: Governor, targets: usize) -> Self {
        Self { governor, efforts: vec![Effort::default(); targets], switch_time: 0.0, failed: None }
    }

    pub fn scale(&mut self, factor: f64) {
        self.governor.scale(factor);
    }

    pub fn is_in_debt(&self) -> bool {
        self.governor.is_in_debt()
    }

    pub fn has_failed(&self) -> bool {
        self.failed.is_some()
    }
}

impl Session {
    /// When [`Self::steer`] is first due, if ever.
    pub(super) fn first_steering(&self) -> Option<Instant> {
        (self.budget.is_some() || self.is_rotating()).then(|| self.start + LOOK_EVERY)
    }

    pub(super) fn is_rotating(&self) -> bool {
        self.counting.meter.counters.turns() > 1
    }

    /// Returns when it is due again.
    pub(super) fn steer(&mut self, notes: &mut Notes) -> Result<Instant> {
        let started = Instant::now();
        let mut pause = LOOK_EVERY;
        if self.is_rotating() && self.phase == Phase::Measuring {
            self.enter(Phase::BetweenTurns)?;
            let next = Turn(self.counting.turn.0 + 1).among(self.counting.meter.counters.turns());
            self.counting.take_turn(Turn(next))?;
            self.enter(Phase::Measuring)?;
            // Turns of one length could fall into step with the workload.
            pause = pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        } else if self.phase == Phase::Measuring {
            self.enter(Phase::Measuring)?;
        }
        let order = self.consult();
        let pause = pause.max(LOOK_PAUSE * started.elapsed());
        match order {
            Some(Order::Measure(every)) if self.phase == Phase::Measuring => {
                self.set_every(every)?;
            }
            Some(Order::Measure(_) | Order::Attach) => self.resume(notes)?,
            Some(Order::Detach(every)) => {
                self.suspend()?;
                self.set_every(every)?;
            }
            Some(Order::StayDetached) | None => {}
        }
        Ok(Instant::now() + pause)
    }

    /// Prepares for an interval without looks, if all it would look at is programs that are attached.
    /// The hooks of functions are too dear to be left alone.
    pub(super) fn doze(&mut self) -> Result<bool> {
        let has_functions = self.watches.iter().any(|watch| watch.target.code.program().is_none());
        if has_functions || self.is_rotating() || self.phase != Phase::Measuring {
            return Ok(false);
        }
        let every = self.watches.iter().map(|watch| watch.every().max(DOZING_EVERY));
        self.set_every(every.collect()).map(|()| true)
    }

    fn set_every(&mut self, every: Vec<u32>) -> Result<()> {
        let mut targets = self.watches.iter_mut().zip(every);
        targets.try_for_each(|(watch, every)| watch.set_every(every, &mut self.counting))
    }

    fn consult(&mut self) -> Option<Order> {
        let Budget { governor, efforts, switch_time, .. } = self.budget.as_mut()?;
        let mut fixed = std::mem::take(switch_time);
        let (mut spent, mut loads) = (fixed, Vec::new());
        for (watch, effort) in self.watches.iter().zip(efforts.iter_mut().map(std::mem::take)) {
            let mut cost = self.counting.cost(watch.hook, None);
            // As if every measured call logged a window, which most do until they are very many.
            if self.sampler.is_some() && watch.logs_windows() {
                cost.measured += cost.window;
            }
            spent += cost.of(effort);
            fixed += cost.passed_over * effort.left_out as f64;
            cost.measured += cost.inner * effort.inner as f64 / effort.measured.max(1) as f64;
            loads.push(Load { calls: effort.measured + effort.passed_over, cost });
        }
        Some(governor.look(self.start.elapsed(), (spent, fixed), &loads, fastrand::f64()))
    }

    fn suspend(&mut self) -> Result<()> {
        self.enter(Phase::Detached)?;
        for watch in &self.watches {
            watch.set_gate(&self.counting.meter, Gate::CLOSED)?;
        }
        self.detach();
        self.counting.meter.threads_mut().map(Threads::ignore_switches).transpose()?;
        self.enter(Phase::Detached)?;
        self.sampler.iter_mut().try_for_each(super::Sampler::forget_calls)?;
        self.watches.iter_mut().try_for_each(|watch| watch.start_afresh(&self.counting.meter))
    }

    fn resume(&mut self, notes: &mut Notes) -> Result<()> {
        let failed = self.budget.as_ref().and_then(|budget| budget.failed);
        if failed.is_some_and(|failed| failed.elapsed() < RETRY_AFTER) {
            return Ok(());
        }
        let result = self.attach();
        self.budget
            .iter_mut()
            .for_each(|budget| budget.failed = result.is_err().then(Instant::now));
        if let Err(error) = result {
            if failed.is_none() {
                notes.note(format_args!("the probes stay detached for now: {error:#}"));
            }
            return self.suspend();
        }
        self.enter(Phase::Measuring)?;
        self.watches.iter().try_for_each(|watch| watch.open_gate(&self.counting.meter))
    }

    fn attach(&mut self) -> Result<()> {
        self.sites.anchors = self.filter.anchors();
        ensure!(
            self.filter.address_spaces.is_empty() || !self.sites.anchors.is_empty(),
            "the process has ended"
        );
        self.counting.meter.threads_mut().map(Threads::follow_switches).transpose()?;
        self.watches
            .iter_mut()
            .try_for_each(|watch| watch.attach(&self.counting.meter, &self.sites))
    }

    /// The kernel waits for a grace period or more at each probe, so they all go at once.
    pub(super) fn detach(&mut self) {
        self.detach_where(|_| true);
    }

    pub(super) fn detach_where(&mut self, is_meant: impl Fn(&super::Watch) -> bool) {
        let watches = self.watches.iter_mut().filter(|watch| is_meant(watch));
        let probes: Vec<Probes> = watches.flat_map(super::Watch::take_probes).collect();
        thread::scope(|scope| {
            for probes in probes {
                // A thread that cannot start drops its probes here.
                _ = thread::Builder::new().spawn_scoped(scope, || drop(probes));
            }
        });
    }
}
