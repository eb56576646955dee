//! Keeps our breakpoints from a process that copies probed code, or reads it through `mmap`.
//!
//! The kernel knows of no uprobe in a copy, and would kill the process with `SIGTRAP`. So probes
//! hold a thread when it replaces the code's mapping, maps the file to read it, or hits such a
//! breakpoint. The guard then takes the breakpoints out, and lets the thread go on.

mod copy;
mod dormant;
mod elsewhere;
mod file;
pub mod guard;
mod holds;
mod hook;
mod memory;
mod origins;
mod readers;
mod reaper;
mod repair;
mod rescue;
mod tracee;
mod watch;

use std::{io, ops::Range, sync::Arc, thread, time::Instant};

use anyhow::{Context, Result, ensure};
use file::GuardedFile;
use guard::Guard;
use nix::{sys::signal::kill, unistd::Pid};
use readers::MappingReader;
use rescue::Rescue;

use super::{Point, UprobeScope};
use crate::{base::Process, symbol::Binary};

/// The agent's side of the protection. The [guard] does all that cannot wait.
pub struct Moves {
    guard: Guard,
    /// The files that the guard watches. `binaries` has the same order.
    files: Vec<GuardedFile>,
    binaries: Vec<Arc<Binary>>,
    /// The guard's count of mappings for reading, when a search last found no reader.
    reads_without_readers: Option<u64>,
}

/// Code that a process now runs from a copy.
pub struct Moved {
    pub process: Process,
    pub binary: Arc<Binary>,
    pub offsets: Range<u64>,
    /// Why the breakpoints could not be taken out.
    pub failure: Option<String>,
}

impl Moves {
    /// Starts the guard. To be called before the agent's children are taken for its command.
    pub fn new() -> Result<Self> {
        let (files, binaries) = (Vec::new(), Vec::new());
        Ok(Self { guard: Guard::start()?, files, binaries, reads_without_readers: None })
    }

    /// Tries the guard's probes in this process.
    pub fn try_out(points: &[Point<'_>]) -> Result<()> {
        watch::Watch::new(GuardedFile::all_of(points)?.1).map(drop)
    }

    /// Watches `points` in place of the earlier ones. Fails, and goes on with those, unless each
    /// process within `reach` would survive.
    pub fn watch(&mut self, points: &[Point<'_>], reach: &UprobeScope) -> Result<()> {
        if !points.is_empty() {
            check_access(reach)?;
        }
        let (binaries, files) = GuardedFile::all_of(points)?;
        self.guard.watch(&files)?;
        (self.binaries, self.files, self.reads_without_readers) = (binaries, files, None);
        Ok(())
    }

    pub fn is_watching(&self) -> bool {
        !self.files.is_empty()
    }

    /// Runs `attach`, which sets the uprobes, and takes them out of the mappings through which the
    /// files are being read. The search for those is slow, and is skipped if none can have been
    /// made.
    pub fn spare_readers<T>(&mut self, reach: &UprobeScope, attach: impl FnOnce() -> T) -> T {
        let find = |none_since: Option<u64>| {
            let may_be_some = none_since.is_none() || none_since != self.guard.reads();
            let processes = if may_be_some { self.processes(reach) } else { Vec::new() };
            processes
                .into_iter()
                .filter_map(|process| MappingReader::found(process, &self.files))
                .collect::<Vec<_>>()
        };
        let (before, readers) = (self.guard.reads(), find(self.reads_without_readers));
        let none_since = before.filter(|_| readers.is_empty());
        let result = readers::pause(&readers, attach, || find(none_since));
        self.reads_without_readers = none_since;
        result
    }

    /// Repairs the copies of breakpoints that were `removed` at that time, and have not run yet.
    pub fn repair_dormant(&self, reach: &UprobeScope, removed: Instant) {
        let processes = self.processes(reach);
        if !processes.is_empty() {
            thread::sleep(dormant::LONGEST_COPYING.saturating_sub(removed.elapsed()));
            dormant::repair(&self.files, &processes);
        }
    }

    /// The moves since the last call. Fails if the guard has been killed.
    pub fn take(&self) -> Result<Vec<Moved>> {
        let moved = |Rescue { process, file, offsets, failure }| {
            let (process, binary) = (Process(process), Arc::clone(&self.binaries[file]));
            Moved { process, binary, offsets, failure }
        };
        Ok(self.guard.rescues()?.into_iter().map(moved).collect())
    }

    /// The processes that can have the watched breakpoints.
    fn processes(&self, reach: &UprobeScope) -> Vec<Process> {
        let mut processes = if self.is_watching() { reach.processes() } else { Vec::new() };
        processes.retain(|&process| process != self.guard.process());
        processes
    }
}

/// A process that the agent may not continue must never be stopped.
fn check_access(reach: &UprobeScope) -> Result<()> {
    let threads = match reach {
        UprobeScope::Agent => Vec::new(),
        UprobeScope::Command(_) => reach.processes().iter().map(|process| process.0).collect(),
        UprobeScope::Threads(threads) => threads.iter().map(|thread| thread.0).collect(),
        UprobeScope::All => {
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
