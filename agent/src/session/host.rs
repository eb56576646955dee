//! What a running session learns of the host: its CPUs, its BPF programs, and other tracers.

use std::collections::BTreeMap;

use anyhow::Result;
use hashbrown::HashSet;

use crate::{
    base::{Cpu, CpuSet, ProgramId, Slot},
    event::Pmus,
    perf::{CpuNews, Witnesses},
    probe::OtherProbes,
    sys::Topology,
    targets::{self, Program, ReloadTracker, TargetKind},
};

/// The changes around a session, behind an interface so that tests can make them.
pub trait Host {
    fn online(&self) -> Result<CpuSet>;

    /// Hotplug uevents. `None` where a sandbox forbids them.
    fn cpu_news(&self) -> Option<CpuNews>;

    /// The watched CPUs whose events are running `now`, or else have run since the last call.
    fn running(&mut self, now: bool) -> Result<CpuSet>;

    /// Watches a CPU that has come online. Returns the PMUs, some of which name it only now.
    fn watch(&mut self, cpu: Cpu) -> Result<Pmus>;

    fn unwatch(&mut self, cpu: Cpu);

    /// See [`ReloadTracker::poll`].
    fn successor(&self, tracker: &mut ReloadTracker) -> Result<Option<Program>>;

    fn tail_called(&self) -> HashSet<ProgramId>;

    /// See [`OtherProbes::scan`].
    fn other_probes(
        &mut self,
        targets: &[(Slot, &TargetKind)],
        is_last: bool,
    ) -> Result<BTreeMap<Slot, Vec<String>>>;
}

pub struct LocalHost {
    witnesses: Witnesses,
    other_probes: OtherProbes,
}

impl LocalHost {
    /// Must be called before any other perf event is opened on `cpus`.
    pub fn watching(cpus: &CpuSet) -> Result<Self> {
        Ok(Self { witnesses: Witnesses::open(cpus)?, other_probes: OtherProbes::default() })
    }
}

impl Host for LocalHost {
    fn online(&self) -> Result<CpuSet> {
        Topology::online()
    }

    fn cpu_news(&self) -> Option<CpuNews> {
        CpuNews::listen().ok()
    }

    fn running(&mut self, now: bool) -> Result<CpuSet> {
        Ok(if now { self.witnesses.are_running() } else { self.witnesses.have_run() }?)
    }

    fn watch(&mut self, cpu: Cpu) -> Result<Pmus> {
        self.witnesses.add(cpu)?;
        Pmus::of_host()
    }

    fn unwatch(&mut self, cpu: Cpu) {
        self.witnesses.remove(cpu);
    }

    fn successor(&self, tracker: &mut ReloadTracker) -> Result<Option<Program>> {
        tracker.poll()
    }

    fn tail_called(&self) -> HashSet<ProgramId> {
        targets::tail_called_programs()
    }

    fn other_probes(
        &mut self,
        targets: &[(Slot, &TargetKind)],
        is_last: bool,
    ) -> Result<BTreeMap<Slot, Vec<String>>> {
        self.other_probes.scan(targets.iter().copied(), is_last)
    }
}
