//! Walks the kernel's structures by its BTF.

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};

use crate::{
    symbol::HIDDEN_ADDRESSES,
    sys::{
        Facility, KernelError,
        bpf::{KernelType, Peek, ProgramInfo, Vmlinux},
    },
};

pub struct KernelMemory {
    memory: Peek,
    pub types: Vmlinux,
}

impl KernelMemory {
    /// Fails if the kernel would not tell this process its addresses.
    pub fn open() -> Result<Self> {
        let memory = Peek::at_memory().context(
            "the kernel lets no program read its memory; this needs CAP_SYS_ADMIN, and no lockdown",
        )?;
        // The program would get around `kptr_restrict`, which also hides where programs are.
        ensure!(!ProgramInfo::of(memory.as_fd())?.code.is_empty(), HIDDEN_ADDRESSES);
        let types = Vmlinux::open().ok_or_else(|| {
            let what = "the kernel has no BTF".to_owned();
            KernelError::not_built_in(Facility::Bpf, what, "this needs CONFIG_DEBUG_INFO_BTF")
        })?;
        Ok(Self { memory, types })
    }

    pub fn own_task(&self) -> Option<KernelObject<'_>> {
        let address = self.memory.word(Peek::OWN_TASK)?;
        Some(KernelObject { kernel: self, address, kind: self.types.structure("task_struct")? })
    }
}

/// Something of a known type in the kernel's memory.
#[derive(Clone, Copy)]
pub struct KernelObject<'a> {
    kernel: &'a KernelMemory,
    pub address: u64,
    kind: KernelType<'a>,
}

impl<'a> KernelObject<'a> {
    pub fn cast(self, kind: KernelType<'a>) -> Self {
        Self { kind, ..self }
    }

    pub fn member(self, name: &str) -> Option<Self> {
        let (offset, kind) = self.kind.member(name)?;
        Some(self.plus(offset).cast(kind))
    }

    /// Dereferences a pointer. `None` if it is null.
    pub fn follow(self) -> Option<Self> {
        let kind = self.kind.pointee()?;
        let address = self.word().filter(|&address| address != 0)?;
        Some(Self { address, kind, ..self })
    }

    pub fn plus(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }

    /// The value of a pointer, or 0 if its memory cannot be read.
    pub fn word(self) -> Option<u64> {
        self.kernel.memory.word(self.address)
    }

    /// The value of a 32-bit integer.
    pub fn number(self) -> Option<u64> {
        self.kernel.memory.half(self.address, 0).map(u64::from)
    }

    /// The size of a struct or union, in bytes.
    pub fn size(self) -> Option<u64> {
        self.kind.size()
    }
}
