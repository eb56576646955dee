//! Asks the kernel for the source lines of a loaded program.

#![expect(unsafe_code, reason = "libbpf-rs gives these fields only while listing all programs")]

use std::os::fd::AsFd;

use libbpf_rs::{
    Program,
    libbpf_sys::{bpf_line_info, bpf_prog_info},
};
use nix::errno::Errno;

use crate::{
    base::ProgramId,
    symbol::{BpfLines, BtfStrings, JitedLines},
    sys::bpf::{self, ProgramInfo, raw_btf, with_errno},
};

const RECORD_SIZE: usize = size_of::<bpf_line_info>();

impl BpfLines {
    /// Finds no lines if the program was loaded without any, or the kernel hides addresses.
    pub fn of_loaded(id: ProgramId) -> Result<Self, Errno> {
        let program = with_errno(Program::fd_from_id(id.0))?;
        let counts = bpf::counts(program.as_fd())?;
        let mut starts = vec![0u64; counts.nr_jited_line_info as usize];
        let mut records = vec![0u8; counts.nr_line_info as usize * RECORD_SIZE];
        let request = bpf_prog_info {
            nr_line_info: counts.nr_line_info,
            line_info_rec_size: RECORD_SIZE as u32,
            line_info: records.as_mut_ptr() as u64,
            nr_jited_line_info: counts.nr_jited_line_info,
            jited_line_info_rec_size: size_of::<u64>() as u32,
            jited_line_info: starts.as_mut_ptr() as u64,
            ..Default::default()
        };
        // SAFETY: both buffers have the lengths that the request states.
        unsafe { bpf::query(program.as_fd(), request) }?;

        let functions = ProgramInfo::of(program.as_fd())?.code;
        let strings =
            if records.is_empty() { None } else { BtfStrings::of(&raw_btf(counts.btf_id)?) };
        Ok(Self {
            jited: JitedLines::new(functions, starts, records.chunks_exact(RECORD_SIZE)),
            strings: strings.unwrap_or_default(),
        })
    }
}
