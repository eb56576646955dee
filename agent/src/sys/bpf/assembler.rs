//! Builds and loads programs that are too small to need an object file.

#![expect(unsafe_code, reason = "libbpf-rs loads programs only from object files")]

use std::{
    ffi::CStr,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};

use libbpf_rs::libbpf_sys::{
    self, BPF_ADD, BPF_ALU64, BPF_CALL, BPF_DW, BPF_EXIT, BPF_IMM, BPF_JMP, BPF_K, BPF_LD, BPF_LDX,
    BPF_MEM, BPF_MOV, BPF_PSEUDO_MAP_FD, BPF_ST, BPF_X, bpf_insn, bpf_prog_load_opts,
    bpf_prog_type,
};
use nix::errno::Errno;

use super::calls;

pub const LOAD: u32 = BPF_LDX | BPF_MEM | BPF_DW;
pub const COPY: u32 = BPF_ALU64 | BPF_MOV | BPF_X;
pub const SET: u32 = BPF_ALU64 | BPF_MOV | BPF_K;
pub const ADD: u32 = BPF_ALU64 | BPF_ADD | BPF_K;
/// The register that points to the stack.
pub const STACK: u8 = 10;

pub fn insn(code: u32, destination: u8, source: u8, off: i16, imm: i32) -> bpf_insn {
    let mut insn = bpf_insn { code: code as u8, off, imm, ..Default::default() };
    insn.set_dst_reg(destination);
    insn.set_src_reg(source);
    insn
}

pub fn call(helper: u32) -> bpf_insn {
    insn(BPF_JMP | BPF_CALL, 0, 0, 0, helper.cast_signed())
}

/// Sets the first two arguments of a helper to `map` and its key 0.
pub fn first_key_of(map: BorrowedFd<'_>) -> [bpf_insn; 5] {
    [
        insn(BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_FD as u8, 0, map.as_raw_fd()),
        bpf_insn::default(),
        insn(BPF_ST | BPF_MEM | BPF_DW, STACK, 0, -8, 0),
        insn(COPY, 2, STACK, 0, 0),
        insn(ADD, 2, 0, 0, -8),
    ]
}

/// Loads a program that runs `parts` in order, and returns register 0.
pub fn load(kind: bpf_prog_type, name: &CStr, parts: &[&[bpf_insn]]) -> Result<OwnedFd, Errno> {
    load_with(kind, name, parts, bpf_prog_load_opts::default())
}

pub(super) fn load_with(
    kind: bpf_prog_type,
    name: &CStr,
    parts: &[&[bpf_insn]],
    options: bpf_prog_load_opts,
) -> Result<OwnedFd, Errno> {
    let mut options = bpf_prog_load_opts { sz: size_of_val(&options) as _, ..options };
    let mut code = parts.concat();
    code.push(insn(BPF_JMP | BPF_EXIT, 0, 0, 0, 0));
    // SAFETY: the strings, the code and the options outlive the call, and no caller sets a pointer.
    calls::owned(unsafe {
        let (name, license, length) = (name.as_ptr(), c"Dual MIT/GPL".as_ptr(), code.len() as _);
        libbpf_sys::bpf_prog_load(kind, name, license, code.as_ptr(), length, &raw mut options)
    })
}
