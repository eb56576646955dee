//! One CPU's samples of PEBS, IBS, cycles or the timer, in a live run.

use std::mem;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{
    PERF_RECORD_LOST, PERF_RECORD_LOST_SAMPLES, PERF_RECORD_THROTTLE,
};

use super::{
    OverflowSource,
    data_ring::DataRing,
    limits::LiveRingLimits,
    overflow::OverflowEvent,
    perf_event::{PerfEvent, bytes_of, explain},
    sample_in,
};
use crate::{
    base::Cpu,
    perfdata::{Attr, SampleRecord, Sideband},
    sys::page_size,
};

/// These hold at least a tenth of a second at the highest rate, without copies of stacks and with them.
const RING_BYTES: [usize; 2] = [128 << 10, 1 << 20];

pub struct OverflowRing {
    pub cpu: Cpu,
    /// How many operations, cycles or nanoseconds a sample stands for.
    pub period: u64,
    event: PerfEvent,
    _leader: Option<PerfEvent>,
    ring: DataRing,
    layout: Attr,
    has_lost: bool,
    /// The time for which the event has had no counter, as of the last look.
    time_off: u64,
}

impl OverflowRing {
    /// Opens the event disabled.
    pub fn open(source: &OverflowSource, wanted: &OverflowEvent, cpu: Cpu) -> Result<Self> {
        let (event, leader) =
            wanted.open(cpu).map_err(|errno| explain(errno, &source.source.to_string(), cpu))?;
        let bytes = RING_BYTES[usize::from(source.options.copies_stacks)];
        // This ring takes the place of SPE's.
        let bytes = bytes.min(LiveRingLimits::of_process().aux);
        let ring = DataRing::map(&event, bytes.div_ceil(page_size()))
            .context("cannot map the ring of the samples; raise ulimit -l")?;
        let (period, layout) = (wanted.period, Attr::of_own(bytes_of(&wanted.attr)));
        Ok(Self { cpu, period, event, _leader: leader, ring, layout, has_lost: false, time_off: 0 })
    }

    pub fn start(&self) -> Result<()> {
        self.event.enable().context("cannot start sampling")
    }

    /// `take` gets each sample, and as an error each change of a task or of its mappings.
    pub fn drain(&mut self, mut take: impl FnMut(Result<&SampleRecord<'_>, Sideband>)) {
        self.ring.drain(|words| {
            let losses = [PERF_RECORD_LOST, PERF_RECORD_LOST_SAMPLES, PERF_RECORD_THROTTLE];
            self.has_lost |= losses.contains(&(words[0] as u32));
            if let Some(sample) = sample_in(&self.layout, words) {
                take(Ok(&sample));
            } else if let Some(change) = Sideband::of_record(bytemuck::cast_slice(words)) {
                take(Err(change));
            }
        });
    }

    /// Whether samples were dropped since the last call, or not taken for want of a counter.
    pub fn take_loss(&mut self) -> Result<bool> {
        let time_off =
            self.event.read()?.map_or(u64::MAX, |it| it.enabled.saturating_sub(it.running));
        Ok(mem::take(&mut self.has_lost) | (mem::replace(&mut self.time_off, time_off) != time_off))
    }
}
