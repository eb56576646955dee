//! Collects samples and sideband records from the kernel, for a recording.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use super::{
    Drained, RecordConfig, RecordScope, TimeConversion, Witnesses,
    cpu_rings::{CpuRings, EventScope},
    cpu_spe::CpuSpe,
    perf_event::PerfEvent,
    wakeups::Wakeups,
};
use crate::{
    base::{Cpu, CpuSet, Process, Thread},
    sys::{Topology, open_files},
};

/// How often to look for threads that began meanwhile. A process may never stop starting them.
const THREAD_SEARCHES: usize = 4;
/// Descriptors for the output, timers, the command, and the files read for build ids.
const OTHER_FILES: usize = 32;

pub struct Capture {
    all_rings: Vec<CpuRings>,
    kernel_code: Vec<CpuRings>,
    wakeups: Wakeups,
    /// Only for CPU-wide events. A thread's events survive their CPU going offline.
    witnesses: Option<Witnesses>,
    starts_on_exec: bool,
}

impl Capture {
    /// Opens all events. Only those that report BPF programs start enabled.
    pub fn open(record_config: &RecordConfig) -> Result<Self> {
        let mut all_rings: Vec<_> = record_config.online.iter().map(CpuRings::empty).collect();
        let (already, cpus) = (open_files::count()?, all_rings.len());
        let each = 1 + record_config.counters.len().max(1);
        let make_room = |threads| require_files(already, cpus, each * threads);
        let mut witnesses = None;
        let mut add = |subject| {
            all_rings.iter_mut().try_for_each(|cpu_rings| cpu_rings.add(subject, record_config))
        };
        match &record_config.scope {
            RecordScope::Everyone => {
                make_room(2)?;
                add(EventScope::Everyone)?;
                witnesses = Some(Witnesses::open(&record_config.online)?);
            }
            RecordScope::Command => {
                make_room(1).and_then(|()| add(EventScope::Thread(Thread(0))))?;
            }
            RecordScope::Processes(processes) => {
                add_threads(processes, &record_config.threads, make_room, add)?;
            }
        }
        ensure!(
            all_rings
                .iter()
                .any(|cpu_rings| cpu_rings.spe.is_some() || !cpu_rings.counters.is_empty()),
            "the processes of -p have ended; name one that is running"
        );
        let kernel_code = (record_config.sizes.kernel_code.into_iter())
            .flat_map(|bytes| {
                record_config.online.iter().map(move |cpu| CpuRings::of_kernel_code(cpu, bytes))
            })
            .collect::<Result<Vec<_>>>()?;
        let wakeups = Wakeups::new(all_rings.len() + kernel_code.len())?;
        let mut owners = all_rings.iter().chain(&kernel_code).filter_map(CpuRings::owner);
        owners.try_for_each(|owner| wakeups.watch(owner))?;
        let starts_on_exec = record_config.scope == RecordScope::Command;
        Ok(Self { all_rings, kernel_code, wakeups, witnesses, starts_on_exec })
    }

    pub fn time_conversion(&self) -> Option<TimeConversion> {
        self.spe().next()?.time_conversion()
    }

    /// The CPUs that have no running events, because they were offline at the start or since.
    pub fn missed_cpus(&mut self) -> Result<CpuSet> {
        let opened: CpuSet = self.all_rings.iter().map(|cpu_rings| cpu_rings.cpu).collect();
        let all: CpuSet = opened.iter().chain(Topology::online()?.iter()).collect();
        Ok(all.without(&self.witnesses.as_mut().map_or(Ok(opened), Witnesses::are_running)?))
    }

    pub fn spe_events(&self) -> usize {
        self.spe().map(|spe| spe.events().len()).sum()
    }

    pub fn start_tracking(&self) -> Result<()> {
        let all_rings = self.all_rings.iter().filter(|_| !self.starts_on_exec);
        let started =
            all_rings.flat_map(|cpu_rings| &cpu_rings.tracking).try_for_each(PerfEvent::enable);
        started.context("cannot start the event that reports mappings")
    }

    pub fn start_sampling(&mut self) -> Result<()> {
        self.spe_mut().for_each(CpuSpe::allow_sampling);
        if self.starts_on_exec {
            return Ok(());
        }
        self.counters()
            .try_for_each(|(event, _)| event.enable())
            .context("cannot start sampling")?;
        self.restart()
    }

    /// For each id that a counter's sample can have, that counter's position in the configuration.
    pub fn counter_ids(&self) -> Result<BTreeMap<u64, usize>> {
        self.counters().map(|(event, position)| Ok((event.id()?, *position))).collect()
    }

    fn counters(&self) -> impl Iterator<Item = &(PerfEvent, usize)> {
        self.all_rings.iter().flat_map(|cpu_rings| &cpu_rings.counters)
    }

    /// Makes all samples so far visible. Hardware otherwise holds them until a ring is half full.
    pub fn restart(&self) -> Result<()> {
        self.spe().try_for_each(CpuSpe::restart)
    }

    pub fn stop_sampling(&mut self) -> Result<()> {
        self.counters()
            .try_for_each(|(event, _)| event.disable())
            .context("cannot stop sampling")?;
        self.spe_mut().try_for_each(CpuSpe::stop)
    }

    /// The latest samples of rings that are overwritten. SPE stays off until the next restart.
    pub fn snapshot(&self) -> Result<Vec<(Cpu, Vec<u8>)>> {
        // All at once, so that no CPU overwrites its part while another's is copied.
        self.spe().try_for_each(CpuSpe::pause)?;
        self.spe().map(|spe| Ok((spe.cpu, spe.snapshot()?))).collect()
    }

    /// Empties each ring once, and restarts SPE where the kernel has stopped it. Returns whether SPE lost records.
    pub fn drain(&mut self, mut take: impl FnMut(Cpu, Drained<'_>)) -> Result<bool> {
        let mut has_lost = false;
        for cpu_rings in self.kernel_code.iter_mut().chain(&mut self.all_rings) {
            let cpu = cpu_rings.cpu;
            has_lost |= cpu_rings.drain(|drained| take(cpu, drained))?;
        }
        Ok(has_lost)
    }

    fn spe(&self) -> impl Iterator<Item = &CpuSpe> {
        self.all_rings.iter().filter_map(|cpu_rings| cpu_rings.spe.as_ref())
    }

    fn spe_mut(&mut self) -> impl Iterator<Item = &mut CpuSpe> {
        self.all_rings.iter_mut().filter_map(|cpu_rings| cpu_rings.spe.as_mut())
    }

    /// Waits until a ring is half full, a BPF program comes or goes, or a task ends.
    pub async fn wakeup(&mut self) -> Result<()> {
        self.wakeups.next().await.context("cannot wait for the buffers")
    }
}

/// The `sampled` threads come first, since the first event on a CPU decides which rings it has.
fn add_threads(
    processes: &[Process],
    sampled: &[Thread],
    make_room: impl Fn(usize) -> Result<()>,
    mut add: impl FnMut(EventScope) -> Result<()>,
) -> Result<()> {
    let mut known = BTreeSet::new();
    for search in 0..THREAD_SEARCHES {
        let threads = processes.iter().filter_map(|process| process.threads().ok()).flatten();
        let threads = sampled.iter().copied().chain(threads);
        let new: Vec<_> = threads.filter(|&thread| known.insert(thread)).collect();
        make_room(known.len())?;
        let subject = if search == 0 { EventScope::Thread } else { EventScope::Newcomer };
        new.into_iter().map(subject).try_for_each(&mut add)?;
    }
    Ok(())
}

/// Beyond those `already` open, each CPU needs `events` files, and one for BPF programs.
fn require_files(already: usize, cpus: usize, events: usize) -> Result<()> {
    open_files::require(already + OTHER_FILES + cpus * (events + 1), "record fewer threads")
}
