//! What a recording says about its code and its host. Pure.

use std::path::{Path, PathBuf};

use object::elf;
use serde::{Deserialize, Serialize};

use super::BuildId;
use crate::{
    base::{Address, Process},
    symbol::without_deleted_mark,
};

/// The names of the kernel and the vDSO in recordings and in perf's build-id cache.
pub const KERNEL_NAME: &str = "[kernel.kallsyms]";
pub const VDSO_NAME: &str = "[vdso]";

/// The recording host, from the file's header.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordingHost {
    pub architecture: Option<String>,
    pub name: Option<String>,
    pub release: Option<String>,
}

impl RecordingHost {
    /// The `e_machine` value of the host's architecture.
    pub(super) fn machine(&self) -> Option<u16> {
        Some(match self.architecture.as_deref()? {
            "aarch64" | "arm64" => elf::EM_AARCH64,
            "x86_64" | "amd64" => elf::EM_X86_64,
            "riscv64" => elf::EM_RISCV,
            "ppc64" | "ppc64le" => elf::EM_PPC64,
            "loongarch64" => elf::EM_LOONGARCH,
            "s390x" => elf::EM_S390,
            "i386" | "i586" | "i686" => elf::EM_386,
            name if name.starts_with("arm") => elf::EM_ARM,
            _ => return None,
        })
    }
}

/// Where code came from. The variant decides whether a *place* in it is an offset or an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dso {
    /// A place is an offset in the file.
    File { path: PathBuf, build_id: Option<BuildId> },
    /// A place is an offset.
    Vdso { build_id: Option<BuildId> },
    /// A place is an address, as in all later variants. `anchor` is a symbol such as `_text` and
    /// its run-time address, which is 0 if `kptr_restrict` hid it.
    Kernel { build_id: Option<BuildId>, anchor: Option<(String, Address)> },
    /// `path` is that of a `.ko` file, perhaps compressed, or `[name]`. The build id of its
    /// `kernel` leads to a cached kallsyms.
    Module { path: PathBuf, build_id: Option<BuildId>, start: Address, kernel: Option<BuildId> },
    /// Anonymous memory.
    Jit(Process),
    /// One function that the kernel made at run time, such as a BPF program.
    Ksymbol { name: String, start: Address },
}

/// What identifies a DSO in a result.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DsoId {
    pub name: DsoName,
    pub build_id: Option<BuildId>,
}

/// Prints as perf's `dso` column does.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display,
)]
#[serde(rename_all = "lowercase")]
pub enum DsoName {
    /// The last part of the file's path.
    File(String),
    #[display("{VDSO_NAME}")]
    Vdso,
    #[display("{KERNEL_NAME}")]
    Kernel,
    /// A module, or `bpf` for all BPF programs, as in kallsyms.
    #[display("[{_0}]")]
    Module(String),
    #[display("[JIT] tid {_0}")]
    Jit(Process),
    Ksymbol(String),
    /// The page where the kernel runs the instructions that uprobes displace.
    #[display("[uprobes]")]
    Uprobes,
}

impl Dso {
    pub fn build_id(&self) -> Option<&BuildId> {
        match self {
            Self::File { build_id, .. }
            | Self::Vdso { build_id }
            | Self::Kernel { build_id, .. }
            | Self::Module { build_id, .. } => build_id.as_ref(),
            Self::Jit(_) | Self::Ksymbol { .. } => None,
        }
    }

    pub fn name(&self) -> DsoName {
        match self {
            Self::File { path, .. } => DsoName::File(base_name(without_deleted_mark(path))),
            Self::Vdso { .. } => DsoName::Vdso,
            Self::Kernel { .. } => DsoName::Kernel,
            Self::Module { path, .. } => DsoName::Module(module_name(path)),
            Self::Jit(process) => DsoName::Jit(*process),
            Self::Ksymbol { name, .. } if name.starts_with("bpf_") => DsoName::Module("bpf".into()),
            Self::Ksymbol { name, .. } => DsoName::Ksymbol(name.clone()),
        }
    }
}

/// The name of the module at `path`, as the kernel spells it.
pub fn module_name(path: &Path) -> String {
    let name = base_name(path);
    let name = name.rsplit_once(".ko").map_or(&*name, |(stem, _)| stem);
    name.trim_matches(['[', ']']).replace('-', "_")
}

fn base_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
