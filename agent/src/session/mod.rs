//! A live run: sets the probes and SPE up, and turns what they gather into reports.

mod admission;
mod alarm;
mod attached;
mod attached_targets;
mod budget;
mod calibration;
mod caller_names;
mod callers;
mod child;
mod counting;
mod data_names;
mod distribution;
mod drill;
mod earlier_calls;
mod explain;
mod hook;
mod hotplug;
mod interrupts;
mod interval;
mod kernel_names;
mod line_names;
mod names;
mod needs;
mod plan;
mod recheck;
mod sampler;
mod schedule;
mod setup;
mod steering;
mod stream;
mod ticker;
mod uprobe_sets;
mod user_probes;

use std::{
    cell::LazyCell,
    collections::BTreeMap,
    mem, thread,
    time::{Duration, Instant},
};

pub use alarm::Alarm;
use anyhow::Result;
use attached::{AttachedTarget, PollPeriod};
use attached_targets::AttachedTargets;
use budget::Budget;
use calibration::Calibrating;
use callers::Callers;
pub use child::{Child, NotStarted, killed_by};
use counting::Counting;
use hotplug::Hotplug;
pub use plan::{Accounting, MemoryPlan, OverheadPolicy, Plan};
use sampler::Sampler;
pub use schedule::{Schedule, Signals};
pub use stream::{IntervalStream, TargetHandle};
pub use ticker::or_never;
use user_probes::UserProbes;

use crate::{
    base::{Cpu, CpuSet},
    event::Selection,
    output::Notes,
    probe::{OtherProbes, ThreadBackend, Tracing},
    targets::{self, BlindSpot, Filter, Kernel, Label, TargetKind},
};

const LAST_SWITCH_WITHIN: Duration = Duration::from_millis(100);
/// The records of goroutines whose process has ended would otherwise fill the map in a long interval.
const BURY_EVERY: Duration = Duration::from_secs(2);

pub struct Session {
    attached_targets: AttachedTargets,
    /// How many targets the probes have room for.
    slots: u32,
    /// The least N of a target.
    every: u32,
    /// Nothing without user functions.
    user: Option<UserProbes>,
    counting: Counting,
    calibrating: Calibrating,
    sampler: Option<Sampler>,
    budget: Option<Budget>,
    other_probes: OtherProbes,
    /// At the start of this interval.
    tracing: Tracing,
    hotplug: Hotplug,
    filter: Filter,
    online: CpuSet,
    phase: Phase,
    /// Whether any target has run inside another.
    shows_own: bool,
    start: Instant,
    interval_start: Instant,
    last_look: Instant,
    last_tail_call_search: Instant,
    last_burial: Instant,
    /// In this interval so far.
    shared_time: BTreeMap<Cpu, f64>,
    /// At the start of this interval.
    timed_uprobes: u64,
}

/// What becomes of the calls that the probes see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Measuring,
    /// They are counted, but counters are stopping and starting.
    BetweenTurns,
    /// Only their cost counts. This includes attaching and detaching.
    Detached,
}

impl Session {
    pub fn labels(&self) -> Vec<Label> {
        self.attached_targets.iter().map(|attached| attached.target.label.clone()).collect()
    }

    pub fn selection(&self) -> &Selection {
        &self.counting.selection
    }

    /// Starts the first interval, and returns when that was. A command that this thread starts
    /// from now on is the one that the filter follows.
    fn begin(&mut self) -> Result<Instant> {
        let probe_set = &self.counting.probe_set;
        if let Some(threads) = probe_set.threads().filter(|_| self.filter.command) {
            threads.introduce()?;
        }
        self.sampler.iter_mut().try_for_each(Sampler::begin)?;
        self.take_timed_uprobes()?;
        self.counting.take_shared_time()?;
        self.counting.pools()?;
        self.start = Instant::now();
        (self.interval_start, self.last_look) = (self.start, self.start);
        self.begin_newcomers()?;
        Ok(self.start)
    }

    /// Books all that has happened in the current phase, and enters the next.
    fn enter(&mut self, next: Phase) -> Result<()> {
        self.book(next == Phase::Detached && self.phase != next)?;
        self.phase = next;
        Ok(())
    }

    /// The last poll period before the probes are detached loses its calls in flight.
    fn book(&mut self, is_last: bool) -> Result<()> {
        let poll_period = PollPeriod { is_last, ..self.end_poll_period()? };
        for attached in &mut *self.attached_targets {
            attached.end_poll_period(poll_period, &mut self.counting)?;
            self.counting.charge(attached.slot, self.budget.as_mut());
        }
        Ok(())
    }

    /// The time since the last look at the maps. Each target's map is to be read next.
    fn end_poll_period(&mut self) -> Result<PollPeriod> {
        for (cpu, time) in self.counting.take_shared_time()? {
            *self.shared_time.entry(cpu).or_default() += time;
            self.budget.iter_mut().for_each(|budget| budget.add_shared_time(cpu, time));
        }
        self.counting.gather_callers()?;
        let now = Instant::now();
        let duration = now - mem::replace(&mut self.last_look, now);
        Ok(PollPeriod { phase: self.phase, duration, is_last: false })
    }

    /// Whether [`Self::tend`] has anything to do.
    fn needs_tending(&self) -> bool {
        self.attached_targets.iter().any(AttachedTarget::can_be_reloaded)
            || !self.filter.address_spaces.is_empty()
            || self.user.as_ref().is_some_and(|user| !user.leases.are_all_held())
            || self.counting.callers.as_ref().is_some_and(Callers::needs_tending)
            || self
                .counting
                .probe_set
                .threads()
                .is_some_and(|threads| threads.log.is_some() || threads.can_have_orphans())
    }

    /// Shows the probes' log, and keeps the probes where their targets are.
    fn tend(&mut self, notes: &mut Notes) {
        self.counting.probe_set.threads_mut().into_iter().for_each(ThreadBackend::flush_log);
        self.counting.callers.iter_mut().for_each(Callers::tend);
        self.follow_modules(notes);
        if self.last_burial.elapsed() >= BURY_EVERY {
            self.last_burial = Instant::now();
            // The interval's end tries again, and tells of a failure.
            _ = self.counting.probe_set.threads().map(ThreadBackend::bury_orphans);
        }
        if self.phase == Phase::Detached {
            return;
        }
        let (attached_targets, probe_set) = (&self.attached_targets, &self.counting.probe_set);
        if self
            .user
            .as_mut()
            .is_some_and(|user| user.follow_threads(attached_targets, probe_set, &self.filter))
        {
            self.attached_targets.iter_mut().for_each(AttachedTarget::mark_reattached);
        }
        for index in 0..self.attached_targets.len() {
            let (before, [attached, after @ ..]) = self.attached_targets.split_at_mut(index) else {
                continue;
            };
            let taken = |code: &TargetKind| {
                before.iter().chain(&*after).any(|other| other.target.code.is_same(code))
            };
            if !attached.is_paused && attached.follow(&self.counting.probe_set, taken, notes) {
                self.sampler.iter_mut().for_each(|sampler| sampler.learn_of(attached));
            }
        }
    }

    fn follow_modules(&mut self, notes: &mut Notes) {
        let kernel = LazyCell::new(Kernel::of_host);
        let probe_set = (self.phase != Phase::Detached).then_some(&self.counting.probe_set);
        for attached in &mut *self.attached_targets {
            if attached.follow_module(
                || kernel.as_ref(),
                probe_set.filter(|_| !attached.is_paused),
                notes,
            ) {
                self.sampler.iter_mut().for_each(|sampler| sampler.learn_of(attached));
            }
        }
    }

    /// A process is known to have ended before its threads have left their CPUs for the last time,
    /// which is when the calls that they abandoned become lost.
    fn await_last_switches(&mut self) -> Result<()> {
        self.counting.probe_set.threads().map(ThreadBackend::bury_orphans).transpose()?;
        let deadline = Instant::now() + LAST_SWITCH_WITHIN;
        for attached in self.attached_targets.iter().filter(|attached| attached.is_filtered) {
            while attached.has_open_calls(&mut self.counting)? && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn find_other_probes(&mut self, notes: &mut Notes) -> Result<()> {
        let targets =
            self.attached_targets.iter().map(|attached| (attached.slot, &attached.target.code));
        let mut found = self.other_probes.scan(targets)?;
        for attached in &mut *self.attached_targets {
            let others = found.remove(&attached.slot).filter(|_| attached.refusal.is_none());
            if !mem::replace(&mut attached.has_company, others.is_some())
                && let Some(others) = others
            {
                notes.note(format_args!(
                    "another tracer is on {}, and some of its cost may be in the counts: {}",
                    attached.target.label,
                    others.join(", ")
                ));
            }
        }
        Ok(())
    }

    fn mark_tail_called(&mut self, notes: &mut Notes) {
        self.last_tail_call_search = Instant::now();
        let tail_called = LazyCell::new(targets::tail_called_programs);
        for attached in
            self.attached_targets.iter_mut().filter(|attached| attached.blind_spot.is_none())
        {
            let program = attached.target.code.program().filter(|program| !program.is_subprogram());
            if program.is_some_and(|program| tail_called.contains(&program.info.id)) {
                attached.blind_spot = Some(BlindSpot::TailCalled);
                let label = &attached.target.label;
                notes.note(format_args!(
                    "probes may miss calls of {label}: {}",
                    BlindSpot::TailCalled
                ));
            }
        }
    }
}
