//! Reads the kernel's structures, through a program that is only ever test-run.
//!
//! The program is attached to nothing, uses no map, and writes to nothing but its own stack.

#![expect(unsafe_code, reason = "libbpf-rs loads and runs programs only from object files")]

use std::{
    os::fd::{AsFd, OwnedFd},
    ptr,
};

use anyhow::{Context, Result, ensure};
use libbpf_rs::{
    Btf,
    btf::{
        BtfType, HasSize, ReferencesType,
        types::{Composite, MemberAttr, Ptr, Struct},
    },
    libbpf_sys::{
        self, BPF_ADD, BPF_ALU64, BPF_CALL, BPF_DW, BPF_EXIT, BPF_FUNC_get_current_task,
        BPF_FUNC_probe_read_kernel, BPF_JEQ, BPF_JMP, BPF_K, BPF_LDX, BPF_MEM, BPF_MOV, BPF_RSH,
        BPF_X, bpf_insn,
    },
};

use super::{ProgramInfo, sys};
use crate::symbol::HIDDEN_ADDRESSES;

/// In place of an address, asks for that of the calling thread's `task_struct`.
const OWN_TASK: u64 = 0;

pub struct Kernel {
    program: OwnedFd,
    types: Btf<'static>,
}

impl Kernel {
    /// Fails if the kernel would not tell this process its addresses.
    pub fn open() -> Result<Self> {
        let code = code();
        // SAFETY: the strings and the code outlive the call, and options may be null.
        let program = sys::owned(unsafe {
            let (name, license) = (c"spe_peek".as_ptr(), c"Dual MIT/GPL".as_ptr());
            let (kind, length) = (libbpf_sys::BPF_PROG_TYPE_RAW_TRACEPOINT, code.len() as _);
            libbpf_sys::bpf_prog_load(kind, name, license, code.as_ptr(), length, ptr::null_mut())
        });
        let program = program.context(
            "the kernel lets no program read its memory; this needs root, and no lockdown",
        )?;
        // The program would get around `kptr_restrict`, which also hides where programs are.
        ensure!(!ProgramInfo::of(program.as_fd())?.code.is_empty(), HIDDEN_ADDRESSES);
        let types = Btf::from_vmlinux().ok();
        let types = types.context("the kernel has no BTF; this needs CONFIG_DEBUG_INFO_BTF")?;
        Ok(Self { program, types })
    }

    /// Searches all types.
    pub fn structure(&self, name: &str) -> Option<BtfType<'_>> {
        let mut structures = self.types.type_by_kind::<Struct>();
        structures.find(|it| it.name().is_some_and(|it| it == name)).map(|it| *it)
    }

    pub fn own_task(&self) -> Option<Object<'_>> {
        let address = self.word(OWN_TASK)?;
        Some(Object { kernel: self, address, kind: self.structure("task_struct")? })
    }

    /// 0 if nothing is at `address`. It is read in two halves, so it must not be changing.
    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from(self.half(address, 32)?) << 32 | u64::from(self.half(address, 0)?))
    }

    fn half(&self, address: u64, shift: u64) -> Option<u32> {
        sys::test_result(self.program.as_fd(), &[address, shift]).ok()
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

    /// Looks inside unnamed members too.
    pub fn member(self, name: &str) -> Option<Self> {
        Composite::try_from(self.kind).ok()?.iter().find_map(|member| {
            let MemberAttr::Normal { offset } = member.attr else { return None };
            let kind = self.kernel.types.type_by_id::<BtfType>(member.ty)?;
            let found = self.plus(u64::from(offset) / 8).cast(kind.skip_mods_and_typedefs());
            match member.name.filter(|own| !own.is_empty()) {
                Some(own) => (own == name).then_some(found),
                None => found.member(name),
            }
        })
    }

    /// What a pointer leads to. Nothing if it is null.
    pub fn follow(self) -> Option<Self> {
        let kind = Ptr::try_from(self.kind).ok()?.referenced_type().skip_mods_and_typedefs();
        let address = self.kernel.word(self.address).filter(|&address| address != 0)?;
        Some(Self { address, kind, ..self })
    }

    pub fn plus(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }

    /// The value of a 32-bit integer.
    pub fn number(self) -> Option<u64> {
        self.kernel.half(self.address, 0).map(u64::from)
    }

    /// Of a structure.
    pub fn size(self) -> Option<u64> {
        Some(Composite::try_from(self.kind).ok()?.size() as u64)
    }
}

/// `(address == OWN_TASK ? current : *address) >> shift`, since a test run returns 32 bits.
fn code() -> [bpf_insn; 12] {
    const LOAD: u32 = BPF_LDX | BPF_MEM | BPF_DW;
    const STACK: u8 = 10;
    let insn = |code: u32, destination, source, off, imm| {
        let mut insn = bpf_insn { code: code as u8, off, imm, ..Default::default() };
        insn.set_dst_reg(destination);
        insn.set_src_reg(source);
        insn
    };
    let call = |helper: u32| insn(BPF_JMP | BPF_CALL, 0, 0, 0, helper.cast_signed());
    [
        insn(LOAD, 6, 1, 0, 0),
        insn(LOAD, 7, 1, 8, 0),
        call(BPF_FUNC_get_current_task),
        insn(BPF_JMP | BPF_JEQ | BPF_K, 6, 0, 6, OWN_TASK as i32),
        insn(BPF_ALU64 | BPF_MOV | BPF_X, 1, STACK, 0, 0),
        insn(BPF_ALU64 | BPF_ADD | BPF_K, 1, 0, 0, -8),
        insn(BPF_ALU64 | BPF_MOV | BPF_K, 2, 0, 0, 8),
        insn(BPF_ALU64 | BPF_MOV | BPF_X, 3, 6, 0, 0),
        call(BPF_FUNC_probe_read_kernel),
        insn(LOAD, 0, STACK, -8, 0),
        insn(BPF_ALU64 | BPF_RSH | BPF_X, 0, 7, 0, 0),
        insn(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
    ]
}
