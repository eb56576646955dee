//! A program on a kprobe, which can tell how many hits never reached it.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;

use crate::{
    perf::ProbeEvent,
    sys::bpf::{self, explained},
};

pub struct KprobeLink {
    /// Declared before `event`, which it holds open.
    link: OwnedFd,
    event: ProbeEvent,
}

impl KprobeLink {
    pub fn new(program: &OwnedFd, event: ProbeEvent, cookie: u64) -> Result<Self> {
        let link = bpf::link_breakpoint(program.as_fd(), event.as_fd(), cookie);
        Ok(Self { link: explained("attach", link, None)?, event })
    }

    /// See [`ProbeEvent::is_limited`].
    pub fn is_limited(&self) -> bool {
        self.event.is_limited()
    }

    pub fn missed_hits(&self) -> u64 {
        self.event.missed_hits().unwrap_or_else(|| bpf::missed_hits(self.link.as_fd()))
    }
}
