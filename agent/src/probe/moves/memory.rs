//! Another process's memory, read and written as a debugger does.

use std::{
    fmt::Display,
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::FileExt,
    ptr, thread,
    time::{Duration, Instant},
};

use nix::{errno::Errno, sys::ptrace, unistd::Pid};

use super::STOPS_WITHIN;
use crate::spe::Thread;

pub fn open(thread: impl Display) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(format!("/proc/{thread}/mem"))
}

/// Writes within one word of a stopped thread, even if that is not writable. Some kernels allow
/// that only to its tracer.
pub fn write(memory: &File, thread: Thread, address: u64, bytes: &[u8]) -> io::Result<()> {
    if memory.write_all_at(bytes, address).is_ok() {
        return Ok(());
    }
    let (id, within) = (Pid::from_raw(thread.0.cast_signed()), address as usize % size_of::<i64>());
    let place = ptr::without_provenance_mut(address as usize - within);
    ptrace::seize(id, ptrace::Options::empty())?;
    // After the last write it may still be on its way back into its stop, and takes no request.
    let deadline = Instant::now() + STOPS_WITHIN;
    while ptrace::read(id, place) == Err(Errno::ESRCH) && Instant::now() < deadline {
        _ = ptrace::interrupt(id);
        thread::sleep(Duration::from_micros(200));
    }
    let written = ptrace::read(id, place).and_then(|word| {
        let mut word = word.to_ne_bytes();
        word[within..][..bytes.len()].copy_from_slice(bytes);
        ptrace::write(id, place, i64::from_ne_bytes(word))
    });
    ptrace::detach(id, None)?;
    Ok(written?)
}

/// Whether [`write`] can work. `address` is a read-only one of the agent's that nothing reads.
pub fn can_write_code(address: u64) -> bool {
    let scope = || fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    // A filter on system calls would give another error.
    let can_trace =
        || ptrace::detach(Pid::this(), None) == Err(Errno::ESRCH) && scope().trim() != "3";
    open("self").and_then(|memory| memory.write_all_at(&[0], address)).is_ok() || can_trace()
}
