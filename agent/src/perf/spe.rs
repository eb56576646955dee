//! Finds SPE, and keeps it running on each CPU.

use std::fs;

use anyhow::{Context, Result, bail, ensure};

use super::{
    cpu_spe::CpuSpe,
    missing_spe::MissingSpe,
    perf_event::{PerfEvent, attributes, explain},
    ring::{Drained, Ring},
};
use crate::{
    base::{Cpu, CpuSet},
    event::{Config, Pmu, Pmus},
    model::Sampling,
    spe::{Decoder, Midr, Record, SourceTable},
    sys::page_size,
};

/// The hardware drops a period's low eight bits.
const PERIOD_STEP: u64 = 256;
pub const MAX_PERIOD: u64 = 0xffff_ff00;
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
    /// Operations between samples, or `None` to derive that from the budget.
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

    #[must_use]
    pub fn only(&self, wanted: Cpu) -> Self {
        Self(self.0.iter().filter(|(cpu, _)| *cpu == wanted).cloned().collect())
    }
}

/// SPE on one CPU, whose records are decoded as they come.
pub struct SpeRing {
    pub cpu: Cpu,
    pub table: Option<SourceTable>,
    /// How many operations one record stands for.
    pub mean_interval: f64,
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

    /// Starts SPE anew on a CPU, if it has any. What its old ring holds is dropped.
    pub fn reopen(&mut self, cpu: Cpu, pmus: &Pmus) -> Result<()> {
        let old = self.list.extract_if(.., |ring| ring.cpu == cpu).next();
        let health = old.map(|ring| ring.health).unwrap_or_default();
        let Ok(SpeCpus(found)) = SpeCpus::find(pmus, &CpuSet::from_iter([cpu])) else {
            return Ok(());
        };
        let ring = SpeRing { health, ..SpeRing::open(cpu, &found[0].1, self.options, self.share)? };
        ring.spe.restart()?;
        self.list.push(ring);
        Ok(())
    }

    /// Makes all records so far visible. Hardware otherwise holds them until the watermark.
    pub fn flush(&self) -> Result<()> {
        self.list.iter().try_for_each(|ring| ring.spe.restart())
    }
}

impl SpeRing {
    fn open(cpu: Cpu, pmu: &Pmu, options: SpeOptions, records_a_second: u64) -> Result<Self> {
        let mut config = Config::default();
        // Without jitter, sampling can lock on to a loop.
        for name in ["ts_enable", "jitter", "load_filter", "store_filter", "branch_filter"] {
            pmu.set_field(&mut config, name, 1)?;
        }
        pmu.set_field(&mut config, "min_latency", options.min_latency.into())?;
        let wanted = options.period.unwrap_or_else(|| hertz(cpu) / records_a_second);
        let period = usable_period(wanted, pmu);

        let mut attr = attributes(pmu.kind, config);
        attr.__bindgen_anon_1.sample_period = period;
        attr.set_disabled(1);
        attr.set_exclude_user((!options.user_code).into());
        let event =
            PerfEvent::open(attr, Some(cpu), None).map_err(|errno| explain(errno, "SPE", cpu))?;

        let bytes = options.buffer_bytes.unwrap_or_else(|| {
            let held = ((hertz(cpu) / period * RECORD_BYTES) as f64 * BUFFER_SECONDS) as u64;
            held.clamp(BUFFER_BYTES.0, BUFFER_BYTES.1)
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
        // Plain jitter adds 0 to 255 operations. The enhanced kind keeps the mean.
        let jitter = if pmu.capability("ernd") == Some(1) { 0.0 } else { 127.5 };
        Ok(Self {
            cpu,
            table: midr(cpu).and_then(SourceTable::of),
            mean_interval: period as f64 + jitter,
            health: Sampling::default(),
            spe,
            decoder: Decoder::default(),
        })
    }

    /// Decodes what is visible, and restarts SPE if the kernel has stopped it.
    pub fn drain(&mut self, mut take: impl FnMut(&Record)) -> Result<()> {
        let trouble = self.spe.drain(|drained| {
            let Drained::Aux { bytes, .. } = drained else { return };
            let damage = self.decoder.decode(
                bytes,
                #[inline(always)]
                |record| take(record),
            );
            self.health.damaged_records += damage.records;
        })?;
        self.health.collisions += u64::from(trouble.collided);
        self.health.truncations += u64::from(trouble.truncated);
        Ok(())
    }
}

/// The driver adjusts a period without saying so, so ask for one that it will keep.
pub fn usable_period(wanted: u64, pmu: &Pmu) -> u64 {
    rounded_period(wanted, pmu.capability("min_interval").unwrap_or(PERIOD_STEP))
}

fn rounded_period(wanted: u64, min_interval: u64) -> u64 {
    wanted.min(MAX_PERIOD).max(min_interval).next_multiple_of(PERIOD_STEP)
}

fn cpu_file(cpu: Cpu, name: &str) -> Option<String> {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/{name}")).ok()
}

fn hertz(cpu: Cpu) -> u64 {
    let kilohertz =
        cpu_file(cpu, "cpufreq/cpuinfo_max_freq").and_then(|text| text.trim().parse::<u64>().ok());
    kilohertz.map_or(USUAL_HERTZ, |kilohertz| kilohertz * 1000)
}

pub fn midr(cpu: Cpu) -> Option<Midr> {
    let text = cpu_file(cpu, "regs/identification/midr_el1")?;
    u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok().map(Midr)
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
