//! Finds SPE, and keeps it running on each CPU.

use std::{mem, ops::RangeInclusive};

use anyhow::{Context, Result, bail, ensure};
use perf_event_open_sys::bindings::perf_event_attr;

use super::{
    cpu_spe::CpuSpe,
    limits::LiveRingLimits,
    missing_spe::MissingSpe,
    pair_clocks,
    perf_event::{PerfEvent, attributes, explain},
    ring::{Drained, Ring},
};
use crate::{
    base::{Cpu, CpuSet, Ticks},
    event::midr,
    event::{Config, Pmu, Pmus},
    model::Sampling,
    profile::POLL_EVERY,
    spe::{Decoder, Midr, Record, SourceTable},
    sys::cpu_file,
    sys::page_size,
};

/// The hardware drops a period's low eight bits.
const PERIOD_STEP: u64 = 256;
pub const MAX_PERIOD: u64 = 0xffff_ff00;
/// The shortest period that is chosen by default. At shorter ones, slow loads make samples collide.
const SHORTEST_DEFAULT: u64 = 10_240;
/// The default budget, in records per second on all CPUs together.
pub const USUAL_BUDGET: u64 = 500_000;
const RECORD_BYTES: u64 = 64;
/// A default buffer holds this much of a busy CPU's records, within these sizes.
const BUFFER_SECONDS: f64 = 0.25;
const BUFFER_BYTES: (u64, u64) = (256 << 10, 4 << 20);
/// The clock rate assumed for a CPU that does not report one.
const USUAL_HERTZ: u64 = 3_000_000_000;

#[derive(Clone, Copy)]
pub struct SpeOptions {
    /// Operations between samples, or `None` to steer that by the budget.
    pub period: Option<u64>,
    /// Records a second, on all CPUs together.
    pub budget: u64,
    pub min_latency: u16,
    /// The size of each CPU's AUX ring, or `None` to derive it from the period.
    pub buffer_bytes: Option<u64>,
    /// Whether to sample user code too. Only a user function has any among its callees.
    pub user_code: bool,
}

/// The CPUs that have SPE, each with the PMU that serves it.
#[derive(Clone)]
pub struct SpeCpus(Vec<(Cpu, Pmu)>);

impl SpeCpus {
    /// The error is one line with the likely cause.
    pub fn find(pmus: &Pmus, cpus: &CpuSet) -> Result<Self> {
        pmus.require_readable(Pmu::SPE)?;
        let mut found = Vec::new();
        for pmu in pmus.iter().filter(|pmu| pmu.is_spe()) {
            found.extend(pmu.serves(cpus).iter().map(|cpu| (cpu, pmu.clone())));
        }
        if found.is_empty() {
            ensure!(!pmus.iter().any(Pmu::is_spe), "none of CPUs {cpus} has SPE; change -C");
            bail!(MissingSpe::of_host());
        }
        Ok(Self(found))
    }

    pub fn cpus(&self) -> CpuSet {
        self.0.iter().map(|(cpu, _)| *cpu).collect()
    }

    pub(super) fn pmu_of(&self, wanted: Cpu) -> Option<&Pmu> {
        self.0.iter().find(|(cpu, _)| *cpu == wanted).map(|(_, pmu)| pmu)
    }

    #[must_use]
    pub fn only(&self, wanted: Cpu) -> Self {
        Self(self.0.iter().filter(|(cpu, _)| *cpu == wanted).cloned().collect())
    }
}

/// SPE on one CPU, whose records are decoded as they come.
pub struct SpeRing {
    pub cpu: Cpu,
    pub model: Option<Midr>,
    period: u64,
    /// What jitter adds to the period, on average.
    jitter: f64,
    /// The shortest period at which the ring cannot overflow between two timely drains.
    shortest_period: u64,
    /// The hardware's collision bit stays set from one user of SPE to the next, until it is reported.
    has_reported_collision: bool,
    /// The losses that drains have found since this field was last taken.
    pub health: Sampling,
    spe: CpuSpe,
    decoder: Decoder,
}

pub struct SpeRings {
    pub list: Vec<SpeRing>,
    options: SpeOptions,
    /// Each CPU's share of the budget, in records per second.
    share: u64,
}

impl SpeRings {
    /// Opens the events disabled. The first [`Self::flush`] starts them.
    pub fn open(cpus: &SpeCpus, options: SpeOptions) -> Result<Self> {
        let share = (options.budget / cpus.0.len() as u64).max(1);
        let rings = cpus.0.iter().map(|(cpu, pmu)| SpeRing::open(*cpu, pmu, options, share));
        Ok(Self { list: rings.collect::<Result<_>>()?, options, share })
    }

    /// The periods that steering may choose from, while the rings have their first.
    pub fn periods(&self) -> RangeInclusive<u64> {
        let longest = self.list.iter().map(|ring| ring.period).max().unwrap_or(MAX_PERIOD);
        let shortest = self.list.iter().map(|ring| ring.shortest_period).max();
        shortest.filter(|_| self.options.period.is_none()).map_or(longest, |it| it.min(longest))
            ..=longest
    }

    /// Starts SPE anew on a CPU, and returns its ring if it has any. What the old one holds is dropped.
    pub fn reopen(&mut self, cpu: Cpu, pmus: &Pmus) -> Result<Option<&mut SpeRing>> {
        let old = self.list.extract_if(.., |ring| ring.cpu == cpu).next();
        let health = old.map(|ring| ring.health).unwrap_or_default();
        let Ok(SpeCpus(found)) = SpeCpus::find(pmus, &CpuSet::from_iter([cpu])) else {
            return Ok(None);
        };
        let ring = SpeRing { health, ..SpeRing::open(cpu, &found[0].1, self.options, self.share)? };
        ring.spe.restart()?;
        self.list.push(ring);
        Ok(self.list.last_mut())
    }

    /// Makes all records so far visible. Hardware otherwise holds them until the watermark.
    pub fn flush(&self) -> Result<()> {
        self.list.iter().try_for_each(|ring| ring.spe.restart())
    }
}

impl SpeRing {
    fn open(cpu: Cpu, pmu: &Pmu, options: SpeOptions, records_a_second: u64) -> Result<Self> {
        let wanted = options.period.unwrap_or_else(|| hertz(cpu) / records_a_second);
        let period = usable_period(wanted, pmu);

        let mut attr = usual_attributes(pmu, period, options.min_latency)?;
        attr.set_exclude_user((!options.user_code).into());
        let event =
            PerfEvent::open(attr, Some(cpu), None).map_err(|errno| explain(errno, "SPE", cpu))?;

        let bytes = options.buffer_bytes.unwrap_or_else(|| {
            let held = ((hertz(cpu) / period * RECORD_BYTES) as f64 * BUFFER_SECONDS) as u64;
            held.clamp(BUFFER_BYTES.0, BUFFER_BYTES.1).min(LiveRingLimits::of_process().aux as u64)
        });
        let bytes = (bytes as usize).next_power_of_two().max(2 * page_size());
        let ring = Ring::map(&event, bytes).with_context(|| {
            format!(
                "cannot map {} KiB for SPE; lower --spe-buffer, or raise ulimit -l",
                bytes >> 10
            )
        })?;
        let mut spe = CpuSpe::new(cpu, event, ring);
        spe.allow_sampling();
        // Half of the ring shows nothing until it is full, and the other half must last for two polls.
        let operations = hertz(cpu) as f64 * 2.0 * POLL_EVERY.as_secs_f64();
        let safe = operations as u64 / (bytes as u64 / 2 / RECORD_BYTES);
        Ok(Self {
            cpu,
            model: midr(cpu),
            period,
            jitter: mean_jitter(pmu),
            shortest_period: usable_period(safe.max(SHORTEST_DEFAULT), pmu),
            has_reported_collision: false,
            health: Sampling::default(),
            spe,
            decoder: Decoder::default(),
        })
    }

    pub fn table(&self) -> Option<SourceTable> {
        self.model.and_then(SourceTable::of)
    }

    /// How many operations one record now stands for.
    pub fn mean_interval(&self) -> f64 {
        self.period as f64 + self.jitter
    }

    /// Returns a time that lies after all records of the old period, and before all of the new.
    pub fn set_period(&mut self, period: u64) -> Result<Ticks> {
        self.period = rounded_period(period, PERIOD_STEP);
        self.spe.pause()?;
        let now = pair_clocks()?.ticks;
        self.spe.set_period(self.period)?;
        self.spe.restart().map(|()| now)
    }

    /// Decodes what is visible. If the kernel has stopped SPE, restarts it and returns true.
    pub fn drain(&mut self, mut take: impl FnMut(&Record)) -> Result<bool> {
        let trouble = self.spe.drain(|drained| {
            let Drained::Aux { bytes, .. } = drained else { return };
            let damage = self.decoder.decode(
                bytes,
                #[inline(always)]
                |record| take(record),
            );
            self.health.damaged_records += damage.records;
        })?;
        if trouble.collisions > 0 {
            let may_be_stale = !mem::replace(&mut self.has_reported_collision, true);
            self.health.collisions += trouble.collisions - u64::from(may_be_stale);
        }
        self.health.truncations += u64::from(trouble.truncated);
        Ok(trouble.truncated)
    }
}

/// A disabled event for loads, stores and branches.
pub(super) fn usual_attributes(
    pmu: &Pmu,
    period: u64,
    min_latency: u16,
) -> Result<perf_event_attr> {
    let mut config = Config::default();
    // Without jitter, sampling can lock on to a loop.
    for name in ["ts_enable", "jitter", "load_filter", "store_filter", "branch_filter"] {
        pmu.set_field(&mut config, name, 1)?;
    }
    pmu.set_field(&mut config, "min_latency", min_latency.into())?;
    let mut attr = attributes(pmu.kind, config);
    attr.__bindgen_anon_1.sample_period = period;
    attr.set_disabled(1);
    Ok(attr)
}

/// Plain jitter adds 0 to 255 operations to a period. The enhanced kind keeps the mean.
pub(super) fn mean_jitter(pmu: &Pmu) -> f64 {
    if pmu.capability("ernd") == Some(1) { 0.0 } else { 127.5 }
}

/// The driver adjusts a period without saying so, so ask for one that it will keep.
pub fn usable_period(wanted: u64, pmu: &Pmu) -> u64 {
    rounded_period(wanted, pmu.capability("min_interval").unwrap_or(PERIOD_STEP))
}

fn rounded_period(wanted: u64, min_interval: u64) -> u64 {
    wanted.min(MAX_PERIOD).max(min_interval).next_multiple_of(PERIOD_STEP)
}

pub(super) fn hertz(cpu: Cpu) -> u64 {
    let kilohertz =
        cpu_file(cpu, "cpufreq/cpuinfo_max_freq").and_then(|text| text.trim().parse::<u64>().ok());
    kilohertz.map_or(USUAL_HERTZ, |kilohertz| kilohertz * 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_those_that_the_hardware_keeps() {
        let periods = [1, 1025, 10_000, u64::MAX].map(|wanted| rounded_period(wanted, 1024));
        assert_eq!(periods, [1024, 1280, 10_240, 0xffff_ff00]);
    }
}
