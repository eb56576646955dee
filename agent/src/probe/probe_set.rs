//! Counters and probes together: attaches to targets, and reads what the probes found.

use std::{os::fd::OwnedFd, sync::Arc};

use agent_common::{
    Features, Tuning,
    threads::{MAX_HOOKS, Shape},
};
use anyhow::{Context, Result, bail, ensure};

use super::{
    DETAILS, Hook, PROBES, Probes, SPANS, THREADS, ThreadPlan, WindowLog,
    maps::{Maps, Sizes, Totals},
    on_one_of,
    pair::Pairs,
    threads::ThreadBackend,
};
use crate::{
    base::{Cpu, CpuSet, Slot},
    event::Event,
    perf::{CounterSharing, CpuCounters},
    profile::{MapLayout, MuxGroup, Owner},
    sys::bpf::{ProgramKind, Unlinked, explained, quietly},
    targets::{Program, TargetKind},
};

const NEEDS: &str = "cannot set the probes up; this needs CAP_BPF and CAP_PERFMON, or CAP_SYS_ADMIN, and Linux 6.1 or later";

pub struct ProbeSet {
    pub counters: CpuCounters,
    pub maps: Maps,
    pub layout: MapLayout,
    accounting: Accounting,
}

enum Accounting {
    ByCpu(Box<Pairs>),
    ByThread(Box<ThreadBackend>),
}

impl ProbeSet {
    pub fn by_cpu(counters: CpuCounters, sizes: &Sizes) -> Result<(Self, WindowLog)> {
        let layout = MapLayout { owner: Owner::Cpu, shape: shape(sizes.features, 1) };
        let mut object = Unlinked::parse(PROBES)?;
        let (maps, log) = Maps::create(&mut object, &counters, sizes, layout).context(NEEDS)?;
        let (object, is_rotating) = (object.link().context(NEEDS)?, counters.turns() > 1);
        let Totals::ByCpu(rows) = &maps.totals else { unreachable!("the layout is by CPU") };
        let pairs = Pairs { object, rows: Arc::clone(rows), features: sizes.features, is_rotating };
        Ok((Self { counters, maps, layout, accounting: Accounting::ByCpu(pairs.into()) }, log))
    }

    /// If events are multiplexed, the probes read their enabled and running times, where the kernel
    /// accepts such probes. Otherwise user space reads the times, for the interval and not the
    /// calls.
    pub fn by_thread(
        counters: CpuCounters,
        sizes: &Sizes,
        plan: &ThreadPlan<'_>,
    ) -> Result<(Self, WindowLog)> {
        let object = match plan.details {
            Some(_) => DETAILS,
            None if plan.has_spans() => SPANS,
            None => THREADS,
        };
        let has_waits = plan.details.is_some_and(|it| it.query.keeps_calls);
        // The lanes of waits take the place of one hook's.
        ensure!(
            plan.hooks.len() + usize::from(has_waits) <= MAX_HOOKS,
            "the targets need too many kinds of probe; name fewer"
        );
        let load = |is_timed| {
            let shape = Shape {
                is_timed,
                has_waits,
                wall: plan.wall,
                instructions: plan.instructions,
                ..shape(sizes.features, plan.hooks.len())
            };
            let (layout, mut object) =
                (MapLayout { owner: Owner::Thread, shape }, Unlinked::parse(object)?);
            let (maps, log) = Maps::create(&mut object, &counters, sizes, layout)?;
            anyhow::Ok((ThreadBackend::new(object, plan, shape, sizes)?, maps, layout, log))
        };
        let wants_times = counters.sharing == CounterSharing::Multiplexed;
        let with_times = wants_times.then(|| quietly(|| load(true)).ok()).flatten();
        let (threads, maps, layout, log) =
            with_times.map_or_else(|| load(false), Ok).context(NEEDS)?;
        Ok((Self { counters, maps, layout, accounting: Accounting::ByThread(threads.into()) }, log))
    }

    /// `None` if calls are accounted by CPU.
    pub fn threads(&self) -> Option<&ThreadBackend> {
        if let Accounting::ByThread(threads) = &self.accounting { Some(threads) } else { None }
    }

    pub fn threads_mut(&mut self) -> Option<&mut ThreadBackend> {
        if let Accounting::ByThread(threads) = &mut self.accounting { Some(threads) } else { None }
    }

    /// The kinds of hook, in the order in which the probes count them.
    pub fn hooks(&self) -> &[Hook] {
        self.threads().map_or(&[Hook::Program], |threads| &threads.hooks)
    }

    pub fn index_of(&self, hook: Hook) -> usize {
        hook.index_in(self.hooks())
    }

    /// Gives a CPU new counters, like those of `twin`. No turn runs until [`Self::take_turn`].
    pub fn reopen(&mut self, cpu: Cpu, twin: Cpu, events: &[Event]) -> Result<()> {
        self.maps.withdraw_counters(cpu, &self.counters);
        if self.counters.sharing == CounterSharing::Multiplexed {
            // The old counters could still be read. Running on the CPU makes its current thread
            // fail a read, so that its call is lost and not measured from an old counter to a new
            // one.
            on_one_of(&CpuSet::from_iter([cpu]), |_| Ok(()))?;
        }
        self.counters.reopen(cpu, twin, events)?;
        self.maps.set_counters(cpu, &self.counters)
    }

    /// Attaches a target's probes. User functions get theirs from [`ThreadBackend::on_user`].
    pub fn attach(&self, code: &TargetKind, slot: Slot) -> Result<Probes> {
        match (code, self.threads()) {
            (TargetKind::Program(program), _) => self.on_program(program, slot),
            (TargetKind::Kernel(function), Some(threads)) => threads.on_kernel(function, slot),
            (TargetKind::User(function), Some(_)) => Ok(Probes::new(Hook::of_user(function))),
            (TargetKind::Span(span), Some(threads)) => threads.on_span(span, slot),
            (_, None) => bail!("a function's calls must be accounted by thread"),
        }
    }

    fn on_program(&self, program: &Program, slot: Slot) -> Result<Probes> {
        match &self.accounting {
            Accounting::ByThread(threads) => threads.on_program(program, slot),
            Accounting::ByCpu(pairs) => pairs.attach(program, slot),
        }
    }

    /// Loads one of the tracepoint programs, which serve all targets.
    pub(super) fn load_shared(&self, name: &str) -> Result<OwnedFd> {
        let program = match &self.accounting {
            Accounting::ByThread(threads) => threads.load(name, ProgramKind::Tracepoint),
            Accounting::ByCpu(pairs) => pairs.load(name, ProgramKind::Tracepoint, Slot(0)),
        };
        Ok(explained("load", program, None)?)
    }

    /// Starts a turn's counters, and then tells the probes of them.
    pub fn take_turn(&self, turn: MuxGroup, tuning: impl Fn(Cpu) -> Tuning) -> Result<()> {
        self.counters.take_turn(turn)?;
        self.maps.tune(tuning)
    }
}

fn shape(features: Features, hooks: usize) -> Shape {
    Shape {
        events: features.events as usize,
        is_sampled: features.sampled != 0,
        has_interrupts: features.interrupts != 0,
        hooks,
        ..Shape::default()
    }
}
