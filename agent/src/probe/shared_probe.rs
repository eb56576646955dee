//! One probe in the kernel, which serves all the spans that begin or end at its point.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::Result;

use crate::{
    perf::ProbeEvent,
    sys::{
        bpf::{Runs, missed_hits},
        tracefs::SKIPS_FRESH_FOR,
    },
};

pub struct SharedProbe {
    /// Declared before `event`, which it holds open.
    link: OwnedFd,
    event: Option<ProbeEvent>,
    program: Arc<OwnedFd>,
    last: Mutex<Option<(Instant, u64)>>,
}

impl SharedProbe {
    pub fn new(program: Arc<OwnedFd>, link: OwnedFd, event: Option<ProbeEvent>) -> Self {
        Self { link, event, program, last: Mutex::default() }
    }

    pub fn is_kprobe(&self) -> bool {
        self.event.is_some()
    }

    /// See [`ProbeEvent::is_limited`].
    pub fn is_limited(&self) -> bool {
        self.event.as_ref().is_some_and(ProbeEvent::is_limited)
    }

    /// How often the kernel has skipped the probe so far.
    pub fn skipped(&self) -> Result<u64> {
        let mut last = self.last.lock().expect("nothing panics under this lock");
        if let Some((_, skipped)) = last.filter(|(time, _)| time.elapsed() < SKIPS_FRESH_FOR) {
            return Ok(skipped);
        }
        let missed = if self.is_kprobe() { missed_hits(self.link.as_fd()) } else { 0 };
        Ok(last.insert((Instant::now(), Runs::of(self.program.as_fd())?.skipped + missed)).1)
    }
}
