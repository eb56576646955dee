//! Read leases, which hold off the writers of a file.

#![expect(unsafe_code, reason = "nix has no leases")]

use std::{
    ffi::c_int,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::{errno::Errno, libc, sys::signal::Signal};

/// The signal for a lease break. Unlike the usual `SIGIO`, it ends no process.
pub const SIGNAL: Signal = Signal::SIGURG;

/// Takes or renews a read lease, and has [`SIGNAL`] sent when a writer breaks it.
pub fn take_lease(file: BorrowedFd<'_>) -> Result<(), Errno> {
    const F_SETSIG: c_int = 10;
    control(file, F_SETSIG, SIGNAL as c_int)?;
    control(file, libc::F_SETLEASE, libc::F_RDLCK).map(drop)
}

pub fn release_lease(file: BorrowedFd<'_>) {
    // This fails only if there is no lease.
    _ = control(file, libc::F_SETLEASE, libc::F_UNLCK);
}

/// Whether the read lease is still held, and no writer has begun to break it.
pub fn has_intact_lease(file: BorrowedFd<'_>) -> bool {
    control(file, libc::F_GETLEASE, 0) == Ok(libc::F_RDLCK)
}

fn control(file: BorrowedFd<'_>, command: c_int, argument: c_int) -> Result<c_int, Errno> {
    // SAFETY: no command that is used here takes a pointer.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
}

/// A private mapping of a file's first byte.
pub fn map_privately(file: &std::fs::File) -> std::io::Result<memmap2::MmapMut> {
    // SAFETY: the byte is only written to, at once, and the file has a lease where it takes one.
    unsafe { memmap2::MmapOptions::new().len(1).map_copy(file) }
}
