//! A live run: sets the probes and SPE up, and turns what they gather into reports.
//!
//! Once set up, a session reaches the kernel through `Backend` and `Host`, and takes the time from
//! tokio's clock. The tests replace all three.

mod admission;
#[cfg_attr(test, path = "tests/alarm.rs")]
mod alarm;
mod attached;
mod attached_targets;
mod backend;
mod budget;
mod calibration;
mod child;
mod code_names;
mod counting;
mod data_names;
mod details;
mod distribution;
mod drill;
mod earlier_calls;
mod errata;
mod explain;
mod feed;
mod hook;
mod host;
mod hotplug;
mod instructions;
mod interrupts;
mod interval;
mod kernel_backend;
mod key_names;
mod names;
mod needs;
mod overflow_feed;
mod parts;
mod plan;
mod recheck;
mod sampled_branches;
mod sampled_stacks;
mod sampler;
mod schedule;
mod setup;
mod slow_calls;
mod sources;
mod spe_feed;
mod stack_survey;
mod steering;
mod stream;
mod supervisor;
#[cfg(test)]
mod tests;
mod ticker;
mod unwinder;
mod uprobe_sets;
mod user_probes;

use std::{cell::LazyCell, collections::BTreeMap, mem, thread, time::Duration};

pub use alarm::Alarm;
use anyhow::Result;
use attached::{AttachedTarget, PollPeriod};
use attached_targets::AttachedTargets;
use budget::Budget;
use calibration::Calibrating;
pub use child::{Child, NotStarted, killed_by};
use counting::Counting;
use host::Host;
use hotplug::Hotplug;
pub use instructions::Listings;
use nix::errno::Errno;
pub use plan::{AccountingChoice, MemoryPlan, OverheadPolicy, Plan};
use sampler::Sampler;
pub use schedule::{Schedule, Signals};
pub use stack_survey::{StackSurvey, SurveyPace};
pub use stream::{IntervalStream, TargetHandle};
pub use supervisor::{Choice, LastChange, Need, Policy, Supervisor};
pub use ticker::or_never;
use tokio::time::Instant;
pub use unwinder::{ChosenTargets, StackFunction};
use user_probes::UserProbes;

use crate::{
    base::Cpu,
    event::Selection,
    model::{BlindSpot, Label},
    output::Notes,
    probe::Tracing,
    sys::errno_of,
    targets::{KernelFunctions, TargetKind, ThreadFilter},
};

const LAST_SWITCH_WITHIN: Duration = Duration::from_millis(100);
/// How often to delete the goroutine records of ended processes, which could fill the map in a long
/// interval.
const RELEASE_ORPHANS_EVERY: Duration = Duration::from_secs(2);

pub struct Session {
    attached_targets: AttachedTargets,
    /// How many targets the probes have room for.
    slots: u32,
    /// The smallest N of any target, where one call in N is measured.
    every: u32,
    /// `None` without user functions.
    user: Option<UserProbes>,
    counting: Box<Counting>,
    calibrating: Calibrating,
    sampler: Option<Sampler>,
    budget: Option<Budget>,
    host: Box<dyn Host>,
    /// The state of the ftrace and kprobes switches at the start of this interval.
    tracing: Tracing,
    hotplug: Hotplug,
    filter: ThreadFilter,
    phase: Phase,
    /// Whether any target has run inside another.
    shows_own: bool,
    start: Instant,
    interval_start: Instant,
    last_look: Instant,
    last_tail_call_search: Instant,
    last_release: Instant,
    /// The nanoseconds of the probes on context switches and interrupts, so far in this interval.
    shared_time: BTreeMap<Cpu, f64>,
    /// The uprobe runs that BPF statistics had timed at the start of this interval.
    timed_uprobes: u64,
}

/// What becomes of the calls that the probes see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Measuring,
    /// Calls are counted, but the counters are being rotated.
    BetweenTurns,
    /// Only the probes' cost counts. This includes attaching and detaching.
    Detached,
}

impl Session {
    /// A session without uprobes, SPE or a filter, whose probes have room for `slots` targets.
    fn new(
        attached_targets: AttachedTargets,
        slots: u32,
        policy: OverheadPolicy,
        counting: Box<Counting>,
        calibrating: Calibrating,
        host: Box<dyn Host>,
        hotplug: Hotplug,
    ) -> Self {
        let now = Instant::now();
        Self {
            budget: Budget::of(policy, attached_targets.len(), &counting.backend),
            attached_targets,
            slots,
            every: policy.every,
            user: None,
            counting,
            calibrating,
            sampler: None,
            host,
            tracing: Tracing::default(),
            hotplug,
            filter: ThreadFilter::default(),
            phase: Phase::Measuring,
            shows_own: false,
            start: now,
            interval_start: now,
            last_look: now,
            last_tail_call_search: now,
            last_release: now,
            shared_time: BTreeMap::new(),
            timed_uprobes: 0,
        }
    }

    pub fn labels(&self) -> Vec<Label> {
        self.attached_targets.iter().map(|attached| attached.target.label.clone()).collect()
    }

    pub fn selection(&self) -> &Selection {
        &self.counting.selection
    }

    /// Starts the first interval, and returns when that was. A command that this thread starts
    /// from now on is the one that the filter follows.
    fn begin(&mut self) -> Result<Instant> {
        let backend = &self.counting.backend;
        if let Some(threads) = backend.threads().filter(|_| self.filter.command) {
            threads.introduce()?;
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.begin()?;
        }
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

    /// Books a poll period. The last one before the probes detach loses its calls in flight.
    fn book(&mut self, is_last: bool) -> Result<()> {
        let poll_period = PollPeriod { is_last, ..self.end_poll_period()? };
        self.read_targets(|attached, counting| attached.end_poll_period(poll_period, counting))
            .map(drop)
    }

    /// Has `read` take each target's deltas from the probes' maps, and charges those to the budget.
    fn read_targets<T>(
        &mut self,
        mut read: impl FnMut(&mut AttachedTarget, &mut Counting) -> Result<T>,
    ) -> Result<Vec<T>> {
        let each = self.attached_targets.iter_mut().map(|attached| {
            let result = read(attached, &mut self.counting)?;
            if let Some(budget) = &mut self.budget {
                budget.add_change(attached.slot, &self.counting.change, &self.counting.cores);
            }
            Ok(result)
        });
        each.collect()
    }

    /// Ends the period since the maps were last read. Each target's map is to be read next.
    fn end_poll_period(&mut self) -> Result<PollPeriod> {
        let of_samples = self.sampler.as_mut().map(|sampler| sampler.feed.take_cost());
        for (cpu, time) in
            self.counting.take_shared_time()?.into_iter().chain(of_samples.unwrap_or_default())
        {
            *self.shared_time.entry(cpu).or_default() += time;
            if let Some(budget) = &mut self.budget {
                budget.add_shared_time(cpu, time);
            }
        }
        self.counting.gather_details()?;
        let now = Instant::now();
        let duration = now - mem::replace(&mut self.last_look, now);
        Ok(PollPeriod { phase: self.phase, duration, is_last: false })
    }

    /// Whether [`Self::tend`] has anything to do.
    fn needs_tending(&self) -> bool {
        self.attached_targets.iter().any(AttachedTarget::can_be_reloaded)
            || !self.filter.address_spaces.is_empty()
            || self.user.as_ref().is_some_and(|user| !user.leases.are_all_held())
            || self.counting.details.is_some()
            || self
                .counting
                .backend
                .threads()
                .is_some_and(|threads| threads.log.is_some() || threads.can_have_orphans())
    }

    /// Prints the probes' debug log, and moves probes after reloaded code and ended threads.
    fn tend(&mut self, notes: &mut Notes) {
        if let Some(threads) = self.counting.backend.threads_mut() {
            threads.flush_log();
        }
        if let Some(details) = &mut self.counting.details {
            details.tend();
        }
        self.follow_modules(notes);
        if self.last_release.elapsed() >= RELEASE_ORPHANS_EVERY {
            self.last_release = Instant::now();
            // The end of the interval tries again, and reports a failure.
            if let Some(threads) = self.counting.backend.threads() {
                _ = threads.release_orphans();
            }
        }
        if self.phase == Phase::Detached {
            return;
        }
        let (attached_targets, backend) = (&self.attached_targets, &self.counting.backend);
        if self
            .user
            .as_mut()
            .is_some_and(|user| user.follow_threads(attached_targets, backend, &self.filter))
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
            if !attached.is_paused
                && attached.follow(&*self.host, &self.counting.backend, taken, notes)
                && let Some(sampler) = &mut self.sampler
            {
                sampler.learn_of(attached);
            }
        }
    }

    fn follow_modules(&mut self, notes: &mut Notes) {
        let kernel = LazyCell::new(KernelFunctions::of_host);
        let backend = (self.phase != Phase::Detached).then_some(&self.counting.backend);
        for attached in &mut *self.attached_targets {
            if attached.follow_module(
                || kernel.as_ref(),
                backend.filter(|_| !attached.is_paused),
                notes,
            ) && let Some(sampler) = &mut self.sampler
            {
                sampler.learn_of(attached);
            }
        }
    }

    /// Waits briefly for the last context switches of an ended process. Its exit is seen before its
    /// threads leave their CPUs, and only then do their abandoned calls become lost.
    fn await_last_switches(&mut self) -> Result<()> {
        if let Some(threads) = self.counting.backend.threads() {
            threads.release_orphans()?;
        }
        let deadline = Instant::now() + LAST_SWITCH_WITHIN;
        for attached in self.attached_targets.iter().filter(|attached| attached.is_filtered) {
            while attached.has_open_calls(&mut self.counting)? && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn find_other_probes(&mut self, is_last: bool, notes: &mut Notes) -> Result<()> {
        let targets =
            self.attached_targets.iter().map(|attached| (attached.slot, &attached.target.code));
        let mut found = match self.host.other_probes(&targets.collect::<Vec<_>>(), is_last) {
            Err(error) if errno_of(&error) == Some(Errno::EPERM) => {
                notes.note_once("other tracers on the targets, whose cost would be in the counts, show only with CAP_SYS_ADMIN");
                return Ok(());
            }
            found => found?,
        };
        for attached in &mut *self.attached_targets {
            let others = found.remove(&attached.slot).filter(|_| attached.refusal.is_none());
            attached.has_company = others.is_some();
            // A probe in tracefs shows only in the intervals in which it is hit.
            if let Some(others) = others.filter(|others| *others != attached.named_tracers) {
                notes.note(format_args!(
                    "another tracer is on {}, and some of its cost may be in the counts: {}",
                    attached.target.label,
                    others.join(", ")
                ));
                attached.named_tracers = others;
            }
        }
        Ok(())
    }

    fn mark_tail_called(&mut self, notes: &mut Notes) {
        self.last_tail_call_search = Instant::now();
        let tail_called = LazyCell::new(|| self.host.tail_called());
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
