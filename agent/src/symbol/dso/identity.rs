//! What a recording says about its code and its host. Pure.

use std::path::{Path, PathBuf};

use object::elf;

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
pub struct Host {
    pub architecture: Option<String>,
    pub name: Option<String>,
    pub release: Option<String>,
}

impl Host {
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

impl Dso {
    /// The name that perf shows in its `dso` column.
    pub fn name(&self) -> String {
        match self {
            Self::File { path, .. } => base_name(without_deleted_mark(path)),
            Self::Vdso { .. } => VDSO_NAME.into(),
            Self::Kernel { .. } => KERNEL_NAME.into(),
            Self::Module { path, .. } => format!("[{}]", module_name(path)),
            Self::Jit(process) => format!("[JIT] tid {process}"),
            Self::Ksymbol { name, .. } if name.starts_with("bpf_") => "[bpf]".into(),
            Self::Ksymbol { name, .. } => name.clone(),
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
