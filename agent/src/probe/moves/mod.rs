//! Keeps our breakpoints from a process that copies probed code, or reads it through `mmap`.
//!
//! The kernel knows of no uprobe in a copy, and would kill the process with `SIGTRAP`. So probes
//! hold a thread when it replaces the code's mapping, maps the file to read it, or hits such a
//! breakpoint. The agent then takes the breakpoints out, and lets the thread go on.

mod copy;
mod elsewhere;
mod file;
mod holds;
mod hook;
mod memory;
mod origins;
mod readers;
mod repair;
mod rescue;
mod tracee;

use std::{
    io,
    ops::Range,
    sync::{Arc, OnceLock, mpsc},
};

use agent_common::moves::{ProbedFile, Stage};
use anyhow::{Context, Result, ensure};
use file::File;
use holds::Holds;
use nix::{sys::signal::kill, unistd::Pid};
use readers::Reader;
use rescue::{Reasons, Rescuer};

use super::{MOVES, Point, Probes, Reach};
use crate::{
    base::Process,
    symbol::{Binary, Mapped, Maps},
    sys::{
        bpf::{Array, Unlinked},
        sched,
    },
};

pub struct Moves {
    /// The fields are dropped in this order, so that no process stays stopped.
    _hook: Probes,
    _holds: Holds,
    rescuer: Arc<Rescuer>,
    moved: mpsc::Receiver<Moved>,
    /// How many mappings have been made to read the files.
    reads: Array<u64>,
    /// The value of `reads` when a search last found no reader.
    reads_without_readers: Option<u64>,
}

/// Code that a process now runs from a copy.
pub struct Moved {
    pub process: Process,
    pub binary: Arc<Binary>,
    pub offsets: Range<u64>,
    pub repair: io::Result<()>,
}

impl Moves {
    /// Fails unless each process within `reach` would survive.
    pub fn watch(points: &[Point<'_>], reach: &Reach) -> Result<Self> {
        check_access(reach)?;
        if !matches!(reach, Reach::Agent) {
            tracee::apart(sched::insist_on_preempting)
                .context("coming in time takes a real-time thread, and so root or CAP_SYS_NICE")?;
        }
        let files = File::all_of(points);
        let mut object = Unlinked::parse(MOVES)?;
        let query = object.array("QUERY", 1)?;
        let inodes = object.create("FILES", files.len() as u32)?;
        let reads = object.array("READS", 1)?;
        let stages = object.array("STAGES", Stage::PLACES)?;
        let (holds, ring) = (object.ring("HOLDS", None)?, object.ring("MOVES", None)?);
        let object = object.link()?;

        let (sender, moved) = mpsc::channel();
        let (reasons, origins) = (Reasons { ring, unclaimed: Vec::new() }.into(), OnceLock::new());
        let rescuer = Arc::new(Rescuer { files, origins, reasons, stages, moved: sender });
        let holds = Holds::serve(holds, Arc::clone(&rescuer))?;

        let first = rescuer.files.first().context("no file")?;
        let hook = hook::attach(&object, &query, &first.binary)?;
        for (index, File { binary, uprobes }) in (0..).zip(&rescuer.files) {
            let file = ProbedFile { index, first: uprobes[0], last: uprobes[uprobes.len() - 1] };
            inodes.set(&hook::inode_of(binary, &query)?, &[file])?;
        }
        Ok(Self { _hook: hook, _holds: holds, rescuer, moved, reads, reads_without_readers: None })
    }

    /// Runs `attach`, which sets the uprobes, and takes them out of the mappings through which the
    /// files are being read. The search for those is slow, and is skipped if none can have been
    /// made.
    pub fn spare_readers<T>(&mut self, reach: &Reach, attach: impl FnOnce() -> T) -> T {
        let (files, reads) = (&self.rescuer.files, || self.reads.get(0).ok());
        let find = |none_since: Option<u64>| {
            let may_be_some = none_since.is_none() || none_since != reads();
            let processes = if may_be_some { reach.processes() } else { Vec::new() };
            processes
                .into_iter()
                .filter_map(|process| Reader::found(process, files))
                .collect::<Vec<_>>()
        };
        let (before, readers) = (reads(), find(self.reads_without_readers));
        let none_since = before.filter(|_| readers.is_empty());
        let result = readers::pause(&readers, attach, || find(none_since));
        self.reads_without_readers = none_since;
        result
    }

    /// Repairs the copies that have not run yet, and would kill their process after the agent ends.
    pub fn repair_dormant(&self, processes: &[Process]) {
        for maps in processes.iter().filter_map(|&process| Maps::of(process).ok()) {
            let is_mapped = |file: &File| maps.lines(Mapped::All).any(|it| it.shows(&file.binary));
            if elsewhere::copies(&maps).next().is_some() && self.rescuer.files.iter().any(is_mapped)
            {
                let origins = self.rescuer.origins();
                // It fails only for a process that has ended or has unmapped the copy.
                _ = tracee::apart(|| elsewhere::repair_all(&maps, origins));
            }
        }
    }

    /// The moves since the last call.
    pub fn take(&self) -> impl Iterator<Item = Moved> {
        self.moved.try_iter()
    }
}

/// A process that the agent may not continue must never be stopped.
fn check_access(reach: &Reach) -> Result<()> {
    let threads = match reach {
        Reach::Command(_) | Reach::Agent => Vec::new(),
        Reach::Threads(threads) => threads.iter().map(|thread| thread.0).collect(),
        Reach::All => {
            ensure!(Process::ids_are_the_hosts(), "the agent is not in the host's PID namespace");
            // PID 1 stands for the processes of other users.
            vec![1]
        }
    };
    for id in threads {
        let access = kill(Pid::from_raw(id.cast_signed()), None)
            .map_err(io::Error::from)
            .and_then(|()| memory::open(id));
        if let Err(error) = access
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return Err(error).context(
                "reaching another user's process takes root, or CAP_KILL, CAP_SYS_PTRACE and CAP_DAC_OVERRIDE",
            );
        }
    }
    Ok(())
}
