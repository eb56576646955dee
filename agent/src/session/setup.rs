//! From a plan to a session whose probes are attached and calibrated.

use std::mem;

use agent_common::{Features, threads::Shaped};
use anyhow::{Context, Result, ensure};

use super::{
    AccountingChoice, OverheadPolicy, Plan, Session,
    attached::{AttachedTarget, windows_for},
    attached_targets::AttachedTargets,
    backend::Backend,
    calibration::{self, Calibrating},
    code_names::CodeNames,
    counting::Counting,
    details::DetailAccounting,
    drill::Drill,
    errata, explain, hook,
    host::LocalHost,
    hotplug::Hotplug,
    interrupts::InterruptAccounting,
    kernel_backend::KernelBackend,
    parts::PartAccounting,
    sampler::Sampler,
    slow_calls::SlowCallAccounting,
    user_probes::{self, Headroom, UserProbes},
};
use crate::{
    base::{CpuSet, Slot},
    event::{Event, Selection, midr},
    output::{self, Notes},
    perf::{CounterSharing, CpuCounters},
    probe::{
        Calibrator, DetailPlan, Hook, Moves, ProbeSet, Sizes, ThreadPlan, UprobePlan, WindowLog,
        points,
    },
    profile::{Cores, Limits, PartLedger},
    sys::{interruption, tracefs},
    targets::{CallTypes, Target, Targets, ValueOrigin},
};

impl Session {
    /// Tells the user what the probes may miss, and whom they reach.
    fn describe_probes(&mut self, notes: &mut Notes) -> Result<()> {
        self.mark_tail_called(notes);
        self.find_other_probes(false, notes)?;
        let reach_all = self.user.as_ref().is_some_and(UserProbes::reaches_all);
        explain::probes(&Vec::from_iter(&*self.attached_targets), &self.filter, reach_all, notes);
        Ok(())
    }
}

fn probe_interrupts(counting: &mut Counting<KernelBackend>, notes: &mut Notes) -> Result<()> {
    let Counting { backend, cores, selection, .. } = &*counting;
    let KernelBackend { probe_set, calibrator, .. } = backend;
    let start = |turn| counting.start_counters(turn);
    let interrupts =
        InterruptAccounting::start(probe_set, cores, selection, start, calibrator, notes);
    counting.backend.interrupts =
        Some(interrupts.context("cannot probe interrupts; --raw does without")?);
    Ok(())
}

impl Plan {
    /// Attaches everything. Counting starts with [`Session::begin`].
    pub fn attach(mut self, notes: &mut Notes) -> Result<Session> {
        self.targets.notes.drain(..).for_each(|note| notes.note(note));
        let fitting = self.check_needs(notes)?;
        tracefs::remove_orphans();
        let (host, hotplug) = (LocalHost::watching(&self.counted)?, self.hotplug());
        let counters = self.open_counters(notes)?;
        let source = self.find_source(notes)?;
        let functions = Slot::each(&self.targets.list)
            .filter_map(|(slot, target)| Some((slot, target.code.user()?)));
        let planned = points(&functions.collect::<Vec<_>>())?;
        let moves = (!planned.is_empty()).then(Moves::new).transpose()?;
        let reach = (!planned.is_empty())
            .then(|| user_probes::reach_of(&self.filter, &self.topology.online))
            .transpose()?;
        let targets_are_optional = self.targets.are_optional;
        let targets_go_alone = targets_are_optional || self.overhead_policy.budget.is_some();
        let uprobes =
            reach.as_ref().map(|reach| UprobePlan::new(&planned, reach, targets_go_alone));
        let slots = (self.targets.list.len() + self.spare_slots()) as u32;
        let (probe_set, mut log) =
            self.probe_set(counters, slots, source.is_some(), uprobes.unwrap_or_default(), notes)?;
        let calibrator = Calibrator::load(Slot(slots), self.targets.idle_kernel_function.take())?;
        let mut backend = KernelBackend::new(probe_set, calibrator);

        let mut details = self.details(&mut backend)?;
        let mut attached_targets =
            self.attach_targets(fitting, &backend, details.as_mut(), notes)?;

        let Self { targets, filter, selection, pmus, topology, view, overhead_policy, .. } = self;
        let in_use = attached_targets.iter().flat_map(AttachedTarget::hooks).collect();
        let has_all_hooks = backend.find_subjects(with_room_for_more(in_use, &targets), notes);
        // Calibration needs system calls that have no probes.
        let on_system_calls =
            |it: &&mut AttachedTarget| it.hooks().any(|hook| hook == Hook::SystemCall);
        attached_targets.iter_mut().filter(on_system_calls).for_each(|it| drop(it.take_probes()));
        let hooks = backend.subjects.iter().map(|subject| subject.hook).collect();
        let mut calibrating = Calibrating::new(hooks, has_all_hooks);
        ensure!(
            !overhead_policy.budget.is_some_and(Limits::is_firm) || has_all_hooks,
            "the cost of probes on kernel functions is unknown without the kernel's BTF and test functions, \
             so no budget can be held; use --every, and no --max-overhead; top and serve need --max-overhead 100"
        );
        let cores = Cores::new(&topology.possible, calibration::classes(backend.counters(), &pmus));
        let mut counting = Counting::new(backend, selection, view, self.method, cores);
        counting.details = details;
        let points = points(&attached_targets.user_functions())?;
        // A uprobe that the kernel refuses is reported when it is attached.
        let registered = counting.backend.threads().map(|threads| threads.register(&points));
        if counting.backend.layout().shape.has_interrupts {
            probe_interrupts(&mut counting, notes)?;
        }
        calibrating.start(&mut counting, source.is_some().then_some(&mut log), notes)?;
        counting.take_turn(counting.turn)?;
        let mut sampler = None;
        if let Some((plan, found)) = source {
            let backend = &counting.backend;
            let needs = |hook| targets.are_optional || attached_targets.show_in_windows(hook);
            let has_budget = overhead_policy.budget.is_some();
            let learn =
                |cpus: &_| Ok(hook::learn(cpus, needs, backend, &mut log)?.moving(has_budget));
            let opened = found.open(plan.options, learn).and_then(|feed| {
                let drill = Drill::new(
                    &self.by,
                    feed.source(),
                    &filter,
                    (self.kernel_lines, self.listings),
                    notes,
                );
                Sampler::open(
                    (feed, plan.options.user_code),
                    drill,
                    &attached_targets,
                    backend,
                    log,
                    notes,
                )
            });
            sampler = plan.tolerate(opened, notes)?;
        }

        let mut waiting = attached_targets.iter_mut().filter(on_system_calls);
        waiting.try_for_each(|attached| attached.attach(&counting.backend))?;
        // Uprobes come last, because no budget limits them until the run begins.
        let headroom = Headroom { targets_are_optional, force: self.force, targets_go_alone };
        let mut user = moves
            .zip(reach)
            .map(|(moves, reach)| UserProbes::new(moves, reach, &filter, headroom))
            .transpose()?;
        let context: (&dyn Backend, _) = (&counting.backend, &filter);
        if let Some(user) = &mut user {
            user.admit(&mut attached_targets, context, notes)?;
        }
        drop(registered);
        interruption::check()?;

        let (counting, host) = (Box::new(counting), Box::new(host));
        let plain = Session::new(
            attached_targets,
            slots,
            overhead_policy,
            counting,
            calibrating,
            host,
            hotplug,
        );
        let mut session = Session { user, sampler, filter, ..plain };
        session.describe_probes(notes)?;
        Ok(session)
    }

    /// `None` unless the probes look at single calls.
    fn details(&self, backend: &mut dyn Backend) -> Result<Option<DetailAccounting>> {
        let Some(mut maps) = backend.threads_mut().and_then(|it| it.details.take()) else {
            return Ok(None);
        };
        let (layout, counters, query) = (backend.layout(), backend.counters(), &self.query);
        let ledger = || PartLedger::new(layout, &self.topology.possible);
        let parts = maps.rows.take().map(|rows| PartAccounting::new(rows, ledger()));
        let slow = maps.kept.take().zip(self.selection.ranking.clone()).map(|(kept, ranking)| {
            let event = if let [only] = ranking.by[..] { only } else { ranking.wall };
            let place = counters.mask(|id| id == event).trailing_zeros();
            SlowCallAccounting::new(kept, ranking, layout.shape.of_event(place as usize))
        });
        let mut details = DetailAccounting::new(maps, query.clone(), parts, slow);
        if query.keeps_calls || query.is_by(ValueOrigin::Caller) {
            let codes = self.targets.list.iter().map(|target| &target.code);
            details.code =
                CodeNames::open(codes, &self.filter, &self.topology.online, query.keeps_calls)?;
        }
        Ok(Some(details))
    }

    fn hotplug(&self) -> Hotplug {
        let takes_all = self.view.whole_host || self.accounting != AccountingChoice::ByCpu;
        Hotplug::new(self.topology.online.clone(), (!takes_all).then(|| self.counted.clone()))
    }

    /// Takes the targets out of the plan. Only the first `fitting` have room for their descriptors.
    fn attach_targets(
        &mut self,
        fitting: usize,
        backend: &dyn Backend,
        details: Option<&mut DetailAccounting>,
        notes: &mut Notes,
    ) -> Result<AttachedTargets> {
        let all = Slot::each(mem::take(&mut self.targets.list)).map(|target| {
            AttachedTarget::new(target, backend, &self.filter, self.overhead_policy.every)
        });
        let mut all = AttachedTargets(all.collect::<Result<_>>()?);
        for attached in &mut all[fitting..] {
            attached.refuse("the hard limit on open files leaves no room for it");
        }
        attach_all(&mut all, (backend, details), &self.targets, notes)?;
        Ok(all)
    }

    fn open_counters(&mut self, notes: &mut Notes) -> Result<CpuCounters> {
        let open = |Selection { events, .. }: &Selection| match self.accounting {
            AccountingChoice::ByCpu => CpuCounters::taking_turns(events, &self.counted),
            AccountingChoice::ByThread { .. } => CpuCounters::aligned(events, &self.counted),
        };
        let mut counters = open(&self.selection)?;
        let mut opened = counters.cpus().flat_map(|cpu| counters.places(cpu).events).flatten();
        let has_pmu = opened.any(|id| self.selection.events[id.0].can_be_multiplexed());
        drop(opened);
        let has_pmu = has_pmu || !counters.starved().is_empty();
        if let Some(fallback) = self.fallback.take().filter(|_| !has_pmu) {
            notes.detail("this host has no usable PMU, so the default event is cpu-clock");
            counters = open(&fallback)?;
            self.selection = fallback;
        }
        for note in errata::distrust(&mut self.selection, midr) {
            notes.note(note);
        }
        for note in self.selection.unknown_metrics() {
            notes.note(note);
        }
        for id in counters.starved() {
            let label = &self.selection.events[id.0].label;
            notes.note(format_args!(
                "pinned events leave no counter for {label}; stop another profiler, or pin fewer"
            ));
        }
        if counters.turns() > 1 {
            notes.detail(format_args!(
                "the events do not fit on the counters, and take {} turns",
                counters.turns()
            ));
        }
        Ok(counters)
    }

    fn probe_set(
        &self,
        counters: CpuCounters,
        slots: u32,
        has_samples: bool,
        uprobes: UprobePlan,
        notes: &mut Notes,
    ) -> Result<(ProbeSet, WindowLog)> {
        let sizes = Sizes {
            slots: slots + Sizes::CALIBRATOR_SLOTS,
            features: self.features(&counters, has_samples)?,
            possible: self.topology.possible.clone(),
        };
        sizes.check()?;
        let AccountingChoice::ByThread { debug } = self.accounting else {
            return ProbeSet::by_cpu(counters, &sizes);
        };
        let hooks = Hook::for_all(self.targets.list.iter().map(|target| &target.code));
        let hooks = with_room_for_more(hooks, &self.targets);
        let mask = |is_wanted: fn(&Event) -> bool| {
            counters.mask(|id| is_wanted(&self.selection.events[id.0]))
        };
        let (wall, instructions) =
            (mask(Event::is_wall_time), mask(Event::counts_user_instructions));
        for (slot, target) in Slot::each(&self.targets.list).filter(|_| debug) {
            output::log(&format!("probe: target {} is {}\n", slot.0, target.label));
        }
        let (query, ranking) = (&self.query, self.selection.ranking.as_ref());
        let ranked = ranking.map_or(0, |it| counters.mask(|id| it.by.contains(&id)));
        ensure!(
            ranking.is_none() || ranked != 0,
            "this host cannot count the event of --slowest-by; choose another, such as cpu-clock"
        );
        let unreported = &if self.view.whole_host {
            CpuSet::default()
        } else {
            self.topology.possible.without(&self.view.cpus)
        };
        let slowest = ranking.and_then(|it| it.slowest).unwrap_or(0) as u32;
        let details =
            (!query.is_empty()).then_some(DetailPlan { query, slowest, ranked, unreported });
        let plan = ThreadPlan {
            hooks: &hooks,
            wall,
            instructions,
            filter: &self.filter,
            debug,
            details,
            uprobes,
        };
        let (probe_set, log) = ProbeSet::by_thread(counters, &sizes, &plan)?;
        let in_kernel = self.targets.list.iter().any(|target| target.code.user().is_none());
        if query.is_by(ValueOrigin::Caller)
            && in_kernel
            && probe_set.threads().is_some_and(|threads| !threads.can_peek())
        {
            notes.note("lockdown hides callers in the kernel, which read [unknown]; boot with lockdown=integrity");
        }
        if probe_set.counters.sharing == CounterSharing::Multiplexed
            && !probe_set.layout.shape.is_timed
        {
            notes.detail(
                "bpf_perf_event_read_value was refused; running times come from user space",
            );
        }
        Ok((probe_set, log))
    }

    /// The features of the probes. All targets share them, so that they take the calibrated paths.
    fn features(&self, counters: &CpuCounters, has_samples: bool) -> Result<Features> {
        let OverheadPolicy { every, budget, .. } = self.overhead_policy;
        let mut windows = has_samples && self.targets.are_optional;
        for target in self.targets.list.iter().filter(|_| has_samples) {
            // The program that replaces a leaf may have callees.
            windows |=
                target.reload_tracker.is_some() || windows_for(&target.code, &self.filter)?.any();
        }
        Ok(Features {
            events: counters.width() as u32,
            windows: windows.into(),
            sampled: (every > 1 || budget.is_some()).into(),
            steered: budget.is_some().into(),
            histogram: (!self.selection.histogram.is_empty()).into(),
            interrupts: (!self.method.raw
                && (windows
                    || self.query.asks_for_task()
                    || self.selection.events.iter().any(Event::can_count_interrupts)))
            .into(),
        })
    }
}

/// Which hooks a user function needs depends on its instructions. A run that takes more targets
/// later has all the common ones, or a new function would cost the others a new session.
fn with_room_for_more(mut hooks: Vec<Hook>, targets: &Targets) -> Vec<Hook> {
    if targets.are_optional && hooks.iter().any(|hook| Hook::OF_USER_FUNCTIONS.contains(hook)) {
        hooks.extend(Hook::OF_USER_FUNCTIONS);
        hooks.sort();
        hooks.dedup();
    }
    hooks
}

/// Attaches the targets in the kernel. User functions get their uprobes later, all together.
fn attach_all(
    attached_targets: &mut [AttachedTarget],
    (backend, mut details): (&dyn Backend, Option<&mut DetailAccounting>),
    targets: &Targets,
    notes: &mut Notes,
) -> Result<()> {
    let mut types = CallTypes::default();
    for attached in &mut *attached_targets {
        interruption::check()?;
        let Target { code, label, .. } = &attached.target;
        let read =
            details.as_mut().map_or(Ok(()), |it| it.add_target(attached.slot, code, &mut types));
        if targets.are_optional {
            if let Err(error) = read {
                attached.refuse(format_args!("{error:#}"));
            }
            attached.attach_or_refuse(backend);
            continue;
        }
        match read.with_context(|| label.to_string()).and_then(|()| attached.attach(backend)) {
            Err(error) if targets.globbed.contains(&attached.slot) => {
                notes.note(format_args!("{error:#}"));
                attached.refuse(format_args!("{error:#}"));
            }
            attached => attached?,
        }
    }
    if let [AttachedTarget { refusal: Some(first), .. }, rest @ ..] = attached_targets {
        ensure!(targets.are_optional || rest.iter().any(|it| it.refusal.is_none()), "{first}");
    }
    Ok(())
}
