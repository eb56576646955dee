//! BPF programs that return one word of kernel memory, and run only by `BPF_PROG_TEST_RUN`.
//!
//! They are attached to nothing, and write to nothing but their own stack.

#![expect(unsafe_code, reason = "libbpf-rs loads programs only from object files")]

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    ptr,
};

use libbpf_rs::libbpf_sys::{
    self, BPF_ADD, BPF_ALU64, BPF_CALL, BPF_DW, BPF_EXIT, BPF_FUNC_get_current_task,
    BPF_FUNC_map_lookup_percpu_elem, BPF_FUNC_probe_read_kernel, BPF_IMM, BPF_JEQ, BPF_JMP, BPF_K,
    BPF_LD, BPF_LDX, BPF_MEM, BPF_MOV, BPF_PSEUDO_MAP_FD, BPF_RSH, BPF_ST, BPF_STX, BPF_X,
    bpf_insn,
};
use nix::errno::Errno;

use super::calls;

const LOAD: u32 = BPF_LDX | BPF_MEM | BPF_DW;
const COPY: u32 = BPF_ALU64 | BPF_MOV | BPF_X;
const ADD: u32 = BPF_ALU64 | BPF_ADD | BPF_K;

/// The registers that hold the program's arguments.
const ARGUMENT: u8 = 6;
const SHIFT: u8 = 7;
const STACK: u8 = 10;

pub struct Peek(OwnedFd);

impl Peek {
    /// The argument that asks for the address of the calling thread's `task_struct`.
    pub const OWN_TASK: u64 = 0;

    /// Loads a program that returns the word at an address, or 0 if that cannot be read.
    pub fn at_memory() -> Result<Self, Errno> {
        let read = read_argument();
        let for_task =
            insn(BPF_JMP | BPF_JEQ | BPF_K, ARGUMENT, 0, read.len() as i16, Self::OWN_TASK as i32);
        Self::load(&[&[call(BPF_FUNC_get_current_task), for_task][..], &read].concat())
    }

    /// Loads a program that returns the address of a CPU's first value in a per-CPU array.
    pub fn at_values_of(map: BorrowedFd<'_>) -> Result<Self, Errno> {
        let lookup = [
            insn(BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_FD as u8, 0, map.as_raw_fd()),
            bpf_insn::default(),
            insn(BPF_ST | BPF_MEM | BPF_DW, STACK, 0, -8, 0),
            insn(COPY, 2, STACK, 0, 0),
            insn(ADD, 2, 0, 0, -8),
            insn(COPY, 3, ARGUMENT, 0, 0),
            call(BPF_FUNC_map_lookup_percpu_elem),
            // A pointer cannot be shifted, so it is stored, and read back as a number.
            insn(BPF_STX | BPF_MEM | BPF_DW, STACK, 0, -16, 0),
            insn(COPY, ARGUMENT, STACK, 0, 0),
            insn(ADD, ARGUMENT, 0, 0, -16),
        ];
        Self::load(&[&lookup[..], &read_argument()].concat())
    }

    /// A test run returns 32 bits. So this takes two, and the word must not change between them.
    pub fn word(&self, argument: u64) -> Option<u64> {
        Some(u64::from(self.half(argument, 32)?) << 32 | u64::from(self.half(argument, 0)?))
    }

    pub fn half(&self, argument: u64, shift: u64) -> Option<u32> {
        calls::test_result(self.as_fd(), &[argument, shift]).ok()
    }

    /// `body` leaves the word in register 0.
    fn load(body: &[bpf_insn]) -> Result<Self, Errno> {
        let start = [insn(LOAD, ARGUMENT, 1, 0, 0), insn(LOAD, SHIFT, 1, 8, 0)];
        let end = [
            insn(BPF_ALU64 | BPF_RSH | BPF_X, 0, SHIFT, 0, 0),
            insn(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
        ];
        let code = [&start, body, &end].concat();
        // SAFETY: the strings and the code outlive the call, and options may be null.
        let loaded = calls::owned(unsafe {
            let (name, license) = (c"spe_peek".as_ptr(), c"Dual MIT/GPL".as_ptr());
            let (kind, length) = (libbpf_sys::BPF_PROG_TYPE_RAW_TRACEPOINT, code.len() as _);
            libbpf_sys::bpf_prog_load(kind, name, license, code.as_ptr(), length, ptr::null_mut())
        });
        loaded.map(Self)
    }
}

impl AsFd for Peek {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Puts the word that `ARGUMENT` points to in register 0.
fn read_argument() -> [bpf_insn; 6] {
    [
        insn(COPY, 1, STACK, 0, 0),
        insn(ADD, 1, 0, 0, -8),
        insn(BPF_ALU64 | BPF_MOV | BPF_K, 2, 0, 0, 8),
        insn(COPY, 3, ARGUMENT, 0, 0),
        call(BPF_FUNC_probe_read_kernel),
        insn(LOAD, 0, STACK, -8, 0),
    ]
}

fn call(helper: u32) -> bpf_insn {
    insn(BPF_JMP | BPF_CALL, 0, 0, 0, helper.cast_signed())
}

fn insn(code: u32, destination: u8, source: u8, off: i16, imm: i32) -> bpf_insn {
    let mut insn = bpf_insn { code: code as u8, off, imm, ..Default::default() };
    insn.set_dst_reg(destination);
    insn.set_src_reg(source);
    insn
}
