//! The arrays that the kernel keeps of a loaded program: for a recording, and for its source lines.

#![expect(unsafe_code, reason = "libbpf-rs does not give the kernel's own layout")]

use std::{os::fd::AsFd, ptr, slice};

use libbpf_rs::libbpf_sys::{bpf_line_info, bpf_prog_info};
use nix::errno::Errno;

use super::{ProgramInfo, info, open_program};
use crate::base::ProgramId;

/// The size of `bpf_prog_info` up to its last array. perf refuses more than it knows of, and needs
/// none of what follows.
const INFO_SIZE: usize = std::mem::offset_of!(bpf_prog_info, run_time_ns);

/// A loaded program, in the form in which a recording carries it.
pub struct ProgramDescription {
    pub program: ProgramInfo,
    /// 0 if the program has no BTF.
    pub btf_id: u32,
    /// A `bpf_prog_info` whose pointers are offsets in `data`.
    pub info: Vec<u8>,
    /// A bit for each array that is in `data`, as perf numbers them.
    pub arrays: u64,
    pub data: Vec<u8>,
}

impl ProgramDescription {
    pub fn of(id: ProgramId) -> Result<Self, Errno> {
        let program = open_program(id)?;
        // This has the lengths of all arrays, and no buffer for any.
        let counts = info::counts(program.as_fd())?;
        let mut request = bpf_prog_info { xlated_prog_len: 0, nr_map_ids: 0, ..counts };
        let (mut described, mut data_size, mut bits) = (request, 0, 0);
        for (bit, pointer, size) in arrays(&mut described) {
            (*pointer, bits) = (data_size as u64, bits | 1 << bit);
            data_size += size.next_multiple_of(8);
        }
        let mut data = vec![0u8; data_size];
        let start = data.as_mut_ptr() as u64;
        for (wanted, placed) in arrays(&mut request).into_iter().zip(arrays(&mut described)) {
            *wanted.1 = start + *placed.1;
        }
        // SAFETY: each array has its own part of `data`, of the size that the request states.
        unsafe { info::query(program.as_fd(), request) }?;
        // SAFETY: this much of the struct has no padding.
        let info = unsafe { slice::from_raw_parts(ptr::from_ref(&described).cast(), INFO_SIZE) };
        Ok(Self {
            program: ProgramInfo::of(program.as_fd())?,
            btf_id: counts.btf_id,
            info: info.to_vec(),
            arrays: bits,
            data,
        })
    }
}

/// The bit, pointer and size in bytes of each array that a recording carries.
fn arrays(info: &mut bpf_prog_info) -> [(u32, &mut u64, usize); 7] {
    let size = |count: u32, each: u32| count as usize * each as usize;
    [
        (0, &mut info.jited_prog_insns, size(info.jited_prog_len, 1)),
        (3, &mut info.jited_ksyms, size(info.nr_jited_ksyms, 8)),
        (4, &mut info.jited_func_lens, size(info.nr_jited_func_lens, 4)),
        (5, &mut info.func_info, size(info.nr_func_info, info.func_info_rec_size)),
        (6, &mut info.line_info, size(info.nr_line_info, info.line_info_rec_size)),
        (7, &mut info.jited_line_info, size(info.nr_jited_line_info, 8)),
        (8, &mut info.prog_tags, size(info.nr_prog_tags, 8)),
    ]
}

/// A program's `bpf_line_info` records, and the address at which each of them starts.
pub struct LineInfo {
    pub program: ProgramInfo,
    pub btf_id: u32,
    pub starts: Vec<u64>,
    pub records: Vec<u8>,
}

impl LineInfo {
    pub const RECORD_SIZE: usize = size_of::<bpf_line_info>();

    pub fn of(id: ProgramId) -> Result<Self, Errno> {
        let program = open_program(id)?;
        let counts = info::counts(program.as_fd())?;
        let mut starts = vec![0u64; counts.nr_jited_line_info as usize];
        let mut records = vec![0u8; counts.nr_line_info as usize * Self::RECORD_SIZE];
        let request = bpf_prog_info {
            nr_line_info: counts.nr_line_info,
            line_info_rec_size: Self::RECORD_SIZE as u32,
            line_info: records.as_mut_ptr() as u64,
            nr_jited_line_info: counts.nr_jited_line_info,
            jited_line_info_rec_size: size_of::<u64>() as u32,
            jited_line_info: starts.as_mut_ptr() as u64,
            ..Default::default()
        };
        // SAFETY: both buffers have the lengths that the request states.
        unsafe { info::query(program.as_fd(), request) }?;

        Ok(Self {
            program: ProgramInfo::of(program.as_fd())?,
            btf_id: counts.btf_id,
            starts,
            records,
        })
    }
}
