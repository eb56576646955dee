//! The probes of the accounting by thread, which all targets of a run share.

mod attach;
mod cookies;
mod details;
mod filter;
mod in_flight;
mod kept_calls;
mod part_rows;
mod plan;
mod point_table;
mod sites;
mod spans;
mod stacks;
mod uprobes;

use std::{
    ffi::CStr,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    sync::OnceLock,
};

use agent_common::Tuning;
use agent_common::threads::{
    Gate, RecordOwner, Role, Shape, Sighting, Site, Switches, ThreadSettings,
};
use anyhow::Result;
pub use details::{DetailMaps, DetailPlan};
pub use filter::Gates;
pub use kept_calls::{KeptCalls, RawCall};
use nix::errno::Errno;
pub use part_rows::PartRows;
pub use plan::ThreadPlan;
pub use sites::{Point, points};
use spans::SpanProbes;
use stacks::Stacks;
use uprobes::Uprobes;
pub use uprobes::{SETS_SPLIT_BELOW, UprobePlan, UprobeScope};

use super::{Hook, attached::code_of, maps::Sizes, words::PerCpuWords};
use crate::{
    base::{Address, Process, Slot},
    sys::bpf::{self, Linked, ProbeLog, ProgramKind, Runs, Unlinked, explained},
};

pub struct ThreadBackend {
    pub gates: Gates,
    pub log: Option<ProbeLog>,
    /// The maps of single calls, until their reader takes them from here.
    pub details: Option<DetailMaps>,
    /// The tuning for the event by which slow calls are ranked.
    ranking: Option<PerCpuWords>,
    object: Linked,
    settings: ThreadSettings,
    shape: Shape,
    pub(super) hooks: Vec<Hook>,
    stacks: Stacks,
    switches: PerCpuWords,
    sightings: PerCpuWords,
    uprobes: Option<Uprobes>,
    spans: Option<SpanProbes>,
    /// The programs on the scheduler, each with its tracepoint, and their links while attached.
    scheduler: (Vec<(OwnedFd, &'static CStr)>, Vec<OwnedFd>),
    /// Each program that follows a command's descendants, and its link.
    kin: Vec<(OwnedFd, OwnedFd)>,
    /// These three programs are loaded on first use, which is after the targets have their probes.
    encloser: OnceLock<Result<OwnedFd, Errno>>,
    releaser: OnceLock<Result<OwnedFd, Errno>>,
    sighter: OnceLock<Result<OwnedFd, Errno>>,
}

impl ThreadBackend {
    /// Calls are right only after [`Self::follow_switches`].
    pub(super) fn new(
        mut object: Unlinked,
        plan: &ThreadPlan<'_>,
        shape: Shape,
        sizes: &Sizes,
    ) -> Result<Self> {
        let ThreadPlan { hooks, filter, debug, details, uprobes, .. } = *plan;
        let settings = plan.settings(shape, sizes);
        let stacks = Stacks::create(&mut object, settings, shape)?;
        let details = details
            .map(|it| DetailMaps::create(&mut object, it, settings, (shape, &sizes.possible)));
        let details = details.transpose()?;
        let ranking = shape
            .has_waits
            .then(|| PerCpuWords::create(&mut object, "RANKING", 1, size_of::<Tuning>()));
        let ranking = ranking.transpose()?;
        let switches = PerCpuWords::create(&mut object, "SWITCHES", 1, size_of::<Switches>())?;
        let sightings = PerCpuWords::create(&mut object, "SIGHTINGS", 1, size_of::<Sighting>())?;
        let gates = Gates::new(&mut object, filter, sizes.slots)?;
        gates.set(Slot(sizes.slots - 1), Gate::ALL)?;
        let cookies = uprobes.create_cookies(&mut object)?;
        let spans = plan.has_spans().then(|| SpanProbes::create(&mut object)).transpose()?;
        let object = object.link()?;

        let load = |name| {
            explained("load", object.load(name, ProgramKind::Tracepoint, &settings, None), None)
        };
        let mut on_scheduler = vec![(load("spe_switch")?, c"sched_switch")];
        if shape.has_waits {
            on_scheduler.push((load("spe_wakeup")?, c"sched_wakeup"));
        }
        let mut kin = Vec::new();
        for (name, tracepoint, is_needed) in [
            ("spe_fork", c"sched_wakeup_new", filter.command || filter.is_tree),
            ("spe_exec", c"sched_process_exec", filter.command),
        ] {
            if is_needed {
                let program = load(name)?;
                let link = follow(&program, tracepoint)?;
                kin.push((program, link));
            }
        }
        gates.list(filter)?;
        let (hooks, encloser) = (hooks.to_vec(), OnceLock::new());
        let mut threads = Self {
            gates,
            log: None,
            details,
            ranking,
            object,
            settings,
            shape,
            hooks,
            stacks,
            switches,
            sightings,
            uprobes: None,
            spans,
            scheduler: (on_scheduler, Vec::new()),
            kin,
            encloser,
            releaser: OnceLock::new(),
            sighter: OnceLock::new(),
        };
        if debug {
            threads.log = Some(ProbeLog::open(threads.encloser()?.as_fd())?);
        }
        if threads.hooks.iter().any(|hook| hook.is_uprobe()) {
            threads.uprobes = Some(Uprobes::load(&threads, uprobes, cookies)?);
        }
        Ok(threads)
    }

    /// Whether the probes may read the kernel's stacks.
    pub fn can_peek(&self) -> bool {
        self.settings.peek != 0
    }

    /// Whether `--filter` leaves calls out.
    pub fn has_filter(&self) -> bool {
        self.settings.tests != 0
    }

    /// Whether calls are counted only as they end, so that none is known to be in flight.
    pub fn defers(&self) -> bool {
        self.settings.defers != 0
    }

    /// `tunings` has one for each possible CPU.
    pub fn tune_ranking(&self, tunings: impl Iterator<Item = Tuning>) -> Result<()> {
        let Some(ranking) = &self.ranking else { return Ok(()) };
        ranking.write(0, bytemuck::cast_slice(&tunings.collect::<Vec<_>>()))
    }

    pub fn has_uprobe_sets(&self) -> bool {
        self.uprobes.as_ref().is_some_and(Uprobes::are_sets)
    }

    /// Whether the loaded probes can handle `points`. They have the code for goroutines and
    /// coroutines only if the first uprobes needed it.
    pub fn can_take(&self, points: &[Point<'_>]) -> bool {
        [Role::SWITCHES_STACK, Role::LOADS_STACK].into_iter().all(|roles| {
            self.roles().intersects(roles) || !points.iter().any(|it| it.role.intersects(roles))
        })
    }

    fn roles(&self) -> Role {
        Role::from_bits_retain(self.settings.roles as u16)
    }

    pub fn most_uprobe_sets(&self) -> usize {
        self.uprobes.as_ref().map_or(1, Uprobes::most_sets)
    }

    pub(super) fn inherited_events(&self) -> usize {
        self.uprobes.as_ref().map_or(0, Uprobes::inherited_events)
    }

    pub fn follow_switches(&mut self) -> Result<()> {
        let links = self.scheduler.0.iter().map(|(program, point)| follow(program, point));
        self.scheduler.1 = links.collect::<Result<_>>()?;
        Ok(())
    }

    /// Detaches from `sched_switch` and forgets the calls in flight, so no target may have probes.
    pub fn ignore_switches(&mut self) -> Result<()> {
        self.scheduler.1.clear();
        self.on_thread_exit(self.stacks.running().into_iter().chain(self.stacks.parked()?))
    }

    /// Marks a target's calls in flight as lost. Their exits will be missed, and a later call's
    /// exit could be mistaken for theirs.
    pub fn spoil_calls(&self, slot: Slot) -> Result<()> {
        self.stacks.spoil(slot)
    }

    /// Whether [`Self::release_orphans`] can have work. It needs the host's PID namespace.
    pub fn can_have_orphans(&self) -> bool {
        self.roles().intersects(Role::SWITCHES_STACK) && Process::ids_are_the_hosts()
    }

    /// Loses the calls of goroutines and coroutines whose processes have ended.
    pub fn release_orphans(&self) -> Result<()> {
        if !self.can_have_orphans() {
            return Ok(());
        }
        let mut parked = self.stacks.parked()?;
        parked.sort_by_key(|holder| holder.process);
        let processes = parked.chunk_by(|a, b| a.process == b.process);
        self.on_thread_exit(
            processes.filter(|own| !Process(own[0].process as u32).is_alive()).flatten().copied(),
        )
    }

    fn on_thread_exit(&self, mut holders: impl Iterator<Item = RecordOwner>) -> Result<()> {
        holders.try_for_each(|RecordOwner { address, process }| {
            let program = self.on_demand(&self.releaser, "spe_release")?;
            Ok(explained("run", bpf::test_run(program.as_fd(), &[address, process]), None)?)
        })
    }

    /// Each possible CPU's counts of context switches, since the start.
    pub fn switches(&self) -> Result<Vec<Switches>> {
        let mut words = Vec::new();
        self.switches.read(0, &mut words)?;
        Ok(bytemuck::cast_slice(&words).to_vec())
    }

    /// How many uprobes have run while the kernel kept statistics, since the start.
    pub fn timed_uprobes(&self) -> Result<u64> {
        let programs = self.uprobes.iter().map(Uprobes::program);
        programs.map(|program| Ok(Runs::of(program.as_fd())?.timed)).sum()
    }

    /// Makes the calling thread known to the probes as one of the agent's.
    pub fn introduce(&self) -> Result<()> {
        let program = explained("load", self.load("spe_introduce", ProgramKind::Tracepoint), None)?;
        Ok(explained("run", bpf::test_run(program.as_fd(), &[]), None)?)
    }

    /// Makes the calling thread begin or end a synthetic call in `slot`, for calibration.
    pub fn enclose(&self, slot: Slot, role: Role) -> Result<()> {
        let cookie =
            Site { slot: slot.0, role, return_hook: Site::NO_HOOK, ..Site::default() }.cookie();
        Ok(explained("run", bpf::test_run(self.encloser()?.as_fd(), &[cookie]), None)?)
    }

    fn encloser(&self) -> Result<&OwnedFd> {
        self.on_demand(&self.encloser, "spe_enclose")
    }

    fn on_demand<'a>(
        &self,
        cell: &'a OnceLock<Result<OwnedFd, Errno>>,
        name: &str,
    ) -> Result<&'a OwnedFd> {
        let program = cell.get_or_init(|| self.load(name, ProgramKind::Tracepoint));
        Ok(explained("load", program.as_ref().map_err(|errno| *errno), None)?)
    }

    pub(super) fn load(&self, name: &str, purpose: ProgramKind<'_>) -> Result<OwnedFd, Errno> {
        self.object.load(name, purpose, &self.settings, None)
    }

    pub fn flush_log(&mut self) {
        if let Some(log) = &mut self.log {
            log.flush();
        }
    }

    /// Where the code of the shared programs is.
    pub fn code(&self) -> Result<Vec<Range<Address>>> {
        let task_probes = self
            .kin
            .iter()
            .map(|(program, _)| program)
            .chain(self.scheduler.0.iter().map(|(program, _)| program));
        let of_spans = self.spans.as_ref().map(SpanProbes::programs).unwrap_or_default();
        let shared = task_probes.chain(of_spans.iter().map(|program| &**program));
        code_of(self.uprobes.iter().map(Uprobes::program).chain(shared))
    }

    /// See [`Site::return_hook`].
    fn return_hook(&self) -> u8 {
        let index = self.hooks.iter().position(|&hook| hook == Hook::STRAY_RETURN);
        index.map_or(Site::NO_HOOK, |index| index as u8)
    }

    fn index_of(&self, hook: Hook) -> u8 {
        hook.index_in(&self.hooks) as u8
    }
}

fn follow(program: &OwnedFd, tracepoint: &CStr) -> Result<OwnedFd> {
    Ok(explained("attach", bpf::link_tracepoint(program.as_fd(), tracepoint), None)?)
}
