//! What the sampler needs of a source of samples.

use std::time::Duration;

use anyhow::Result;
use hashbrown::HashMap;

use super::{attached::AttachedTarget, backend::Backend, drill::Drill, hook::KnownHook};
use crate::{
    base::{Cpu, Ticks},
    event::Pmus,
    model::{SampleSource, Sampling, Status},
    output::Notes,
    profile::{ClockPair, Joiner},
    spe::Midr,
    symbol::Kallsyms,
};

pub trait SampleFeed {
    fn source(&self) -> SampleSource;

    /// The probes' clock and the samples' at one instant.
    fn pair_clocks(&self) -> Result<ClockPair>;

    /// The code whose samples are the probes'. `symbols` must date from after they were attached.
    fn hook(
        &mut self,
        symbols: &Kallsyms,
        attached_targets: &[AttachedTarget],
        backend: &dyn Backend,
    ) -> Result<KnownHook>;

    /// Tells the user how it samples, and what will be in doubt.
    fn describe(&self, symbols: &Kallsyms, attached_targets: &[AttachedTarget], notes: &mut Notes);

    /// Each CPU that is sampled, and how many operations one of its samples stands for now.
    fn periods(&self) -> Vec<(Cpu, f64)>;

    /// Makes all samples so far visible. The first call starts the sampling.
    fn flush(&mut self) -> Result<()>;

    /// Moves the visible samples to `sink`, and returns their number. `elapsed` is since the last call.
    fn drain(&mut self, sink: FeedSink<'_>, elapsed: Duration, is_flushed: bool) -> Result<u64>;

    /// Starts anew on a CPU that has come online. Returns since when, and at which period.
    fn reopen(&mut self, cpu: Cpu, pmus: &Pmus) -> Result<Option<(Ticks, f64)>>;

    /// Adds the interval's losses to `sampling`.
    fn end_interval(&mut self, sampling: &mut Sampling) -> Result<HashMap<Cpu, SampledCpu>>;

    /// The nanoseconds that taking samples has cost each CPU since the last call.
    fn take_cost(&mut self) -> Vec<(Cpu, f64)> {
        Vec::new()
    }
}

pub struct FeedSink<'a> {
    pub joiner: &'a mut Joiner,
    pub drill: Option<&'a mut Drill>,
    pub symbols: &'a Kallsyms,
}

#[derive(Clone, Copy)]
pub struct SampledCpu {
    /// The longest mean sampling interval that it had.
    pub grain: f64,
    pub model: Option<Midr>,
    pub status: Status,
}
