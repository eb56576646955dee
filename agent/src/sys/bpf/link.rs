//! The host's BPF links, by their ids.

#![expect(unsafe_code, reason = "libbpf-rs lists links only from the first, and stops at an error")]

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use libbpf_rs::{
    libbpf_sys,
    query::{LinkInfo, LinkTypeInfo, PerfEventLinkInfo, PerfEventType},
};
use nix::errno::Errno;

use super::calls::{ids_after, owned};
use crate::base::ProgramId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u32);

pub enum LinkLookup {
    Found {
        program: ProgramId,
        target: LinkTarget,
    },
    /// The link has its id, but is not attached yet.
    Unsettled,
    /// The link has gone, or the kernel cannot describe it.
    Unavailable,
}

/// What a link is attached to. Before Linux 6.6, only a trampoline's link says so.
pub enum LinkTarget {
    /// `object` is the id of a program, or of the kernel's or a module's BTF.
    Trampoline {
        object: u32,
        type_id: u32,
    },
    /// `symbol` is `NAME` or `MODULE:NAME`. A set of kprobes has none.
    Kprobes {
        addresses: Vec<u64>,
        symbol: Option<OsString>,
    },
    Uprobes {
        path: Option<PathBuf>,
        offsets: Vec<u64>,
    },
    Other,
}

impl From<LinkTypeInfo> for LinkTarget {
    fn from(link: LinkTypeInfo) -> Self {
        match link {
            LinkTypeInfo::Tracing(link) => {
                Self::Trampoline { object: link.target_obj_id, type_id: link.target_btf_id }
            }
            LinkTypeInfo::KprobeMulti(set) => Self::Kprobes { addresses: set.addrs, symbol: None },
            LinkTypeInfo::UprobeMulti(set) => {
                Self::Uprobes { path: set.path, offsets: set.offsets }
            }
            LinkTypeInfo::PerfEvent(PerfEventLinkInfo { event_type, .. }) => match event_type {
                PerfEventType::Kprobe { addr, func_name, .. } => {
                    Self::Kprobes { addresses: vec![addr], symbol: func_name }
                }
                PerfEventType::Uprobe { file_name, offset, .. } => Self::Uprobes {
                    path: file_name.map(PathBuf::from),
                    offsets: vec![offset.into()],
                },
                _ => Self::Other,
            },
            _ => Self::Other,
        }
    }
}

impl LinkId {
    /// The ids of all links after this one, in ascending order.
    pub fn later_ones(self) -> Result<Vec<Self>, Errno> {
        Ok(ids_after(self.0, libbpf_sys::bpf_link_get_next_id)?.into_iter().map(Self).collect())
    }

    pub fn look_up(self) -> Result<LinkLookup, Errno> {
        match self.open() {
            Ok(link) => {
                Ok(LinkInfo::from_fd(link.as_fd()).map_or(LinkLookup::Unavailable, |link| {
                    LinkLookup::Found { program: ProgramId(link.prog_id), target: link.info.into() }
                }))
            }
            Err(Errno::EAGAIN) => Ok(LinkLookup::Unsettled),
            Err(Errno::ENOENT) => Ok(LinkLookup::Unavailable),
            Err(errno) => Err(errno),
        }
    }

    pub fn may_exist(self) -> bool {
        self.open().err() != Some(Errno::ENOENT)
    }

    pub fn held_by_this_process() -> io::Result<BTreeSet<Self>> {
        let mut held = BTreeSet::new();
        for descriptor in fs::read_dir("/proc/self/fdinfo")? {
            held.extend(Self::behind(&descriptor?.path()));
        }
        Ok(held)
    }

    fn behind(fdinfo: &Path) -> Option<Self> {
        let fields = fs::read(fdinfo).ok()?;
        let fields = String::from_utf8_lossy(&fields);
        let id = fields.lines().find_map(|line| line.strip_prefix("link_id:"))?;
        id.trim().parse().ok().map(Self)
    }

    /// The descriptor keeps the link attached and makes it look like ours, so close it soon.
    fn open(self) -> Result<OwnedFd, Errno> {
        // SAFETY: the argument is no pointer.
        owned(unsafe { libbpf_sys::bpf_link_get_fd_by_id(self.0) })
    }
}

/// A kprobe's missed hits: those while another kprobe was running on the CPU, as x86 allows, and
/// those for which a kretprobe had no free instance. Linux reports them from 6.7 on.
pub fn missed_hits(link: BorrowedFd<'_>) -> u64 {
    match LinkInfo::from_fd(link).map(|link| link.info) {
        Ok(LinkTypeInfo::PerfEvent(PerfEventLinkInfo {
            event_type: PerfEventType::Kprobe { missed, .. },
            ..
        })) => missed,
        _ => 0,
    }
}
