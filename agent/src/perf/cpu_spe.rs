//! SPE on one CPU, for live runs and for recordings: its events, and the AUX ring that they share.

use anyhow::{Context, Result};

use super::{
    data_ring::TimeConversion,
    perf_event::PerfEvent,
    ring::{Drained, Ring, RingTrouble},
};
use crate::base::Cpu;

pub struct CpuSpe {
    pub cpu: Cpu,
    /// One event for the whole CPU, or one for each thread. The first owns the ring.
    events: Vec<PerfEvent>,
    ring: Ring,
    /// Whether the events are meant to run. Only then are they restarted.
    is_sampling: bool,
}

impl CpuSpe {
    /// `owner` is disabled, and `ring` is mapped from it.
    pub fn new(cpu: Cpu, owner: PerfEvent, ring: Ring) -> Self {
        Self { cpu, events: vec![owner], ring, is_sampling: false }
    }

    /// Adds an event whose output has been redirected to the first.
    pub fn add(&mut self, event: PerfEvent) {
        self.events.push(event);
    }

    pub fn events(&self) -> &[PerfEvent] {
        &self.events
    }

    pub fn time_conversion(&self) -> Option<TimeConversion> {
        self.ring.data.time_conversion()
    }

    /// Lets [`Self::restart`] start the events. `enable_on_exec` may start them before that.
    pub fn allow_sampling(&mut self) {
        self.is_sampling = true;
    }

    /// Makes all records so far visible. Hardware otherwise holds them until the watermark.
    pub fn restart(&self) -> Result<()> {
        let mut events = self.events.iter().filter(|_| self.is_sampling);
        events
            .try_for_each(PerfEvent::restart)
            .with_context(|| format!("cannot restart SPE on CPU {}", self.cpu))
    }

    /// Stops the events until the next restart.
    pub fn pause(&self) -> Result<()> {
        self.events.iter().try_for_each(PerfEvent::disable).context("cannot stop SPE")
    }

    /// The hardware then counts a whole new period to the next sample.
    pub fn set_period(&self, period: u64) -> Result<()> {
        let mut events = self.events.iter();
        events.try_for_each(|event| event.set_period(period)).context("cannot set SPE's period")
    }

    /// Stops the events for good.
    pub fn stop(&mut self) -> Result<()> {
        self.is_sampling = false;
        self.pause()
    }

    /// Empties the rings, and restarts SPE if the kernel has stopped it for lack of room.
    pub fn drain(&mut self, take: impl FnMut(Drained<'_>)) -> Result<RingTrouble> {
        let trouble = self.ring.drain(take);
        if trouble.truncated {
            self.restart()?;
        }
        Ok(trouble)
    }

    /// Pauses the events, and copies the latest data of a ring that is overwritten.
    pub fn snapshot(&self) -> Result<Vec<u8>> {
        self.ring.stop_and_copy(&self.events).context("cannot stop SPE")
    }
}
