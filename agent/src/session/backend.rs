//! The interface through which a running session uses the probes, so that tests can replace them.

use agent_common::Tuning;
use anyhow::Result;

use super::interrupts::InterruptAccounting;
use crate::{
    base::{Cpu, Slot},
    event::Event,
    perf::CpuCounters,
    probe::{Hook, ProbeSet, Probes, ThreadBackend},
    profile::{BpfStats, Calibration, CoreClass, MapLayout, MuxGroup},
    targets::TargetKind,
};

/// The loaded probes, with their maps and counters. Most methods are those of [`ProbeSet`].
pub trait Backend {
    fn layout(&self) -> MapLayout;

    fn counters(&self) -> &CpuCounters;

    /// The kinds of hook, in the order in which the probes count them.
    fn hooks(&self) -> &[Hook];

    /// `None` if calls are accounted by CPU.
    fn threads(&self) -> Option<&ThreadBackend>;

    fn threads_mut(&mut self) -> Option<&mut ThreadBackend>;

    /// The probes on interrupts. `None` if no event can count interrupts, or under `--raw`.
    fn interrupts(&mut self) -> Option<(&mut InterruptAccounting, &ProbeSet)>;

    fn attach(&self, code: &TargetKind, slot: Slot) -> Result<Probes>;

    /// Has the probes measure one call in `every`.
    fn set_every(&self, slot: Slot, every: u32) -> Result<()>;

    fn read_totals(&self, slot: Slot, into: &mut Vec<u64>) -> Result<()>;

    fn clear_totals(&self, slot: Slot) -> Result<()>;

    fn read_histogram(&self, slot: Slot, into: &mut Vec<u64>) -> Result<()>;

    /// Starts a turn's counters, and then tells the probes of them.
    fn take_turn(&self, turn: MuxGroup, tuning: &dyn Fn(Cpu) -> Tuning) -> Result<()>;

    /// Gives a CPU new counters, like those of `twin`.
    fn reopen(&mut self, cpu: Cpu, twin: Cpu, events: &[Event]) -> Result<()>;

    /// Whether BPF run-time statistics are on.
    fn statistics(&self) -> Result<BpfStats>;

    /// Measures what the probes add on a class of CPUs, whose counters must be those of `turn`.
    /// `None` if the agent may run on none of those CPUs.
    fn calibrate(&self, class: &CoreClass, turn: MuxGroup) -> Result<Option<Calibration>>;

    fn index_of(&self, hook: Hook) -> usize {
        hook.index_in(self.hooks())
    }

    /// See [`ThreadBackend::spoil_calls`]. By CPU, no call outlasts its probes.
    fn spoil_calls(&self, slot: Slot) -> Result<()> {
        self.threads().map_or(Ok(()), |threads| threads.spoil_calls(slot))
    }
}
