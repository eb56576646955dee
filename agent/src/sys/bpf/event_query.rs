//! Asks what another process's perf event probes.

#![expect(unsafe_code, reason = "libbpf-rs has no form of this command")]

use std::{
    ffi::{CStr, OsStr},
    os::{fd::RawFd, unix::ffi::OsStrExt},
};

use libbpf_rs::libbpf_sys::{
    self, BPF_FD_TYPE_KPROBE, BPF_FD_TYPE_KRETPROBE, BPF_FD_TYPE_UPROBE, BPF_FD_TYPE_URETPROBE,
};
use nix::libc::PATH_MAX;

use super::{LinkTarget, calls::checked};
use crate::base::{Process, ProgramId};

/// The program and its kprobe or uprobe, if `fd` of `process` is a perf event that has both.
pub fn probe_behind(process: Process, fd: RawFd) -> Option<(ProgramId, LinkTarget)> {
    let (mut name, mut length) = ([0u8; PATH_MAX as usize], PATH_MAX.cast_unsigned());
    let (mut program, mut kind, mut offset, mut address) = (0, 0, 0, 0);
    // SAFETY: `name` has `length` bytes, and the other pointers are to writable numbers.
    let result = unsafe {
        libbpf_sys::bpf_task_fd_query(
            process.0.cast_signed(),
            fd,
            0,
            name.as_mut_ptr().cast(),
            &raw mut length,
            &raw mut program,
            &raw mut kind,
            &raw mut offset,
            &raw mut address,
        )
    };
    checked(result).ok()?;
    let name = OsStr::from_bytes(CStr::from_bytes_until_nul(&name).ok()?.to_bytes());
    let probe = match kind {
        BPF_FD_TYPE_KPROBE | BPF_FD_TYPE_KRETPROBE => {
            LinkTarget::Kprobes { addresses: vec![address], symbol: Some(name.into()) }
        }
        BPF_FD_TYPE_UPROBE | BPF_FD_TYPE_URETPROBE => LinkTarget::Uprobes {
            path: Some(process.file_at(name.as_ref())),
            offsets: vec![offset],
        },
        _ => return None,
    };
    Some((ProgramId(program), probe))
}
