//! The host's BPF links, by their ids.

#![expect(unsafe_code, reason = "libbpf-rs lists links only from the first, and stops at an error")]

use std::{
    collections::BTreeSet,
    fs, io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use libbpf_rs::{libbpf_sys, query::LinkInfo};
use nix::errno::Errno;

use crate::sys::bpf;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u32);

pub enum Lookup {
    Found(LinkInfo),
    /// The link has its id, but is not attached yet.
    Unsettled,
    /// The link has gone, or the kernel cannot describe it.
    Unavailable,
}

impl LinkId {
    /// The ids of all links after this one, in ascending order.
    pub fn later_ones(self) -> Result<Vec<Self>, Errno> {
        let (mut id, mut ids) = (self.0, Vec::new());
        loop {
            // SAFETY: `id` is writable.
            match unsafe { libbpf_sys::bpf_link_get_next_id(id, &raw mut id) } {
                0 => ids.push(Self(id)),
                error if Errno::from_raw(-error) == Errno::ENOENT => return Ok(ids),
                error => return Err(Errno::from_raw(-error)),
            }
        }
    }

    pub fn look_up(self) -> Result<Lookup, Errno> {
        match self.open() {
            Ok(link) => {
                Ok(LinkInfo::from_fd(link.as_fd()).map_or(Lookup::Unavailable, Lookup::Found))
            }
            Err(Errno::EAGAIN) => Ok(Lookup::Unsettled),
            Err(Errno::ENOENT) => Ok(Lookup::Unavailable),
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
        bpf::owned(unsafe { libbpf_sys::bpf_link_get_fd_by_id(self.0) })
    }
}
