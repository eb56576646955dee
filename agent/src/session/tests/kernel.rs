//! A fake kernel, which is both the backend and the host of a session.
//!
//! Its probes account by CPU and read no event. It keeps its own record of what they have cost.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    rc::Rc,
    sync::{Arc, Weak},
};

use agent_common::{Calls, Totals, Tuning, threads::Shape};
use anyhow::{Result, bail, ensure};
use hashbrown::HashSet;

use crate::{
    base::{Cpu, CpuSet, ProgramId, Slot},
    event::{Event, Pmus},
    perf::{CpuCounters, CpuNews},
    probe::{Hook, ProbeSet, Probes, ThreadBackend},
    profile::{BpfStats, Calibration, CoreClass, MapLayout, MuxGroup, Owner, ProbeCost},
    session::{backend::Backend, host::Host, interrupts::InterruptAccounting},
    targets::{Program, ReloadTracker, TargetKind},
};

pub const POSSIBLE: [Cpu; 3] = [Cpu(0), Cpu(1), Cpu(2)];

#[derive(Clone, Default)]
pub struct Kernel(Rc<RefCell<State>>);

#[derive(Default)]
pub struct State {
    /// What the probes truly add to a call. A calibration finds the value of its moment.
    pub cost: ProbeCost,
    pub online: CpuSet,
    /// The CPUs whose counters run. A call on any other is lost.
    pub counting: CpuSet,
    pub watched: CpuSet,
    pub refuses_probes: bool,
    pub refuses_counters: bool,
    /// The program that the next look for a reload finds.
    pub successor: Option<Program>,
    pub tail_called: HashSet<ProgramId>,
    /// How often a target's totals have been read.
    pub readings: u64,
    pub truth: Truth,
    /// Each link lives for as long as the session holds its probes.
    links: Vec<(ProgramId, Slot, Weak<()>)>,
    every: BTreeMap<Slot, u32>,
    totals: BTreeMap<(Slot, Cpu), Totals>,
}

/// What has really happened.
#[derive(Debug, Default)]
pub struct Truth {
    pub programs: BTreeMap<ProgramId, Tally>,
    /// The nanoseconds that probes have taken.
    pub probe_time: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    /// The calls made while probes were attached.
    pub probed: u64,
    pub measured: u64,
}

impl Kernel {
    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    pub fn call(&self, program: ProgramId, cpu: Cpu, calls: u64) {
        let slot = self.slot_probing(program);
        let State { cost, online, counting, truth, every, totals, .. } = &mut *self.state();
        assert!(online.contains(cpu));
        let tally = truth.programs.entry(program).or_default();
        tally.calls += calls;
        let Some(slot) = slot else { return };
        let (totals, every) = (totals.entry((slot, cpu)).or_default(), u64::from(every[&slot]));
        let measured = (tally.probed + calls) / every - tally.probed / every;
        let passed_over = calls - measured;
        totals.entries += calls;
        totals.passed_over += passed_over;
        *if counting.contains(cpu) { &mut totals.certain } else { &mut totals.read_errors } +=
            measured;
        tally.probed += calls;
        tally.measured += measured;
        truth.probe_time += cost.measured * measured as f64 + cost.passed_over * passed_over as f64;
    }

    pub fn slot_probing(&self, program: ProgramId) -> Option<Slot> {
        let state = self.state();
        let mut links = state.links.iter().filter(|(.., link)| link.strong_count() > 0);
        links.find(|(probed, ..)| *probed == program).map(|&(_, slot, _)| slot)
    }

    /// Takes a CPU offline, which stops its events for good.
    pub fn unplug(&self, cpu: Cpu) {
        let State { online, counting, watched, .. } = &mut *self.state();
        for cpus in [online, counting, watched] {
            *cpus = cpus.without(&CpuSet::from_iter([cpu]));
        }
    }
}

pub struct FakeBackend {
    pub kernel: Kernel,
    /// Without events, these hold no descriptor.
    pub counters: CpuCounters,
}

impl Backend for FakeBackend {
    fn layout(&self) -> MapLayout {
        MapLayout {
            owner: Owner::Cpu,
            shape: Shape { is_sampled: true, hooks: 1, ..Shape::default() },
        }
    }

    fn counters(&self) -> &CpuCounters {
        &self.counters
    }

    fn hooks(&self) -> &[Hook] {
        &[Hook::Program]
    }

    fn threads(&self) -> Option<&ThreadBackend> {
        None
    }

    fn threads_mut(&mut self) -> Option<&mut ThreadBackend> {
        None
    }

    fn interrupts(&mut self) -> Option<(&mut InterruptAccounting, &ProbeSet)> {
        None
    }

    fn attach(&self, code: &TargetKind, slot: Slot) -> Result<Probes> {
        let mut state = self.kernel.state();
        ensure!(!state.refuses_probes, "the kernel refuses probes");
        let (mut probes, link) = (Probes::new(Hook::Program), Arc::new(()));
        state.links.push((code.program().unwrap().info.id, slot, Arc::downgrade(&link)));
        probes.hold(link);
        Ok(probes)
    }

    fn set_every(&self, slot: Slot, every: u32) -> Result<()> {
        self.kernel.state().every.insert(slot, every);
        Ok(())
    }

    fn read_totals(&self, slot: Slot, into: &mut Vec<u64>) -> Result<()> {
        let mut state = self.kernel.state();
        state.readings += 1;
        into.clear();
        for cpu in POSSIBLE {
            into.resize(into.len() + Calls::TOTALS_AT / size_of::<u64>(), 0);
            into.extend(bytemuck::cast_slice::<_, u64>(&[*state
                .totals
                .entry((slot, cpu))
                .or_default()]));
        }
        Ok(())
    }

    fn clear_totals(&self, slot: Slot) -> Result<()> {
        self.kernel.state().totals.retain(|&(own, _), _| own != slot);
        Ok(())
    }

    fn read_histogram(&self, _: Slot, _: &mut Vec<u64>) -> Result<()> {
        bail!("there is no histogram without an event")
    }

    fn take_turn(&self, turn: MuxGroup, _: &dyn Fn(Cpu) -> Tuning) -> Result<()> {
        self.counters.take_turn(turn)
    }

    fn reopen(&mut self, cpu: Cpu, twin: Cpu, events: &[Event]) -> Result<()> {
        ensure!(!self.kernel.state().refuses_counters, "the PMU is busy");
        self.kernel.state().counting.insert(cpu);
        self.counters.reopen(cpu, twin, events)
    }

    fn statistics(&self) -> Result<BpfStats> {
        Ok(BpfStats::Off)
    }

    fn calibrate(&self, _: &CoreClass, _: MuxGroup) -> Result<Option<Calibration>> {
        Ok(Some(Calibration {
            costs: [(0, self.kernel.state().cost)].into(),
            ..Calibration::default()
        }))
    }
}

impl Host for Kernel {
    fn online(&self) -> Result<CpuSet> {
        Ok(self.state().online.clone())
    }

    fn cpu_news(&self) -> Option<CpuNews> {
        None
    }

    fn running(&mut self, _: bool) -> Result<CpuSet> {
        Ok(self.state().watched.clone())
    }

    fn watch(&mut self, cpu: Cpu) -> Result<Pmus> {
        self.state().watched.insert(cpu);
        Ok(no_pmus())
    }

    fn unwatch(&mut self, cpu: Cpu) {
        let watched = &mut self.state().watched;
        *watched = watched.without(&CpuSet::from_iter([cpu]));
    }

    fn successor(&self, _: &mut ReloadTracker) -> Result<Option<Program>> {
        Ok(self.state().successor.take())
    }

    fn tail_called(&self) -> HashSet<ProgramId> {
        self.state().tail_called.clone()
    }

    fn other_probes(
        &mut self,
        _: &[(Slot, &TargetKind)],
        _: bool,
    ) -> Result<BTreeMap<Slot, Vec<String>>> {
        Ok(BTreeMap::new())
    }
}

pub fn no_pmus() -> Pmus {
    Pmus::read(tempfile::tempdir().unwrap().path()).unwrap()
}
