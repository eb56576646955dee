//! Finds out what a trampoline does by loading programs for it.

use std::os::fd::{AsRawFd, BorrowedFd};

use libbpf_rs::libbpf_sys::{BPF_PROG_TYPE_TRACING, BPF_TRACE_FENTRY, bpf_prog_load_opts};

use super::assembler::{self, LOAD, SET, insn};

/// How many arguments the trampoline of a BPF program's function saves. That is five if the verifier
/// distrusts the function's type, which only a program that reads the fifth can find out.
pub fn saved_arguments(program: BorrowedFd<'_>, type_id: u32) -> u32 {
    let can_read = |&nth: &u32| {
        let code = [insn(LOAD, 0, 1, 8 * (nth as i16 - 1), 0), insn(SET, 0, 0, 0, 0)];
        let options = bpf_prog_load_opts {
            expected_attach_type: BPF_TRACE_FENTRY,
            attach_btf_id: type_id,
            attach_prog_fd: program.as_raw_fd().cast_unsigned(),
            ..Default::default()
        };
        assembler::load_with(BPF_PROG_TYPE_TRACING, c"spe_arguments", &[&code], options).is_ok()
    };
    (2..=5).rev().find(can_read).unwrap_or(1)
}
