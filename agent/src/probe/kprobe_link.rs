//! A program on a kprobe, which can tell how many hits never reached it.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;

use crate::{
    perf::ProbeEvent,
    sys::{
        bpf::{self, RunCounter, explained},
        tracefs::SKIPS_FRESH_FOR,
    },
};

/// Each link is declared before its event, which it holds open.
pub struct KprobeLink {
    skips: Option<KprobeSkips>,
    link: OwnedFd,
    event: ProbeEvent,
}

/// The kernel runs no kprobe's programs on a CPU where a task is reading or writing a BPF map, even
/// if that task has been preempted. Linux counts those skips only from 6.7 on. Before that, they are
/// the kprobe's hits less the runs of a second program on it.
struct KprobeSkips {
    _link: OwnedFd,
    event: ProbeEvent,
    counter: RunCounter,
    /// The hits from before the counter was attached.
    before: u64,
    skipped: AtomicU64,
}

impl KprobeLink {
    pub fn new(program: &OwnedFd, event: ProbeEvent, cookie: u64) -> Result<Self> {
        let link = link(program, &event, cookie)?;
        Ok(Self { skips: event.twin_for_skips()?.map(KprobeSkips::new).transpose()?, link, event })
    }

    /// See [`ProbeEvent::is_limited`].
    pub fn is_limited(&self) -> bool {
        self.event.is_limited()
    }

    /// See [`ProbeEvent::hides_skips`].
    pub fn hides_skips(&self) -> bool {
        self.event.hides_skips()
    }

    /// The program that counts skips, where there is one.
    pub fn counter(&self) -> Option<&OwnedFd> {
        self.skips.as_ref().map(|skips| &skips.counter.program)
    }

    pub fn missed_hits(&self) -> Result<u64> {
        self.skips
            .as_ref()
            .map_or_else(|| Ok(bpf::missed_hits(self.link.as_fd())), KprobeSkips::count)
    }
}

/// Hits go on between two reads. They are ordered so that no run can pass for a skip.
impl KprobeSkips {
    fn new(event: ProbeEvent) -> Result<Self> {
        let counter = RunCounter::load()?;
        let link = link(&counter.program, &event, 0)?;
        let runs = counter.runs()?;
        let before = event.profile(Duration::ZERO).hits.saturating_sub(runs);
        Ok(Self { _link: link, event, counter, before, skipped: 0.into() })
    }

    fn count(&self) -> Result<u64> {
        let profile = self.event.profile(SKIPS_FRESH_FOR);
        let skipped = profile.hits.saturating_sub(self.before + self.counter.runs()?);
        Ok(profile.missed + self.skipped.fetch_max(skipped, Relaxed).max(skipped))
    }
}

fn link(program: &OwnedFd, event: &ProbeEvent, cookie: u64) -> Result<OwnedFd> {
    Ok(explained("attach", bpf::link_breakpoint(program.as_fd(), event.as_fd(), cookie), None)?)
}
