//! One function of a loaded BPF program, which is held open so that it cannot go away.

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use libbpf_rs::{
    Btf, ReferencesType,
    btf::{BtfType, types::DeclTag},
};
use nix::errno::Errno;

use super::{BlindSpot, Label, Pattern, TargetOwner};
use crate::{
    base::{Address, ProgramId},
    sys::{
        Facility, KernelError,
        bpf::{self, ProgramInfo},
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BpfFunction {
    pub name: String,
    /// The function's type id in the program's BTF.
    pub type_id: u32,
    pub is_exception_callback: bool,
}

impl Program {
    /// Returns the program's main function.
    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        let info = ProgramInfo::of(fd.as_fd()).context("cannot read a program's details")?;
        let functions = read_functions(&info)?;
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
        self.info.kind == libbpf_rs::ProgramType::PerfEvent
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
        match bpf::with_errno(libbpf_rs::Program::fd_from_id(id.0)) {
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

fn read_functions(info: &ProgramInfo) -> Result<Vec<BpfFunction>> {
    let Some(&main) = info.function_types.first() else { return Ok(Vec::new()) };
    let btf = bpf::with_errno(Btf::from_prog_id(info.id.0)).map_err(lookup_failed)?;
    let callback = btf
        .type_by_kind::<DeclTag<'_>>()
        .filter(|tag| u32::from(tag.referenced_type_id()) == main)
        .find_map(|tag| tag.name()?.to_str()?.strip_prefix("exception_callback:"));
    let read = |&type_id: &u32| {
        let name = btf.type_by_id::<BtfType<'_>>(type_id.into()).and_then(|func| func.name());
        let name = name.context("a program's BTF lacks a name")?.display().to_string();
        Ok(BpfFunction { is_exception_callback: callback == Some(&name), name, type_id })
    };
    info.function_types.iter().map(read).collect()
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Opens the loaded programs one at a time, so that thousands of them need no more descriptors.
pub fn loaded_programs() -> impl Iterator<Item = Result<Program>> {
    aya::programs::loaded_programs().filter_map(|listed| match listed {
        Ok(listed) => Program::from_id(ProgramId(listed.id())).transpose(),
        Err(aya::programs::ProgramError::SyscallError(error)) => match errno_of(&error.io_error) {
            // It was unloaded while we went through the list.
            Errno::ENOENT => None,
            errno => Some(Err(lookup_failed(errno))),
        },
        Err(error) => Some(Err(error.into())),
    })
}

fn errno_of(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or_default())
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
mod tests {
    use super::*;

    #[test]
    fn an_agents_probes_match_only_their_exact_name() {
        let matches = |name, pattern| has_name([name, name], &Pattern::new(pattern));
        assert!(matches("xdp_lb", "*") && matches("spe_entry", "spe_entry"));
        assert!(!matches("spe_entry", "*"));
    }
}
