//! Tries each kind of hook as a run would, on the idle targets that calibration uses.

pub mod workloads;

use std::{thread, time::Duration};

use agent_common::{Features, Skips};
use anyhow::{Context, Result, bail, ensure};

use super::{
    Bench, CalibrationTarget, Calibrator, Hook, Moves, ProbeSet, Sizes, ThreadBackend, ThreadPlan,
    UprobePlan, idle, on_one_of, points,
};
use crate::{
    base::{Address, Cpu, Slot},
    event::Event,
    perf::{CounterSharing, CpuCounters},
    profile::{CoreClass, Ledger, MuxGroup, TotalsDelta},
    sys::{Topology, bpf::Peek},
    targets::ThreadFilter,
};

/// How often each hook's target is called.
pub const CALLS: u32 = 100;
/// Where the calibrator of a trial has its first slot.
pub const SLOT: Slot = Slot(0);

const FUNCTION_HOOKS: [Hook; 4] =
    [Hook::Fentry, Hook::Kprobe, Hook::SteppedUprobe, Hook::Uretprobe];

/// The probes of one accounting, with one event to read.
pub struct Trial<'a> {
    probe_set: ProbeSet,
    topology: &'a Topology,
}

/// What else the trial of a hook has shown, once it has counted all calls.
#[derive(Clone, Copy)]
pub struct Hooked {
    /// The hook that was attached. Kprobes take the place of a refused fentry.
    pub hook: Hook,
    /// What the probes read of the event in a call, if they could read it.
    pub reading: Option<f64>,
    /// Whether the kernel has room for only a few calls in flight.
    pub is_limited: bool,
    pub is_uprobe_set: bool,
}

/// A hook has attached, and has not counted the calls that were made.
#[derive(Debug, thiserror::Error)]
#[error("attached with {hook}, but saw {seen} of {CALLS} calls")]
pub struct MissedCalls {
    pub hook: Hook,
    seen: u64,
}

impl<'a> Trial<'a> {
    pub fn by_cpu(event: &Event, topology: &'a Topology) -> Result<Self> {
        let counters = CpuCounters::taking_turns(std::slice::from_ref(event), &topology.online)?;
        let sizes = sizes(&counters, topology);
        Self::start(ProbeSet::by_cpu(counters, &sizes)?.0, topology)
    }

    /// Loads the accounting by thread, with all scheduler tracepoints attached, as for a command.
    pub fn by_thread(event: &Event, topology: &'a Topology) -> Result<Self> {
        let filter = ThreadFilter::parse(&[], &[], &[], true)?;
        let mut probe_set =
            thread_probe_set(event, topology, CounterSharing::Pinned, &FUNCTION_HOOKS, &filter)?;
        probe_set.threads_mut().context("calls are not accounted by thread")?.follow_switches()?;
        Self::start(probe_set, topology)
    }

    fn start(probe_set: ProbeSet, topology: &'a Topology) -> Result<Self> {
        probe_set.take_turn(MuxGroup(0), |cpu| {
            let class = (topology.online.contains(cpu))
                .then(|| CoreClass::new(topology.online.clone(), probe_set.counters.places(cpu)));
            class.map(|class| class.tuning(None, MuxGroup(0), &[])).unwrap_or_default()
        })?;
        Ok(Self { probe_set, topology })
    }

    /// Fails unless the probe sees this thread go to sleep.
    pub fn see_switch(&self) -> Result<()> {
        const NAPS: usize = 100;
        let threads = self.probe_set.threads().context("calls are not accounted by thread")?;
        let seen = || anyhow::Ok(threads.switches()?.iter().map(|cpu| cpu.all).sum::<u64>());
        let before = seen()?;
        for _ in 0..NAPS {
            thread::sleep(Duration::from_millis(1));
            if seen()? > before {
                return Ok(());
            }
        }
        bail!("the probe was attached, but saw no context switch")
    }

    /// Sleeps many times. Gives how often the probe found that it missed a switch, and how often it
    /// ran.
    pub fn missed_switches(&self) -> Result<(u64, u64)> {
        const NAPS: usize = 500;
        (0..NAPS).for_each(|_| thread::sleep(Duration::from_micros(20)));
        let cpus =
            self.probe_set.threads().context("calls are not accounted by thread")?.switches()?;
        Ok((cpus.iter().map(|cpu| cpu.missed).sum(), cpus.iter().map(|cpu| cpu.all).sum()))
    }

    /// Fails unless the hook counts exactly the calls that are made.
    pub fn hook(&self, hook: Hook, calibrator: &Calibrator) -> Result<Hooked> {
        let subject = calibrator.subject(hook, &self.probe_set)?;
        on_one_of(&self.topology.online, |cpu| self.call(&subject, cpu))?
            .context("the agent may run on no CPU that is online")
    }

    fn call(&self, subject: &CalibrationTarget, cpu: Cpu) -> Result<Hooked> {
        let probe_set = &self.probe_set;
        let probes = subject.attach(probe_set)?;
        let (mut ledger, mut change) =
            (Ledger::new(probe_set.layout, false), TotalsDelta::default());
        let mut new_calls = || {
            let mut snapshot = Vec::new();
            probe_set.maps.read_totals(subject.slot, &mut snapshot)?;
            ledger.advance(&snapshot, Skips::default(), &mut change);
            anyhow::Ok(change.cpus.iter().map(|seen| seen.calls).sum::<u64>())
        };
        new_calls()?;
        let bench =
            Bench { cpu, probe_set, turn: probe_set.counters.places(cpu).running_in(MuxGroup(0)) };
        let charged = bench.charged(subject.slot, CALLS, || subject.run(CALLS).map(drop))?;
        let calls = new_calls()?;
        ensure!(calls == u64::from(CALLS), MissedCalls { hook: probes.hook, seen: calls });
        Ok(Hooked {
            hook: probes.hook,
            reading: charged.first().copied().flatten().map(|sum| sum / f64::from(CALLS)),
            is_limited: probes.is_limited,
            is_uprobe_set: probe_set.threads().is_some_and(ThreadBackend::has_uprobe_sets),
        })
    }
}

/// Whether the kernel takes probes that read for how long a multiplexed event has run.
pub fn reads_running_times(event: &Event, topology: &Topology) -> Result<bool> {
    let (hooks, filter) = ([Hook::Program], ThreadFilter::default());
    Ok(thread_probe_set(event, topology, CounterSharing::Multiplexed, &hooks, &filter)?
        .layout
        .shape
        .is_timed)
}

/// Tries the probes that protect a process which moves probed code.
pub fn watch_moves() -> Result<()> {
    let (function, _) = idle::function(Hook::SteppedUprobe)?;
    Moves::try_out(&points(&[(SLOT, &function)])?)
}

/// Loads a program that reads the kernel's memory, which is what lockdown forbids. It is never run.
pub fn load_memory_reader() -> Result<()> {
    Peek::at_memory().map(drop).context("cannot load a program that reads the kernel's memory")
}

fn thread_probe_set(
    event: &Event,
    topology: &Topology,
    sharing: CounterSharing,
    hooks: &[Hook],
    filter: &ThreadFilter,
) -> Result<ProbeSet> {
    let mut counters = CpuCounters::aligned(std::slice::from_ref(event), &topology.online)?;
    counters.sharing = sharing;
    let sizes = sizes(&counters, topology);
    let uprobes = UprobePlan::for_trial();
    let plan = ThreadPlan {
        hooks,
        wall: 0,
        instructions: 0,
        filter,
        debug: false,
        details: None,
        uprobes,
    };
    Ok(ProbeSet::by_thread(counters, &sizes, &plan)?.0)
}

fn sizes(counters: &CpuCounters, topology: &Topology) -> Sizes {
    Sizes {
        slots: Sizes::CALIBRATOR_SLOTS,
        features: Features { events: counters.width() as u32, ..bytemuck::Zeroable::zeroed() },
        possible: topology.possible.clone(),
    }
}

/// Where some of the agent's own code is in its file, as `-u` takes it.
pub fn linked_address(code: *const ()) -> Result<Address> {
    let (idle, call) = idle::function(Hook::SteppedUprobe)?;
    let distance = code.addr().wrapping_sub((call as *const ()).addr());
    Ok(Address(idle.start.0.wrapping_add(distance as u64)))
}
