//! SPE and the records that explain it, as they come from the kernel.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::{
    Drained, Scope, TimeConversion, Wishes, Witnesses,
    descriptor::Descriptor,
    lane::{Lane, Subject},
    wakeups::Wakeups,
};
use crate::{
    base::{Cpu, CpuSet, Process, Thread},
    sys::{Topology, open_files},
};

/// How often to look for threads that began meanwhile. A process may never stop starting them.
const THREAD_SEARCHES: usize = 4;
/// The output, timers, the command, and the files that are read for build ids.
const OTHER_FILES: usize = 32;

pub struct Capture {
    lanes: Vec<Lane>,
    kernel_code: Vec<Lane>,
    wakeups: Wakeups,
    /// Only for events that belong to a CPU. Those of a thread outlast its absence.
    witnesses: Option<Witnesses>,
    starts_on_exec: bool,
    is_sampling: bool,
}

impl Capture {
    /// Only BPF programs are reported so far.
    pub fn open(wishes: &Wishes) -> Result<Self> {
        let mut lanes: Vec<_> = wishes.online.iter().map(Lane::empty).collect();
        let (already, cpus) = (open_files::count()?, lanes.len());
        let make_room = |threads| require_files(already, cpus, threads);
        let mut witnesses = None;
        let mut add = |subject| lanes.iter_mut().try_for_each(|lane| lane.add(subject, wishes));
        match &wishes.scope {
            Scope::Everyone => {
                make_room(2)?;
                add(Subject::Everyone)?;
                witnesses = Some(Witnesses::open(&wishes.online)?);
            }
            Scope::Command => make_room(1).and_then(|()| add(Subject::Thread(Thread(0))))?,
            Scope::Processes(processes) => add_threads(processes, make_room, add)?,
        }
        ensure!(
            lanes.iter().any(|lane| !lane.spe.is_empty()),
            "the processes of -p have ended; name one that is running"
        );
        let kernel_code = (wishes.sizes.kernel_code.into_iter())
            .flat_map(|bytes| wishes.online.iter().map(move |cpu| Lane::of_kernel_code(cpu, bytes)))
            .collect::<Result<Vec<_>>>()?;
        let wakeups = Wakeups::new(lanes.len() + kernel_code.len())?;
        let mut owners = lanes.iter().chain(&kernel_code).filter_map(Lane::owner);
        owners.try_for_each(|owner| wakeups.watch(owner))?;
        let starts_on_exec = wishes.scope == Scope::Command;
        Ok(Self { lanes, kernel_code, wakeups, witnesses, starts_on_exec, is_sampling: false })
    }

    pub fn time_conversion(&self) -> Option<TimeConversion> {
        self.lanes.iter().find_map(Lane::aux_ring)?.data.time_conversion()
    }

    /// The CPUs that have no events, because they have been offline since the start or were so then.
    pub fn missed_cpus(&mut self) -> Result<CpuSet> {
        let opened: CpuSet = self.lanes.iter().map(|lane| lane.cpu).collect();
        let all: CpuSet = opened.iter().chain(Topology::online()?.iter()).collect();
        Ok(all.without(&self.witnesses.as_mut().map_or(Ok(opened), Witnesses::are_running)?))
    }

    pub fn spe_events(&self) -> usize {
        self.lanes.iter().map(|lane| lane.spe.len()).sum()
    }

    pub fn start_tracking(&self) -> Result<()> {
        let lanes = self.lanes.iter().filter(|_| !self.starts_on_exec);
        let started = lanes.flat_map(|lane| &lane.tracking).try_for_each(Descriptor::enable);
        started.context("cannot start the event that reports mappings")
    }

    pub fn start_sampling(&mut self) -> Result<()> {
        self.is_sampling = true;
        if self.starts_on_exec { Ok(()) } else { self.restart() }
    }

    /// Makes all samples so far visible, which hardware otherwise holds until its ring is half full.
    pub fn restart(&self) -> Result<()> {
        let mut lanes = self.lanes.iter().filter(|_| self.is_sampling);
        lanes.try_for_each(Lane::restart).context("cannot restart SPE")
    }

    pub fn stop_sampling(&mut self) -> Result<()> {
        self.is_sampling = false;
        self.disable_spe()
    }

    fn disable_spe(&self) -> Result<()> {
        let mut events = self.lanes.iter().flat_map(|lane| &lane.spe);
        events.try_for_each(Descriptor::disable).context("cannot stop SPE")
    }

    /// The latest samples of rings that are overwritten. SPE stays off until the next restart.
    pub fn snapshot(&self) -> Result<Vec<(Cpu, Vec<u8>)>> {
        // All at once, so that no CPU overwrites its part while another's is copied.
        self.disable_spe()?;
        let copy = |lane: &Lane| {
            let bytes = lane.aux_ring()?.stop_and_copy(&lane.spe).context("cannot stop SPE");
            Some(bytes.map(|bytes| (lane.cpu, bytes)))
        };
        self.lanes.iter().filter_map(copy).collect()
    }

    /// Empties each ring once, and restarts SPE where the kernel has stopped it.
    pub fn drain(&mut self, mut take: impl FnMut(Cpu, Drained<'_>)) -> Result<()> {
        for lane in self.kernel_code.iter_mut().chain(&mut self.lanes) {
            let cpu = lane.cpu;
            if lane.drain(|drained| take(cpu, drained)) && self.is_sampling {
                lane.restart().with_context(|| format!("cannot restart SPE on CPU {cpu}"))?;
            }
        }
        Ok(())
    }

    /// Waits until a ring is half full, a BPF program comes or goes, or a task ends.
    pub async fn wakeup(&mut self) -> Result<()> {
        self.wakeups.next().await.context("cannot wait for the buffers")
    }
}

fn add_threads(
    processes: &[Process],
    make_room: impl Fn(usize) -> Result<()>,
    mut add: impl FnMut(Subject) -> Result<()>,
) -> Result<()> {
    let mut known = BTreeSet::new();
    for search in 0..THREAD_SEARCHES {
        let threads = processes.iter().filter_map(|process| process.threads().ok()).flatten();
        let new: Vec<_> = threads.filter(|&thread| known.insert(thread)).collect();
        make_room(known.len())?;
        let subject = if search == 0 { Subject::Thread } else { Subject::Newcomer };
        new.into_iter().map(subject).try_for_each(&mut add)?;
    }
    Ok(())
}

/// Beside `already`, each thread takes two on each CPU, and each CPU one for BPF programs.
fn require_files(already: usize, cpus: usize, threads: usize) -> Result<()> {
    open_files::require(already + OTHER_FILES + cpus * (2 * threads + 1), "record fewer threads")
}
