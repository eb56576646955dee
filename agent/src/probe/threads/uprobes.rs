//! The three ways to set uprobes. A run uses one, so that calibration takes its targets' path.
//!
//! | Way | Needs | A process that inherits a breakpoint by `fork` and is not counted |
//! |---|---|---|
//! | a link that holds a set of them | Linux 6.6 | keeps it, so this is only for all processes at once |
//! | an event in tracefs for many of them | root | loses it at its first hit |
//! | an event for each | | the same, but each takes the kernel tens of milliseconds to close |

use std::{
    collections::BTreeSet,
    ffi::CString,
    iter,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
};

use agent_common::threads::{Role, Site};
use anyhow::Result;
use nix::errno::Errno;

use super::{
    ThreadBackend,
    cookies::{CookieRows, Cookies},
    sites::{self, Point},
};
use crate::{
    base::{Process, Thread},
    perf::{Heirs, ProbeEvent, UprobeEvent, UprobePlace},
    probe::{Descendants, Probes},
    sys::{
        bpf::{ProgramKind, Unlinked, UprobeSet, explained},
        interruption, open_files,
        proc::process_of,
        tracefs,
    },
};

/// Rows of cookies for calibration's functions, and for targets that are added later.
const SPARE_ROWS: u32 = 24;

/// While there are fewer sets of uprobes than this, each may be split in two.
pub const SETS_SPLIT_BELOW: usize = 12;

/// The processes that get breakpoints.
pub enum UprobeScope {
    All,
    /// The processes of these threads. The kernel ties a process's uprobes to one of its threads.
    Threads(Vec<Thread>),
    Command(Descendants),
    /// Only the agent itself, for calibration.
    Agent,
}

impl UprobeScope {
    /// The live processes that get breakpoints, without the agent.
    pub fn processes(&self) -> Vec<Process> {
        match self {
            Self::All => Process::all().filter(|&it| it != Descendants::root().process).collect(),
            Self::Threads(threads) => {
                threads.iter().filter_map(|thread| process_of(thread.0).ok()).collect()
            }
            Self::Command(descendants) => descendants.alive(),
            Self::Agent => Vec::new(),
        }
    }
}

/// What must be known of a run's uprobes before its probes are loaded.
#[derive(Clone, Copy, Default)]
pub struct UprobePlan {
    is_for_all: bool,
    uprobes: u32,
    rows: u32,
    /// How many sets the run begins with.
    sets: usize,
    pub(super) roles: Role,
}

pub struct Uprobes {
    program: OwnedFd,
    way: Way,
    plan: UprobePlan,
}

enum Way {
    Sets,
    Tracefs(Cookies),
    Singly,
}

type UprobeSite<'a> = (Point<'a>, Site);

impl UprobePlan {
    /// With `targets_go_alone`, some targets may be detached while others stay attached.
    pub fn new(points: &[Point<'_>], reach: &UprobeScope, targets_go_alone: bool) -> Self {
        let rows = sites::rows(points, |point| point.offset).len() as u32;
        let roles = points.iter().map(|point| point.role).collect();
        let targets: BTreeSet<_> = points.iter().map(|point| point.slot).collect();
        let sets = targets.len().min(if targets_go_alone { Uprobes::FIRST_SETS } else { 1 });
        let is_for_all = matches!(reach, UprobeScope::All);
        Self { is_for_all, uprobes: points.len() as u32, rows, sets, roles }
    }

    /// A plan for calibration's uprobes alone.
    pub fn for_trial() -> Self {
        Self { is_for_all: true, ..Self::default() }
    }

    pub(super) fn create_cookies(self, object: &mut Unlinked) -> Result<Cookies> {
        // No set needs more rows than all uprobes together, and calibration registers all again.
        let of_sets = self.uprobes.min(self.rows * 2 * SETS_SPLIT_BELOW as u32);
        let rows = of_sets + 2 * self.rows + SPARE_ROWS;
        Cookies::create(
            object,
            if self.rows == 0 && !self.is_for_all { 1 } else { rows.min(Site::SLOTS) },
        )
    }
}

impl Uprobes {
    /// Few, because the kernel closes one event at a time.
    const FIRST_SETS: usize = 8;

    pub fn load(threads: &ThreadBackend, plan: UprobePlan, cookies: Cookies) -> Result<Self> {
        let for_sets = plan.is_for_all.then(|| threads.load("spe_uprobe", ProgramKind::UprobeSet));
        if let Some(program) = for_sets.and_then(Result::ok).filter(sets_work) {
            return Ok(Self { program, way: Way::Sets, plan });
        }
        let (mut settings, by_row) = (threads.settings, tracefs::takes_uprobes());
        settings.by_row = by_row.into();
        let program = threads.object.load("spe_uprobe", ProgramKind::Breakpoint, &settings, None);
        let way = if by_row { Way::Tracefs(cookies) } else { Way::Singly };
        Ok(Self { program: explained("load", program, None)?, way, plan })
    }

    pub fn program(&self) -> &OwnedFd {
        &self.program
    }

    pub fn are_sets(&self) -> bool {
        matches!(self.way, Way::Sets)
    }

    /// Into how many sets the targets' uprobes may be split, so that each can be detached alone.
    pub fn most_sets(&self) -> usize {
        match self.way {
            Way::Sets | Way::Singly => usize::MAX,
            Way::Tracefs(_) => Self::FIRST_SETS,
        }
    }

    pub fn attach(
        &self,
        probes: &mut Probes,
        uprobes: &[UprobeSite<'_>],
        reach: &UprobeScope,
    ) -> Result<()> {
        let threads = match reach {
            UprobeScope::All => vec![None],
            UprobeScope::Threads(threads) => threads.iter().copied().map(Some).collect(),
            UprobeScope::Command(_) | UprobeScope::Agent => vec![Some(Descendants::root().thread)],
        };
        let Way::Tracefs(cookies) = &self.way else {
            let attach = if self.are_sets() { Self::attach_sets } else { Self::attach_singly };
            return threads
                .into_iter()
                .try_for_each(|thread| attach(self, probes, uprobes, thread));
        };
        let (events, rows) = define(uprobes, cookies)?;
        probes.hold(rows);
        // The programs come first and go last, so that no trap goes uncounted.
        for (event, site) in &events {
            interruption::check()?;
            probes.link(&self.program, event.open_for_nobody()?, site.cookie())?;
        }
        let events: Vec<_> = events.into_iter().map(|(event, _)| event).collect();
        let heirs = match reach {
            UprobeScope::All | UprobeScope::Agent => None,
            UprobeScope::Threads(_) => Some(Heirs::Threads),
            UprobeScope::Command(_) => Some(Heirs::ThreadsAndProcesses),
        };
        for (event, &thread) in events.iter().flat_map(|it| iter::repeat(it).zip(&threads)) {
            interruption::check()?;
            if heirs.is_none() || !UprobeEvent::stays_with_heirs() {
                probes.hold(event.open(thread)?);
            }
            if let Some((heirs, thread)) = heirs.zip(thread) {
                probes.hold(event.open_inherited(thread, heirs)?);
            }
        }
        match (reach, events.first()) {
            (UprobeScope::Command(descendants), _) => probes.hold(descendants.tie(events)),
            (UprobeScope::Threads(anchors), Some(event)) => {
                probes.hold(open_in_siblings(event, anchors));
            }
            _ => {}
        }
        Ok(())
    }

    /// How many events each counted thread has at first. They make its context switches dearer.
    pub fn inherited_events(&self) -> usize {
        let are_inherited = !self.plan.is_for_all && matches!(self.way, Way::Tracefs(_));
        if are_inherited { self.plan.sets } else { 0 }
    }

    fn attach_sets(
        &self,
        probes: &mut Probes,
        uprobes: &[UprobeSite<'_>],
        thread: Option<Thread>,
    ) -> Result<()> {
        let set_of = |(point, _): &UprobeSite| (point.binary.real_inode(), is_return(point));
        for set in uprobes.chunk_by(|a, b| set_of(a) == set_of(b)) {
            let (first, pid) = (&set[0].0, thread.map_or(0, |thread| thread.0));
            let path = CString::new(first.binary.probe_path().into_os_string().into_vec())?;
            let (offsets, cookies): (Vec<_>, Vec<_>) =
                set.iter().map(|(point, site)| (point.offset, site.cookie())).unzip();
            let (offsets, cookies, is_return) = (&*offsets, &*cookies, is_return(first));
            let semaphores: &Vec<_> = &set.iter().map(|(point, _)| semaphore(point)).collect();
            let link = UprobeSet { path: &path, offsets, semaphores, cookies, pid, is_return }
                .link(self.program.as_fd())
                .or_else(|errno| {
                    // An event tells which instruction the kernel will not take, and why.
                    set.iter().try_for_each(|(point, _)| single(point, thread).map(drop))?;
                    anyhow::Ok(explained("attach", Err(errno), None)?)
                })?;
            probes.hold(link);
        }
        Ok(())
    }

    fn attach_singly(
        &self,
        probes: &mut Probes,
        uprobes: &[UprobeSite<'_>],
        thread: Option<Thread>,
    ) -> Result<()> {
        uprobes.iter().try_for_each(|(point, site)| {
            interruption::check()?;
            probes.link(&self.program, single(point, thread)?, site.cookie())
        })
    }
}

/// One thread's event sets the breakpoints for all. The others get one so that calibration is right
/// about their context switches too, and any that gets none is still counted.
fn open_in_siblings(event: &UprobeEvent, anchors: &[Thread]) -> Vec<ProbeEvent> {
    let threads = anchors.iter().filter_map(|anchor| Process(anchor.0).threads().ok()).flatten();
    let siblings: Vec<_> = threads.filter(|thread| !anchors.contains(thread)).collect();
    let room = open_files::count()
        .and_then(|open| Ok(open_files::allow(open + siblings.len())?.saturating_sub(open) / 2));
    let opened = siblings.into_iter().map(|thread| event.open_inherited(thread, Heirs::Threads));
    opened.take(room.unwrap_or(0)).flatten().collect()
}

fn is_return(point: &Point<'_>) -> bool {
    point.role.contains(Role::RETURNED)
}

fn single(point: &Point<'_>, thread: Option<Thread>) -> Result<ProbeEvent> {
    ProbeEvent::uprobe(&place(point), thread, is_return(point))
}

fn semaphore(point: &Point<'_>) -> u64 {
    point.semaphore.unwrap_or(0)
}

fn place(point: &Point<'_>) -> UprobePlace {
    UprobePlace {
        path: point.binary.probe_path(),
        offset: point.offset,
        semaphore: semaphore(point),
    }
}

/// Defines the tracefs events. Gives each with its link's cookie, and the rows that they use.
fn define(
    uprobes: &[UprobeSite<'_>],
    cookies: &Cookies,
) -> Result<(Vec<(UprobeEvent, Site)>, CookieRows)> {
    let event = |uprobes: &[&UprobeSite]| {
        let places: Vec<_> = uprobes.iter().map(|(point, _)| place(point)).collect();
        UprobeEvent::define(&places, is_return(&uprobes[0].0))
    };
    let (on_return, others): (Vec<&UprobeSite>, Vec<&UprobeSite>) =
        uprobes.iter().partition(|it| is_return(&it.0));
    let (mut events, mut rows) = (Vec::new(), cookies.no_rows());
    for uprobes in sites::rows(others, |it| it.0.offset) {
        let row = rows.add(uprobes.iter().map(|(point, site)| (point.offset, *site)))?;
        events.push((event(&uprobes)?, Site { slot: row, ..Site::default() }));
    }
    for uprobe in on_return {
        events.push((event(&[uprobe])?, uprobe.1));
    }
    Ok((events, rows))
}

/// Whether `uprobe_multi` links work. Their first kernels filtered by thread and not by process.
/// The fix also made a negative pid invalid, which shows before the kernel rejects the path `/`.
fn sets_work(program: &OwnedFd) -> bool {
    let error = |pid| {
        UprobeSet {
            path: c"/",
            offsets: &[0],
            semaphores: &[0],
            cookies: &[0],
            pid,
            is_return: false,
        }
        .link(program.as_fd())
        .err()
    };
    error(0) == Some(Errno::EBADF) && error(u32::MAX) == Some(Errno::EINVAL)
}
