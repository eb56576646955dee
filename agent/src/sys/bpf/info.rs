//! What the kernel says about one loaded program.

#![expect(
    unsafe_code,
    reason = "aya and libbpf-rs give these fields only while listing all programs"
)]

use std::{
    ffi::CStr,
    ops::Range,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use libbpf_rs::{
    ErrorKind, Program, ProgramType,
    libbpf_sys::{self, bpf_func_info, bpf_insn, bpf_prog_info},
};
use nix::errno::Errno;

use super::calls::{checked, ids_after, owned};
use crate::base::{Address, ProgramId};

#[derive(Clone)]
pub struct ProgramInfo {
    pub id: ProgramId,
    pub kind: ProgramType,
    /// The name as the kernel keeps it, cut to 15 characters.
    pub name: String,
    pub tag: u64,
    pub jitted: bool,
    /// The BTF types of its functions, the main one first.
    pub function_types: Vec<u32>,
    /// Where its functions are, in the same order. Empty if the kernel hides addresses.
    pub code: Vec<Range<Address>>,
    /// How many BPF instructions it has after verification, or 0 if the kernel hides them.
    pub length: u32,
}

impl ProgramInfo {
    pub fn of(program: BorrowedFd<'_>) -> Result<Self, Errno> {
        let info = counts(program)?;
        let mut starts = vec![0u64; info.nr_jited_ksyms as usize];
        let mut lengths = vec![0u32; info.nr_jited_func_lens as usize];
        let mut types = vec![bpf_func_info::default(); info.nr_func_info as usize];
        let request = bpf_prog_info {
            nr_jited_ksyms: info.nr_jited_ksyms,
            jited_ksyms: starts.as_mut_ptr() as u64,
            nr_jited_func_lens: info.nr_jited_func_lens,
            jited_func_lens: lengths.as_mut_ptr() as u64,
            nr_func_info: info.nr_func_info,
            func_info_rec_size: size_of::<bpf_func_info>() as u32,
            func_info: types.as_mut_ptr() as u64,
            ..Default::default()
        };
        // SAFETY: each of the three buffers has the length that the request states.
        unsafe { query(program, request) }?;

        let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(&info.name)).unwrap_or_default();
        let functions = starts.into_iter().zip(lengths).filter(|&(start, _)| start != 0);
        Ok(Self {
            id: ProgramId(info.id),
            kind: info.type_.into(),
            name: name.to_string_lossy().into_owned(),
            tag: u64::from_be_bytes(info.tag),
            jitted: info.jited_prog_len > 0 && info.ifindex == 0,
            function_types: types.iter().map(|function| function.type_id).collect(),
            code: functions
                .map(|(start, length)| Address(start)..Address(start + u64::from(length)))
                .collect(),
            length: info.xlated_prog_len / size_of::<bpf_insn>() as u32,
        })
    }

    pub fn id_of(program: BorrowedFd<'_>) -> Result<ProgramId, Errno> {
        Ok(ProgramId(counts(program)?.id))
    }

    /// Whether the program provably runs no code but its own. Even a call of a subprogram can
    /// lead elsewhere, through freplace.
    pub fn is_leaf(&self, program: BorrowedFd<'_>) -> Result<bool, Errno> {
        let code = self.instructions(program)?;
        Ok(code.is_some_and(|code| !code.iter().any(|&insn| is_jump(insn, libbpf_sys::BPF_CALL))))
    }

    /// Whether any of its functions has a tail call, or may have one in code that is hidden.
    pub fn can_tail_call(&self, program: BorrowedFd<'_>) -> Result<bool, Errno> {
        // The kernel shows a tail call by its helper's number, and other calls by an offset.
        let is_tail_call = |&insn: &bpf_insn| {
            is_jump(insn, libbpf_sys::BPF_CALL)
                && insn.src_reg() == 0
                && insn.imm.cast_unsigned() == libbpf_sys::BPF_FUNC_tail_call
        };
        Ok(self.instructions(program)?.is_none_or(|code| code.iter().any(is_tail_call)))
    }

    /// The program's instructions after verification, or `None` if the kernel hides them.
    fn instructions(&self, program: BorrowedFd<'_>) -> Result<Option<Vec<bpf_insn>>, Errno> {
        if self.length == 0 {
            return Ok(None);
        }
        let mut code = vec![bpf_insn::default(); self.length as usize];
        let request = bpf_prog_info {
            xlated_prog_len: size_of_val(code.as_slice()) as u32,
            xlated_prog_insns: code.as_mut_ptr() as u64,
            ..Default::default()
        };
        // SAFETY: the buffer has the length that the request states.
        unsafe { query(program, request) }?;

        // Code that the kernel hides stays zeroed, and so has no exit.
        Ok(code.iter().any(|&insn| is_jump(insn, libbpf_sys::BPF_EXIT)).then_some(code))
    }
}

fn is_jump(insn: bpf_insn, operation: u32) -> bool {
    u32::from(insn.code) == libbpf_sys::BPF_JMP | operation
}

/// The ids of all loaded programs, in ascending order.
pub fn program_ids() -> Result<Vec<ProgramId>, Errno> {
    Ok(ids_after(0, libbpf_sys::bpf_prog_get_next_id)?.into_iter().map(ProgramId).collect())
}

/// The ids of the loaded programs that are above `id`, in ascending order. Empty after an error.
pub fn program_ids_after(id: ProgramId) -> impl Iterator<Item = ProgramId> {
    ids_after(id.0, libbpf_sys::bpf_prog_get_next_id).into_iter().flatten().map(ProgramId)
}

pub fn open_program(id: ProgramId) -> Result<OwnedFd, Errno> {
    // SAFETY: the argument is no pointer.
    owned(unsafe { libbpf_sys::bpf_prog_get_fd_by_id(id.0) })
}

/// Why a path has given no program.
pub enum PinError {
    Forbidden,
    /// A map or a link is pinned there.
    OtherObject,
    Other,
}

pub fn open_pinned(path: &Path) -> Result<OwnedFd, PinError> {
    Program::fd_from_pinned_path(path).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => PinError::Forbidden,
        ErrorKind::InvalidData => PinError::OtherObject,
        _ => PinError::Other,
    })
}

/// What the kernel has counted of a program's runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Runs {
    /// Runs skipped because the program was already running on the CPU.
    pub skipped: u64,
    /// Runs made while BPF's run-time statistics were on.
    pub timed: u64,
}

impl Runs {
    pub fn of(program: BorrowedFd<'_>) -> Result<Self, Errno> {
        counts(program).map(|info| Self { skipped: info.recursion_misses, timed: info.run_cnt })
    }
}

pub fn counts(program: BorrowedFd<'_>) -> Result<bpf_prog_info, Errno> {
    // SAFETY: this request names no buffers.
    unsafe { query(program, bpf_prog_info::default()) }
}

/// # Safety
///
/// Each buffer that `request` names must be writable for the length stated beside it.
pub unsafe fn query(
    program: BorrowedFd<'_>,
    mut request: bpf_prog_info,
) -> Result<bpf_prog_info, Errno> {
    let mut size = size_of_val(&request) as u32;
    // SAFETY: `request` is valid for `size`, and the caller answers for its buffers.
    let result = unsafe {
        libbpf_sys::bpf_prog_get_info_by_fd(program.as_raw_fd(), &raw mut request, &raw mut size)
    };
    checked(result).map(|_| request)
}
