//! One function of a loaded BPF program, which is held open so that it cannot go away.

use std::{
    ops::Range,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use nix::errno::Errno;

use super::Pattern;
use crate::{
    base::{Address, ProgramId},
    model::{BlindSpot, Label, TargetOwner},
    sys::{
        Facility, KernelError,
        bpf::{self, BpfFunction, ProgramInfo, ProgramType},
    },
};

/// The prefix of the names of every agent's own BPF programs.
pub const OWN_PREFIX: &str = "spe_";

#[derive(Clone)]
pub struct Program {
    fd: Arc<OwnedFd>,
    pub label: Label,
    pub info: ProgramInfo,
    /// Whether `--force` was given. It also covers the programs that replace this one.
    pub(super) is_forced: bool,
    functions: Arc<[BpfFunction]>,
    index: usize,
}

impl Program {
    /// Returns the program's main function.
    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        Self::with_functions(fd, BpfFunction::all_of)
    }

    /// Like [`Self::from_fd`], for a caller that has the program's BTF.
    pub fn with_functions(
        fd: OwnedFd,
        functions_of: impl FnOnce(&ProgramInfo) -> Result<Vec<BpfFunction>, Errno>,
    ) -> Result<Self> {
        let info = ProgramInfo::of(fd.as_fd()).context("cannot read a program's details")?;
        let functions = functions_of(&info).map_err(lookup_failed)?;
        let main = functions.first();
        // The kernel keeps only 15 characters of a name.
        let name = main.map_or(&info.name, |main| &main.name);
        let name = if name.is_empty() { "unnamed" } else { name }.to_owned();
        Ok(Self {
            fd: Arc::new(fd),
            label: Label::new(name, TargetOwner::Program(info.id)),
            info,
            is_forced: false,
            functions: functions.into(),
            index: 0,
        })
    }

    /// Returns the function at this index of `functions`.
    pub(super) fn narrowed_to(&self, index: usize) -> Result<Self> {
        let function = self.functions.get(index).context("a program lacks one of its functions")?;
        Ok(Self {
            label: Label::new(&function.name, self.label.owner.clone()),
            index,
            ..self.clone()
        })
    }

    /// The function to which probes attach. `None` without BTF.
    pub fn function(&self) -> Option<&BpfFunction> {
        self.functions.get(self.index)
    }

    /// Whether it is a `perf_event` program, during which most drivers stop the overflowing PMU.
    pub fn handles_overflows(&self) -> bool {
        self.info.kind == ProgramType::PerfEvent
    }

    pub fn is_subprogram(&self) -> bool {
        self.index > 0
    }

    /// All of the program's functions, the main one first. Empty without BTF.
    pub fn functions(&self) -> &[BpfFunction] {
        &self.functions
    }

    /// The code of the whole program for its main function, or else only that of the subprogram.
    pub fn own_code(&self) -> Vec<Range<Address>> {
        if self.is_subprogram() {
            self.info.code.get(self.index).cloned().into_iter().collect()
        } else {
            self.info.code.clone()
        }
    }

    /// The name of the whole program, in full where that is known.
    pub fn program_name(&self) -> &str {
        self.functions.first().map_or(&self.label.name, |main| &main.name)
    }

    /// Matches the full name, or the kernel's truncated one. Globs never match an agent's probes.
    pub(super) fn is_named(&self, pattern: &Pattern) -> bool {
        has_name([self.program_name(), &self.info.name], pattern)
    }

    /// Returns `None` if no program has that id.
    pub fn from_id(id: ProgramId) -> Result<Option<Self>> {
        match bpf::open_program(id) {
            Ok(fd) => Self::from_fd(fd).map(Some),
            Err(Errno::ENOENT) => Ok(None),
            Err(errno) => Err(lookup_failed(errno)),
        }
    }

    /// Why no probe can attach, if none can.
    pub fn obstacle(&self) -> Option<BlindSpot> {
        if !self.info.jitted {
            Some(BlindSpot::NotJitted)
        } else if self.function().is_none() {
            Some(BlindSpot::NoBtf)
        } else {
            None
        }
    }
}

fn has_name(names: [&str; 2], pattern: &Pattern) -> bool {
    let is_probe = names.iter().any(|name| name.starts_with(OWN_PREFIX));
    !(is_probe && pattern.is_glob()) && names.iter().any(|name| pattern.matches(name))
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Opens the loaded programs one at a time, so that thousands of them need no more descriptors.
pub fn loaded_programs() -> impl Iterator<Item = Result<Program>> {
    let (ids, failure) = match bpf::program_ids() {
        Ok(ids) => (ids, None),
        Err(errno) => (Vec::new(), Some(Err(lookup_failed(errno)))),
    };
    // A program may be unloaded while we go through the list.
    ids.into_iter().filter_map(|id| Program::from_id(id).transpose()).chain(failure)
}

pub(super) fn lookup_failed(errno: Errno) -> anyhow::Error {
    let advice = match errno {
        Errno::EPERM | Errno::EACCES => "run as root, or with CAP_SYS_ADMIN",
        Errno::ENOSYS => "use a kernel built with CONFIG_BPF_SYSCALL",
        _ => "see whether `bpftool prog` works",
    };
    KernelError::new(Facility::Bpf, "cannot look up BPF programs".to_owned(), errno, advice).into()
}

#[cfg(test)]
impl Program {
    /// A program that is not loaded, for a fake backend. No kernel preempts one of its type.
    pub fn fake(id: ProgramId, name: &str) -> Self {
        let info = ProgramInfo {
            id,
            kind: ProgramType::PerfEvent,
            name: name.to_owned(),
            tag: 0,
            jitted: true,
            function_types: vec![1],
            code: Vec::new(),
            length: 0,
        };
        let main = BpfFunction { name: name.to_owned(), type_id: 1, is_exception_callback: false };
        Self {
            fd: Arc::new(tempfile::tempfile().unwrap().into()),
            label: Label::new(name, TargetOwner::Program(id)),
            info,
            is_forced: false,
            functions: [main].into(),
            index: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_probes_match_only_their_exact_name() {
        let matches = |name, pattern| has_name([name, name], &Pattern::new(pattern));
        assert!(matches("xdp_lb", "*") && matches("spe_entry", "spe_entry"));
        assert!(!matches("spe_entry", "*"));
    }
}
