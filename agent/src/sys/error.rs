//! Typed kernel errors, so that `doctor` can find a failure's cause without parsing its message.

use std::{fmt, io};

use nix::errno::Errno;

/// The part of the kernel that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facility {
    Bpf,
    PerfEvents,
    Kprobes,
    Uprobes,
}

#[derive(Debug, thiserror::Error)]
pub struct KernelError {
    pub facility: Facility,
    /// What could not be done.
    pub what: String,
    /// `None` if no system call has failed, because the kernel was built without the facility.
    pub errno: Option<Errno>,
    pub remedy: &'static str,
}

impl KernelError {
    pub fn new(facility: Facility, what: String, errno: Errno, remedy: &'static str) -> Self {
        Self { facility, what, errno: Some(errno), remedy }
    }

    pub fn not_built_in(facility: Facility, what: String, remedy: &'static str) -> Self {
        Self { facility, what, errno: None, remedy }
    }

    /// The message without its remedy.
    pub fn finding(&self) -> String {
        match self.errno {
            // The kernel's own `ENOTSUPP` has no name in user space.
            Some(Errno::UnknownErrno) => format!("{} (Not supported)", self.what),
            Some(errno) => format!("{} ({})", self.what, errno.desc()),
            None => self.what.clone(),
        }
    }
}

impl fmt::Display for KernelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joint = if self.errno.is_some() { ':' } else { ';' };
        write!(f, "{}{joint} {}", self.finding(), self.remedy)
    }
}

/// The error number behind `error`, whichever library has made the system call.
pub fn errno_of(error: &anyhow::Error) -> Option<Errno> {
    error.chain().find_map(|cause| {
        let of_io = || cause.downcast_ref::<io::Error>()?.raw_os_error().map(Errno::from_raw);
        (cause.downcast_ref::<KernelError>().and_then(|error| error.errno))
            .or_else(|| cause.downcast_ref().copied())
            .or_else(of_io)
    })
}
