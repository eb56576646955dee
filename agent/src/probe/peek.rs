//! Walks the kernel's structures by its BTF.

mod program;

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use libbpf_rs::{
    Btf,
    btf::{
        BtfType, HasSize, ReferencesType,
        types::{Composite, MemberAttr, Ptr, Struct},
    },
};
pub use program::Peek;

use crate::{
    symbol::HIDDEN_ADDRESSES,
    sys::{Facility, KernelError, bpf::ProgramInfo},
};

pub struct Kernel {
    memory: Peek,
    types: Btf<'static>,
}

impl Kernel {
    /// Fails if the kernel would not tell this process its addresses.
    pub fn open() -> Result<Self> {
        let memory = Peek::at_memory().context(
            "the kernel lets no program read its memory; this needs CAP_SYS_ADMIN, and no lockdown",
        )?;
        // The program would get around `kptr_restrict`, which also hides where programs are.
        ensure!(!ProgramInfo::of(memory.as_fd())?.code.is_empty(), HIDDEN_ADDRESSES);
        let types = Btf::from_vmlinux().ok();
        let types = types.ok_or_else(|| {
            let what = "the kernel has no BTF".to_owned();
            KernelError::not_built_in(Facility::Bpf, what, "this needs CONFIG_DEBUG_INFO_BTF")
        })?;
        Ok(Self { memory, types })
    }

    /// Finds a struct by name, with a linear search of all types.
    pub fn structure(&self, name: &str) -> Option<BtfType<'_>> {
        let mut structures = self.types.type_by_kind::<Struct>();
        structures.find(|it| it.name().is_some_and(|it| it == name)).map(|it| *it)
    }

    pub fn own_task(&self) -> Option<Object<'_>> {
        let address = self.memory.word(Peek::OWN_TASK)?;
        Some(Object { kernel: self, address, kind: self.structure("task_struct")? })
    }
}

/// Something of a known type in the kernel's memory.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    kernel: &'a Kernel,
    pub address: u64,
    kind: BtfType<'a>,
}

impl<'a> Object<'a> {
    pub fn cast(self, kind: BtfType<'a>) -> Self {
        Self { kind, ..self }
    }

    pub fn member(self, name: &str) -> Option<Self> {
        let (offset, kind) = member_of(&self.kernel.types, self.kind, name)?;
        Some(self.plus(offset).cast(kind))
    }

    /// Dereferences a pointer. `None` if it is null.
    pub fn follow(self) -> Option<Self> {
        let kind = Ptr::try_from(self.kind).ok()?.referenced_type().skip_mods_and_typedefs();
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
        Some(Composite::try_from(self.kind).ok()?.size() as u64)
    }
}

/// A member's offset in bytes, and its type. Looks inside unnamed members too.
pub fn member_of<'a>(
    types: &'a Btf<'_>,
    of: BtfType<'a>,
    name: &str,
) -> Option<(u64, BtfType<'a>)> {
    Composite::try_from(of).ok()?.iter().find_map(|member| {
        let MemberAttr::Normal { offset } = member.attr else { return None };
        let kind = types.type_by_id::<BtfType>(member.ty)?.skip_mods_and_typedefs();
        let (within, kind) = match member.name.filter(|own| !own.is_empty()) {
            Some(own) => (own == name).then_some((0, kind))?,
            None => member_of(types, kind, name)?,
        };
        Some((u64::from(offset) / 8 + within, kind))
    })
}
