//! One target, for as long as the run lasts.

mod origin;
mod successor;

use std::{fmt::Display, mem, ops::Range, time::Duration};

pub use self::successor::PREDECESSORS_KEPT;
use agent_common::{
    Skips,
    threads::{Gate, OpenCall},
};
use anyhow::{Context, Result};

use super::{Phase, backend::Backend, counting::Counting, distribution::Distribution};
use crate::{
    base::{Address, Slot},
    model::{BlindSpot, Status, WindowsFor},
    probe::{Hook, Probes, ThreadBackend, Tracing},
    profile::{BlockBatches, Ledger, LongCalls, Pooled, Pools, Strata, Stratum},
    targets::{Span, Target, TargetKind, ThreadFilter},
};

#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct AttachedTarget {
    pub target: Target,
    pub slot: Slot,
    pub blind_spot: Option<BlindSpot>,
    pub windows: WindowsFor,
    pub is_filtered: bool,
    /// `None` if the target cannot be probed.
    pub hook: Option<Hook>,
    /// A span's kinds of point, each with whether it begins there.
    points: Vec<(Hook, bool)>,
    /// Why the target has no probes, in a run that goes on without it.
    pub refusal: Option<String>,
    /// Whether another tracer was attached to the target at the last check.
    pub has_company: bool,
    /// The other tracers that the last note has named.
    pub named_tracers: Vec<String>,
    /// Whether it is detached while the others are measured.
    pub is_paused: bool,
    /// Whether counting has begun. Until then the target is in no report.
    pub has_begun: bool,
    /// Whether a thread seems to be in a call that began before the run.
    pub has_earlier_call: bool,
    /// Whether it has ever run inside another target.
    has_nested: bool,
    pub distribution: Distribution,
    module: Option<origin::ModuleOrigin>,
    file: Option<origin::FileOrigin>,
    /// The programs that it has replaced, which are counted along with it.
    predecessors: Vec<TargetKind>,
    /// The predecessors' probes, and then the target's own. Empty while they are detached.
    probes: Vec<Probes>,
    /// One call in this many is measured.
    every: u32,
    ledger: Ledger,
    long_calls: LongCalls,
    was_called: bool,
    /// How many arguments its trampoline saves, if it has one.
    arguments: Option<u32>,
    /// Whether the target was replaced by a program that could not be probed.
    has_unprobed_successor: bool,
    current: Current,
}

/// What has been gathered in the current interval.
#[derive(Default)]
struct Current {
    strata: Strata,
    batches: BlockBatches,
    timed: u64,
    news: Status,
    detached: Duration,
    hid_nesting: bool,
    has_skipped_exits: bool,
}

/// The time between two readings of the probes' maps.
#[derive(Clone, Copy)]
pub(super) struct PollPeriod {
    pub phase: Phase,
    pub duration: Duration,
    /// Whether the probes are detached next.
    pub is_last: bool,
}

/// What the probes saw in an interval.
pub struct ProbeFindings {
    pub pooled: Pooled,
    pub batches: BlockBatches,
    /// For how many calls the kernel kept statistics, if the target has probes of its own.
    pub timed: u64,
    pub caveats: Status,
    pub detached: Duration,
    /// Whether the target, while paused, may have been counted in the `self` of an outer target.
    pub hid_nesting: bool,
}

impl AttachedTarget {
    pub fn new(
        (slot, target): (Slot, Target),
        backend: &dyn Backend,
        filter: &ThreadFilter,
        every: u32,
    ) -> Result<Self> {
        let code = &target.code;
        let (blind_spot, is_filtered) = (code.obstacle(), filter.applies_to(code));
        backend.set_every(slot, every)?;
        Ok(Self {
            windows: windows_for(code, filter)?,
            ledger: Self::new_ledger(code, is_filtered, backend),
            module: origin::ModuleOrigin::of(code),
            file: origin::FileOrigin::of(code, filter),
            target,
            slot,
            blind_spot,
            is_filtered,
            hook: None,
            points: Vec::new(),
            refusal: None,
            has_company: false,
            named_tracers: Vec::new(),
            is_paused: false,
            has_begun: false,
            has_earlier_call: false,
            has_nested: false,
            distribution: Distribution::default(),
            predecessors: Vec::new(),
            probes: Vec::new(),
            every,
            long_calls: LongCalls::default(),
            was_called: false,
            arguments: None,
            has_unprobed_successor: false,
            current: Current::default(),
        })
    }

    /// Leaves a program that cannot be probed unprobed: SPE can still see it.
    pub fn attach(&mut self, backend: &dyn Backend) -> Result<()> {
        let is_absent =
            self.module.as_ref().is_some_and(|it| it.state != origin::OriginState::Known);
        if is_absent || !self.probes.is_empty() {
            return Ok(());
        }
        let codes = self.predecessors.iter().chain([&self.target.code]);
        let probes = codes
            .filter(|code| code.obstacle().is_none() && self.refusal.is_none())
            .map(|code| backend.attach(code, self.slot));
        self.probes = probes
            .collect::<Result<_>>()
            .with_context(|| format!("cannot probe {}", self.target.label))?;
        self.hook = self.probes.last().map(|probes| probes.hook);
        self.points = self.probes.last().map(|probes| probes.points.clone()).unwrap_or_default();
        self.learn_arguments();
        Ok(())
    }

    /// The kinds of hook that the target has, other than strays.
    pub fn hooks(&self) -> impl Iterator<Item = Hook> {
        self.hook.into_iter().flat_map(|hook| self.points.iter().map(|it| it.0).chain([hook]))
    }

    /// Its hook, and the one at which a span ends, unless the two are one pair.
    pub fn outer_hooks(&self) -> [Option<Hook>; 2] {
        let end = self.points.iter().find(|(_, begins)| !begins).map(|(hook, _)| *hook);
        [self.hook, end.filter(|&end| end != Hook::SystemCall || self.hook != Some(end))]
    }

    fn has_unlike_points(&self) -> bool {
        let side = |begins| self.points.iter().filter(move |it| it.1 == begins).map(|it| it.0);
        side(true).any(|begin| side(false).any(|end| !begin.is_matched_by(end)))
    }

    /// The kernel counts the skips of a shared probe for all its targets together.
    fn new_ledger(code: &TargetKind, is_filtered: bool, backend: &dyn Backend) -> Ledger {
        Ledger::new(
            backend.layout(),
            is_filtered
                || code.span().is_some_and(Span::has_system_calls)
                || backend.threads().is_some_and(ThreadBackend::has_filter),
        )
    }

    fn learn_arguments(&mut self) {
        self.arguments = match &self.target.code {
            TargetKind::Kernel(function) if self.hook == Some(Hook::Fentry) => {
                function.btf.as_ref().map(|btf| btf.arguments)
            }
            _ => self.probes.last().and_then(|probes| probes.arguments),
        };
    }

    /// Attaches the probes, or records why that failed, so that the run can go on without them.
    pub fn attach_or_refuse(&mut self, backend: &dyn Backend) {
        if let Err(error) = self.attach(backend) {
            self.refuse(error.root_cause());
        } else if let Some(hook) = self.hook
            && let Some(remedy) = Tracing::how_to_switch_on(hook)
            && Tracing::of_host().silences(hook)
        {
            self.refuse(format_args!("its probes are switched off; {remedy}"));
        }
    }

    pub fn refuse(&mut self, reason: impl Display) {
        self.probes.clear();
        (self.hook, self.refusal) = (None, Some(reason.to_string()));
    }

    pub fn take_probes(&mut self) -> Vec<Probes> {
        mem::take(&mut self.probes)
    }

    pub fn serves_interrupts(&self) -> bool {
        matches!(&self.target.code, TargetKind::Kernel(it) if it.serves_interrupts())
    }

    pub fn logs_windows(&self) -> bool {
        self.hook.is_some() && self.windows.any()
    }

    pub fn probes(&self) -> Option<&Probes> {
        self.probes.last()
    }

    pub fn own_code(&self) -> Vec<Range<Address>> {
        let predecessors = self.predecessors.iter().flat_map(TargetKind::own);
        self.target.code.own().into_iter().chain(predecessors).collect()
    }

    /// Whether `code` is this target's code, or a program that it has replaced.
    pub fn counts(&self, code: &TargetKind) -> bool {
        self.predecessors.iter().chain([&self.target.code]).any(|own| own.is_same(code))
    }

    pub fn has_predecessors(&self) -> bool {
        !self.predecessors.is_empty()
    }

    pub fn every(&self) -> u32 {
        self.every
    }

    pub fn was_called(&self) -> bool {
        self.was_called
    }

    /// Treats the target as called, where the probes may have missed its calls.
    pub fn assume_called(&mut self) {
        self.was_called = true;
    }

    /// Whether the target is a BPF program that would be reported as never having run.
    pub fn looks_idle(&self) -> bool {
        !self.was_called && self.blind_spot.is_none() && self.target.code.program().is_some()
    }

    /// Forgets what has happened so far, and lets the probes count.
    pub fn begin(&mut self, counting: &mut Counting) -> Result<()> {
        self.distribution.gather(self.slot, self.every, counting)?;
        self.distribution.discard();
        self.look(Phase::Measuring, false, counting)?;
        (self.current, self.was_called, self.has_begun) = (Current::default(), false, true);
        counting.rank_afresh(self.slot, self.hook);
        self.open_gate(&counting.backend)
    }

    pub fn open_gate(&self, backend: &dyn Backend) -> Result<()> {
        self.set_gate(backend, if self.is_filtered { Gate::FILTERED } else { Gate::ALL })
    }

    pub fn set_gate(&self, backend: &dyn Backend, gate: Gate) -> Result<()> {
        backend.threads().map_or(Ok(()), |threads| threads.gates.set(self.slot, gate))
    }

    /// Sets N. The calls since the last reading are booked under the new N, so that reading must be
    /// recent.
    pub fn set_every(&mut self, every: u32, counting: &mut Counting) -> Result<()> {
        if every != self.every {
            counting.backend.set_every(self.slot, every)?;
            self.distribution.gather(self.slot, mem::replace(&mut self.every, every), counting)?;
        }
        Ok(())
    }

    /// Drops the calls that were in flight when the probes were detached.
    pub fn start_afresh(&mut self, counting: &mut Counting) -> Result<()> {
        self.ledger = Self::new_ledger(&self.target.code, self.is_filtered, &counting.backend);
        if let Some(parts) = counting.parts() {
            parts.start_afresh(self.slot);
        }
        counting.backend.clear_totals(self.slot)
    }

    /// Like [`Self::start_afresh`], for a target that was detached alone. Its frames stay on the
    /// stacks of threads that keep running.
    pub fn forget_calls(&mut self, counting: &mut Counting) -> Result<()> {
        let Some(threads) = counting.backend.threads() else {
            return self.start_afresh(counting);
        };
        threads.spoil_calls(self.slot)
    }

    /// Prepares for detaching this target alone. From the last reading on, only its cost counts.
    pub(super) fn pause(&mut self, counting: &Counting) -> Result<()> {
        if let Some(threads) = counting.backend.threads() {
            self.long_calls.find_ended(|call| threads.is_open(call));
        }
        self.long_calls.abandon();
        self.is_paused = true;
        self.set_gate(&counting.backend, Gate::CLOSED)
    }

    pub fn has_open_calls(&self, counting: &mut Counting) -> Result<bool> {
        counting.gather_details()?;
        counting.read_totals(self.slot)?;
        Ok(self.ledger.has_open_calls(&counting.snapshot))
    }

    /// Books the poll period, and leaves its deltas in `counting.change`.
    pub(super) fn end_poll_period(
        &mut self,
        poll_period: PollPeriod,
        counting: &mut Counting,
    ) -> Result<()> {
        let stratum = self.look(self.phase_in(poll_period), poll_period.is_last, counting)?;
        self.add_time(poll_period);
        if poll_period.is_last {
            self.ledger.abandon(&mut counting.change);
            self.long_calls.abandon();
        }
        self.current.strata.add(stratum, &counting.change, poll_period.duration);
        Ok(())
    }

    /// Ends the interval, and its last poll period with it.
    pub(super) fn end_interval(
        &mut self,
        poll_period: PollPeriod,
        (pools, mut open): (&Pools, Vec<OpenCall>),
        counting: &mut Counting,
    ) -> Result<ProbeFindings> {
        self.distribution.gather(self.slot, self.every, counting)?;
        let stratum = self.look(self.phase_in(poll_period), true, counting)?;
        let last = (stratum, &counting.change, poll_period.duration);
        self.add_time(poll_period);
        let Current { strata, batches, timed, news, detached, hid_nesting, has_skipped_exits } =
            mem::take(&mut self.current);
        let mut pooled = pools.pool(&strata, last, self.ledger.in_flight());
        if let Some(threads) = counting.backend.threads() {
            open.retain(|call| threads.is_open(&call.id) && !self.is_paused && !threads.defers());
            let is_limited = self.probes.iter().any(|probes| probes.is_limited);
            let has_skipped_exits = has_skipped_exits || is_limited;
            let interval = (&pooled.whole(), counting.backend.layout().shape);
            let advances = self.long_calls.end_interval(open, has_skipped_exits, interval);
            pools.add_advances(&mut pooled, advances, &counting.cores);
        }
        pooled.lacks_frames = self.ledger.lacks_frames()
            || counting.backend.threads().is_some_and(ThreadBackend::defers);
        pooled.serves_interrupts = self.serves_interrupts();
        pooled.uncalibrated_interrupts =
            counting.backend.interrupts().map_or(0, |(it, _)| it.uncalibrated());
        pooled.arguments = self.arguments;
        let unlike = self.hooks().filter(|_| self.has_unlike_points());
        pooled.unlike_hooks = unlike.map(|hook| counting.backend.index_of(hook)).collect();
        let caveats = match &self.target.code {
            TargetKind::Program(_) => Status::empty(),
            TargetKind::Kernel(function) => Status::INLINED.when(function.inlined),
            TargetKind::Span(span) => Status::INLINED.when(
                span.functions().any(|it| it.inlined)
                    || span.user.as_ref().is_some_and(|it| it.inlined),
            ),
            TargetKind::User(function) => {
                // No probe sees a call that the PLT leads to another file's function.
                let relies_on_plt = function.implementations().any(|it| it.relies_on_plt);
                let is_unfollowed =
                    pooled.has(|seen| seen.unfollowed > 0 || relies_on_plt && seen.lost > 0);
                Status::INLINED.when(function.inlined) | Status::JUMPS_AWAY.when(is_unfollowed)
            }
        };
        let caveats = caveats
            | news
            | Status::REPLACED.when(self.is_replaced())
            | Status::UNCOUNTED_SKIPS.when(self.probes.iter().any(Probes::hides_skips));
        Ok(ProbeFindings { pooled, batches, timed, caveats, detached, hid_nesting })
    }

    fn phase_in(&self, poll_period: PollPeriod) -> Phase {
        if self.is_paused { Phase::Detached } else { poll_period.phase }
    }

    fn add_time(&mut self, poll_period: PollPeriod) {
        if self.phase_in(poll_period) == Phase::Detached {
            self.current.detached += poll_period.duration;
            self.current.hid_nesting |= self.has_nested && poll_period.phase != Phase::Detached;
        }
    }

    /// Puts the deltas since the last reading in `counting.change`, and returns their stratum.
    /// `is_last` marks the last reading of an interval, or the last before the probes detach.
    fn look(&mut self, phase: Phase, is_last: bool, counting: &mut Counting) -> Result<Stratum> {
        counting.read_totals(self.slot)?;
        // A long call is repaid in the interval whose totals have it.
        while counting.backend.threads().is_some_and(|threads| {
            is_last && self.long_calls.find_ended(|call| threads.is_open(call))
        }) {
            counting.gather_details()?;
            counting.read_totals(self.slot)?;
        }
        let mut skips = Skips::default();
        for probes in &mut self.probes {
            let (skipped, timed) = probes.take_runs()?;
            skips += skipped;
            self.current.timed += timed;
        }
        self.current.has_skipped_exits |= skips.exits > 0;
        self.ledger.advance(&counting.snapshot, skips, &mut counting.change);
        if phase == Phase::BetweenTurns {
            counting.change.forgive_failed_reads();
        }
        self.was_called |= counting.change.cpus.iter().any(|seen| seen.calls > 0);
        self.has_nested |= counting.change.cpus.iter().any(|seen| seen.nested > 0);
        let stratum = Stratum {
            every: (phase != Phase::Detached).then_some(self.every),
            turn: (phase == Phase::Measuring).then_some(counting.turn),
        };
        counting.batch((self.slot, stratum.turn), &mut self.current.batches);
        if let Some(parts) = counting.parts() {
            parts.sort_into(self.slot, stratum);
        }
        Ok(stratum)
    }

    pub fn was_reattached(&self) -> bool {
        self.current.news.contains(Status::REATTACHED)
    }

    /// Notes that the target's uprobes were reattached, and so were missing for a moment.
    pub fn mark_reattached(&mut self) {
        self.current.news += Status::REATTACHED.when(self.target.code.user().is_some());
    }
}

pub fn windows_for(code: &TargetKind, filter: &ThreadFilter) -> Result<WindowsFor> {
    Ok(WindowsFor {
        own: code.span().is_none() && (filter.applies_to(code) || code.user().is_some()),
        callees: code.has_callees()?,
    })
}
