//! The system call that no safe crate of the workspace wraps.

#![expect(unsafe_code, reason = "a system call")]

use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;
use perf_event_open_sys::{bindings::perf_event_attr, perf_event_open};

/// Counts an event for all that runs on `cpu`.
pub fn open_counter(mut attributes: perf_event_attr, cpu: i32) -> Result<OwnedFd, Errno> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: the attributes outlive the call, and give their own size.
    let fd = Errno::result(unsafe { perf_event_open(&raw mut attributes, -1, cpu, -1, 0) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
