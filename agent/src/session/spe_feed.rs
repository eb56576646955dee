//! SPE as a live run's source of samples, with its period steered by the budget.

use std::{mem, time::Duration};

use anyhow::Result;
use hashbrown::HashMap;

use super::{
    attached::AttachedTarget,
    backend::Backend,
    feed::{FeedSink, SampleFeed, SampledCpu},
    hook::{HookCode, KnownHook},
};
use crate::{
    base::{Cpu, CpuSet, Ticks},
    event::Pmus,
    model::{SampleSource, Sampling, Status},
    output::Notes,
    perf::{self, SpeCpus, SpeOptions, SpeRings},
    profile::{ClockPair, Drain, PackedSample, PeriodPace, Sample},
    spe::Kinds,
    symbol::Kallsyms,
};

pub struct SpeFeed {
    rings: SpeRings,
    hook: HookCode,
    pace: PeriodPace,
    /// Each CPU's longest mean sampling interval in this interval.
    grains: HashMap<Cpu, f64>,
    is_filtered: bool,
}

impl SpeFeed {
    pub fn open(cpus: &SpeCpus, options: SpeOptions, hook: HookCode) -> Result<Self> {
        let rings = SpeRings::open(cpus, options)?;
        let pace = PeriodPace::new(options.budget, rings.periods());
        Ok(Self { rings, hook, pace, grains: HashMap::new(), is_filtered: options.min_latency > 0 })
    }
}

impl SampleFeed for SpeFeed {
    fn source(&self) -> SampleSource {
        SampleSource::Spe
    }

    fn pair_clocks(&self) -> Result<ClockPair> {
        perf::pair_clocks()
    }

    fn hook(
        &mut self,
        symbols: &Kallsyms,
        attached_targets: &[AttachedTarget],
        backend: &dyn Backend,
    ) -> Result<KnownHook> {
        self.hook.known(symbols, attached_targets, backend)
    }

    fn describe(&self, symbols: &Kallsyms, attached_targets: &[AttachedTarget], notes: &mut Notes) {
        let has_windows = attached_targets.iter().any(AttachedTarget::logs_windows);
        if let Some(gap) = self.hook.gap(symbols, attached_targets).filter(|_| has_windows) {
            notes.note(format_args!("some of the probes' own code cannot be told from callees, so short calls may have no total: {gap}"));
        }
        let rings = &self.rings.list;
        let without_table: CpuSet =
            rings.iter().filter(|ring| ring.table().is_none()).map(|ring| ring.cpu).collect();
        if !without_table.is_empty() {
            notes.note(format_args!(
                "the data sources of CPUs {without_table} are not published, so their levels come from event bits alone"
            ));
        }
        notes.detail(format_args!("the hook was learnt from {} records", self.hook.records()));
        notes.detail(format_args!(
            "SPE samples one in {:.0} operations on CPUs {}",
            rings[0].mean_interval(),
            rings.iter().map(|ring| ring.cpu).collect::<CpuSet>()
        ));
    }

    fn periods(&self) -> Vec<(Cpu, f64)> {
        self.rings.list.iter().map(|ring| (ring.cpu, ring.mean_interval())).collect()
    }

    fn flush(&mut self) -> Result<()> {
        self.rings.flush()
    }

    fn drain(
        &mut self,
        FeedSink { joiner, mut drill, .. }: FeedSink<'_>,
        elapsed: Duration,
        is_flushed: bool,
    ) -> Result<u64> {
        let (mut records, mut has_overflowed) = (0, false);
        for ring in &mut self.rings.list {
            let (samples, kinds) = (joiner.samples(ring.cpu), Kinds::new(ring.table()));
            let cpu = ring.cpu;
            // Two closures, so that the decoder can skip the data address where none is wanted.
            has_overflowed |= match drill.as_mut().filter(|drill| drill.wants_data()) {
                Some(drill) => ring.drain(|record| {
                    records += 1;
                    let sample = Sample::of_spe(record, &kinds, record.time);
                    let packed = PackedSample::of(&sample);
                    samples.extend(packed.inspect(|&packed| drill.note(cpu, packed, &sample)));
                }),
                None => ring.drain(
                    #[inline(always)]
                    |record| {
                        records += 1;
                        samples.extend(PackedSample::of_spe(record, &kinds));
                    },
                ),
            }?;
        }
        if let Some(period) =
            self.pace.steer(Drain { records, elapsed, is_flushed, has_overflowed })
        {
            for ring in &mut self.rings.list {
                let grain = self.grains.entry(ring.cpu).or_default();
                *grain = grain.max(ring.mean_interval());
                let start = ring.set_period(period)?;
                joiner.set_period(ring.cpu, start, ring.mean_interval());
            }
        }
        Ok(records)
    }

    fn reopen(&mut self, cpu: Cpu, pmus: &Pmus) -> Result<Option<(Ticks, f64)>> {
        let Some(ring) = self.rings.reopen(cpu, pmus)? else { return Ok(None) };
        Ok(Some((ring.set_period(self.pace.period())?, ring.mean_interval())))
    }

    fn end_interval(&mut self, sampling: &mut Sampling) -> Result<HashMap<Cpu, SampledCpu>> {
        let cpus = self.rings.list.iter_mut().map(|ring| {
            let health = mem::take(&mut ring.health);
            *sampling += health;
            let status = Status::TRUNCATED.when(health.truncations > 0)
                | Status::COLLISIONS.when(health.collisions > 0)
                | Status::FILTERED.when(self.is_filtered);
            let grain = self.grains.remove(&ring.cpu).unwrap_or(0.0).max(ring.mean_interval());
            (ring.cpu, SampledCpu { grain, model: ring.model, status })
        });
        Ok(cpus.collect())
    }
}
