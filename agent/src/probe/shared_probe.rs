//! One probe in the kernel, which serves all the spans that begin or end at its point.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::Result;

use super::kprobe_link::KprobeLink;
use crate::sys::{bpf::Runs, tracefs::SKIPS_FRESH_FOR};

pub struct SharedProbe {
    link: SharedLink,
    program: Arc<OwnedFd>,
    last: Mutex<Option<(Instant, u64)>>,
}

enum SharedLink {
    Kprobe(KprobeLink),
    Other { _link: OwnedFd },
}

impl SharedProbe {
    pub fn new(program: Arc<OwnedFd>, link: OwnedFd) -> Self {
        Self { link: SharedLink::Other { _link: link }, program, last: Mutex::default() }
    }

    pub fn on_kprobe(program: Arc<OwnedFd>, link: KprobeLink) -> Self {
        Self { link: SharedLink::Kprobe(link), program, last: Mutex::default() }
    }

    pub fn kprobe(&self) -> Option<&KprobeLink> {
        if let SharedLink::Kprobe(link) = &self.link { Some(link) } else { None }
    }

    pub fn is_limited(&self) -> bool {
        self.kprobe().is_some_and(KprobeLink::is_limited)
    }

    /// How often the kernel has skipped the probe so far.
    pub fn skipped(&self) -> Result<u64> {
        let mut last = self.last.lock().expect("nothing panics under this lock");
        if let Some((_, skipped)) = last.filter(|(time, _)| time.elapsed() < SKIPS_FRESH_FOR) {
            return Ok(skipped);
        }
        let missed = self.kprobe().map_or(Ok(0), KprobeLink::missed_hits)?;
        Ok(last.insert((Instant::now(), Runs::of(self.program.as_fd())?.skipped + missed)).1)
    }
}
