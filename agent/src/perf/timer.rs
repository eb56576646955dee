//! A source of hard interrupts that do nothing.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;

use super::perf_event::{PerfEvent, attributes_of};
use crate::{base::Cpu, event::EventCode};

/// A CPU-wide `cpu-clock` event. A per-thread one would slow every context switch for a second.
pub struct Timer(PerfEvent);

impl Timer {
    pub fn open(cpu: Cpu, period: Duration) -> Result<Self> {
        let mut attr = attributes_of(EventCode::CPU_CLOCK);
        attr.__bindgen_anon_1.sample_period = period.as_nanos() as u64;
        attr.set_disabled(1);
        PerfEvent::open(attr, Some(cpu), None).map(Self).context("cannot open a timer")
    }

    /// Runs `work` with the timer enabled.
    pub fn during(&self, work: impl FnOnce() -> Result<(), Errno>) -> Result<()> {
        self.0
            .enable()
            .and_then(|()| work())
            .and_then(|()| self.0.disable())
            .context("cannot run a timer")
    }
}
