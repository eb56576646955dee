//! BPF programs that return one word of kernel memory, and run only by `BPF_PROG_TEST_RUN`.
//!
//! They are attached to nothing, and write to nothing but their own stack.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libbpf_rs::libbpf_sys::{
    BPF_ALU64, BPF_DW, BPF_FUNC_get_current_task, BPF_FUNC_map_lookup_percpu_elem,
    BPF_FUNC_probe_read_kernel, BPF_JEQ, BPF_JMP, BPF_K, BPF_MEM, BPF_PROG_TYPE_RAW_TRACEPOINT,
    BPF_RSH, BPF_STX, BPF_X, bpf_insn,
};
use nix::errno::Errno;

use super::{
    assembler::{self, ADD, COPY, LOAD, SET, STACK, call, first_key_of, insn},
    calls,
};

/// The registers that hold the program's arguments.
const ARGUMENT: u8 = 6;
const SHIFT: u8 = 7;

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
            insn(COPY, 3, ARGUMENT, 0, 0),
            call(BPF_FUNC_map_lookup_percpu_elem),
            // A pointer cannot be shifted, so it is stored, and read back as a number.
            insn(BPF_STX | BPF_MEM | BPF_DW, STACK, 0, -16, 0),
            insn(COPY, ARGUMENT, STACK, 0, 0),
            insn(ADD, ARGUMENT, 0, 0, -16),
        ];
        Self::load(&[&first_key_of(map)[..], &lookup, &read_argument()].concat())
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
        let end = [insn(BPF_ALU64 | BPF_RSH | BPF_X, 0, SHIFT, 0, 0)];
        assembler::load(BPF_PROG_TYPE_RAW_TRACEPOINT, c"spe_peek", &[&start, body, &end]).map(Self)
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
        insn(SET, 2, 0, 0, 8),
        insn(COPY, 3, ARGUMENT, 0, 0),
        call(BPF_FUNC_probe_read_kernel),
        insn(LOAD, 0, STACK, -8, 0),
    ]
}
