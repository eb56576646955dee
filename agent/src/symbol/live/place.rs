//! Where a live sample fell, in terms that outlive its process. Pure.

use super::Inode;
use crate::base::{Address, Process};

/// A place in this host's code. One in a file is the same for all processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LivePlace {
    Kernel(Address),
    File {
        inode: Inode,
        offset: u64,
    },
    /// The offset is `None` in a 32-bit process, whose vDSO the agent cannot read.
    Vdso(Option<u64>),
    Uprobes,
    Anonymous(Process, Address),
    Unknown,
}

impl LivePlace {
    /// The place one byte earlier. A call can be the last instruction of its function, and then
    /// returns to the next.
    #[must_use]
    pub fn before(self) -> Self {
        self.moved(|at| at.saturating_sub(1))
    }

    /// The place in the same DSO whose offset or address `to` gives for this one's.
    pub(super) fn moved(self, to: impl Fn(u64) -> u64) -> Self {
        match self {
            Self::Kernel(address) => Self::Kernel(Address(to(address.0))),
            Self::File { inode, offset } => Self::File { inode, offset: to(offset) },
            Self::Vdso(offset) => Self::Vdso(offset.map(to)),
            Self::Anonymous(process, address) => Self::Anonymous(process, Address(to(address.0))),
            Self::Uprobes | Self::Unknown => self,
        }
    }
}
