//! Asks the kernel for the source lines of a loaded program.

#![expect(unsafe_code, reason = "libbpf-rs gives these fields only while listing all programs")]

use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::{
    Program,
    libbpf_sys::{self, bpf_btf_info, bpf_line_info, bpf_prog_info},
};
use nix::errno::Errno;

use super::{ProgramInfo, btf, checked, info, sys};
use crate::{
    symbol::{BpfLines, BtfStrings, JitedLines},
    target::ProgramId,
};

const RECORD_SIZE: usize = size_of::<bpf_line_info>();

impl BpfLines {
    /// It finds no line if the program was loaded without any, or the kernel hides addresses.
    pub fn of_loaded(id: ProgramId) -> Result<Self, Errno> {
        let program = checked(Program::fd_from_id(id.0))?;
        let counts = info::counts(program.as_fd())?;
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
        unsafe { info::query(program.as_fd(), request) }?;

        let functions = ProgramInfo::of(program.as_fd())?.code;
        let strings =
            if records.is_empty() { None } else { BtfStrings::of(&raw_btf(counts.btf_id)?) };
        Ok(Self {
            jited: JitedLines::new(functions, starts, records.chunks_exact(RECORD_SIZE)),
            strings: strings.unwrap_or_default(),
        })
    }
}

pub fn raw_btf(id: u32) -> Result<Vec<u8>, Errno> {
    let object = btf::open(id).ok_or_else(Errno::last)?;
    // Gives the whole size, however much of it fits.
    let read = |buffer: &mut [u8]| {
        let (btf, btf_size) = (buffer.as_mut_ptr() as u64, buffer.len() as u32);
        let mut info = bpf_btf_info { btf, btf_size, ..Default::default() };
        let mut size = size_of_val(&info) as u32;
        // SAFETY: `info` is valid for `size`, and its one buffer has the length that it states.
        let result = unsafe {
            libbpf_sys::bpf_btf_get_info_by_fd(object.as_raw_fd(), &raw mut info, &raw mut size)
        };
        sys::checked(result).map(|_| info.btf_size as usize)
    };
    let mut bytes = vec![0; read(&mut [])?];
    read(&mut bytes)?;
    Ok(bytes)
}
