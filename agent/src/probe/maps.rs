//! The maps that the probes of both accountings have.

use std::{
    os::fd::{AsFd, AsRawFd},
    sync::Arc,
};

use agent_common::{
    Buckets, Features, Odds, Tuning, WINDOW_RING_BYTES,
    interrupts::{HandlerRun, InterruptTuning, Interrupts},
};
use anyhow::{Context, Result, ensure};

use super::{rows::MapRows, words::PerCpuWords};
use crate::{
    base::{Cpu, CpuSet, Slot},
    perf::CpuCounters,
    profile::{MapLayout, Owner},
    sys::bpf::{Array, Map, MapType, RingBuffer, Unlinked},
};

/// The most that histograms may take of the kernel's memory, which cannot be swapped out.
const HISTOGRAM_BYTES: usize = 256 << 20;

pub struct Sizes {
    pub slots: u32,
    pub features: Features,
    pub possible: CpuSet,
}

pub struct Maps {
    counters: Map,
    pub(super) totals: Totals,
    histograms: PerCpuWords,
    tuning: PerCpuWords,
    pub(super) interrupts: PerCpuWords,
    interrupt_tuning: PerCpuWords,
    every: Array<u32>,
    possible: CpuSet,
}

pub(super) enum Totals {
    ByCpu(Arc<MapRows>),
    ByThread(PerCpuWords),
}

/// The agent's end of the call windows.
pub struct WindowLog {
    odds: Array<Odds>,
    ring: RingBuffer,
}

impl Maps {
    pub(super) fn create(
        object: &mut Unlinked,
        counters: &CpuCounters,
        Sizes { slots, features, possible }: &Sizes,
        layout: MapLayout,
    ) -> Result<(Self, WindowLog)> {
        // Made outside the object, because aya caps a perf event array at one entry for each CPU.
        let places = (possible.end() * counters.width() as u32).max(1);
        let counter_array = Map::create(MapType::PerfEventArray, c"COUNTERS", 4, places)?;
        object.provide("COUNTERS", counter_array.as_fd().try_clone_to_owned()?)?;
        let histograms = if features.histogram == 0 { 1 } else { *slots };
        let histogram_bytes =
            if features.histogram == 0 { size_of::<u64>() } else { size_of::<Buckets>() };
        let maps = Self {
            counters: counter_array,
            totals: match layout.owner {
                Owner::Cpu => {
                    Totals::ByCpu(MapRows::create(*slots, possible, layout.size())?.into())
                }
                Owner::Thread => {
                    Totals::ByThread(PerCpuWords::create(object, "TOTALS", *slots, layout.size())?)
                }
            },
            histograms: PerCpuWords::create(object, "HISTOGRAMS", histograms, histogram_bytes)?,
            tuning: PerCpuWords::create(object, "TUNING", 1, size_of::<Tuning>())?,
            interrupts: PerCpuWords::create(object, "INTERRUPTS", 1, size_of::<Interrupts>())?,
            interrupt_tuning: PerCpuWords::create(
                object,
                "IRQ_TUNING",
                1,
                size_of::<InterruptTuning>(),
            )?,
            every: object.array("EVERY", *slots)?,
            possible: possible.clone(),
        };
        let seeds: Vec<_> = possible.iter().map(|_| fastrand::u64(..)).collect();
        PerCpuWords::create(object, "RANDOM", 1, size_of::<u64>())?.write(0, &seeds)?;
        counters.cpus().try_for_each(|cpu| maps.set_counters(cpu, counters))?;
        let ring_bytes = (features.windows != 0).then_some(WINDOW_RING_BYTES);
        let log = WindowLog {
            odds: object.array("ODDS", *slots)?,
            ring: object.ring("WINDOWS", ring_bytes)?,
        };
        Ok((maps, log))
    }

    pub fn set_counters(&self, cpu: Cpu, counters: &CpuCounters) -> Result<()> {
        for (key, counter) in counter_keys(cpu, counters).zip(counters.descriptors(cpu)) {
            self.counters.set(&key, &[counter.as_raw_fd()])?;
        }
        Ok(())
    }

    /// Removes a CPU's counters from the map, so that the probes' reads on it fail.
    pub fn withdraw_counters(&self, cpu: Cpu, counters: &CpuCounters) {
        // The map may have no counters for this CPU.
        counter_keys(cpu, counters).for_each(|key| _ = self.counters.delete(&key));
    }

    /// Each possible CPU's interrupt totals, since the probes on interrupts were attached.
    pub fn interrupts(&self) -> Result<Vec<Interrupts<u64>>> {
        let mut words = Vec::new();
        self.interrupts.read(0, &mut words)?;
        Ok(bytemuck::cast_slice(&words).to_vec())
    }

    pub fn tune_interrupts(&self, tuning: impl Fn(Cpu) -> InterruptTuning) -> Result<()> {
        let cpus: Vec<_> = self.possible.iter().map(tuning).collect();
        self.interrupt_tuning.write(0, bytemuck::cast_slice(&cpus))
    }

    /// The index of a CPU's value among the per-CPU values of a key.
    pub fn position_of(&self, cpu: Cpu) -> Option<usize> {
        self.possible.iter().position(|possible| possible == cpu)
    }

    pub fn read_totals(&self, slot: Slot, into: &mut Vec<u64>) -> Result<()> {
        match &self.totals {
            Totals::ByCpu(rows) => rows.read(slot, into),
            Totals::ByThread(words) => words.read(slot.0, into)?,
        }
        Ok(())
    }

    /// The accounting by CPU also loses its open frames. None of the slot's probes may be running.
    pub fn clear_totals(&self, slot: Slot) -> Result<()> {
        match &self.totals {
            Totals::ByCpu(rows) => rows.clear(slot),
            Totals::ByThread(words) => words.write(slot.0, &[])?,
        }
        Ok(())
    }

    pub fn read_histogram(&self, slot: Slot, into: &mut Vec<u64>) -> Result<()> {
        self.histograms.read(slot.0, into)
    }

    pub fn set_every(&self, slot: Slot, every: u32) -> Result<()> {
        self.every.set(slot.0, every).context("cannot steer the probes")
    }

    pub fn tune(&self, tuning: impl Fn(Cpu) -> Tuning) -> Result<()> {
        let cpus: Vec<_> = self.possible.iter().map(tuning).collect();
        self.tuning.write(0, bytemuck::cast_slice(&cpus))
    }
}

impl Sizes {
    /// How many consecutive slots the calibrator uses.
    pub const CALIBRATOR_SLOTS: u32 = 2;

    pub fn check(&self) -> Result<()> {
        let room = HISTOGRAM_BYTES / (size_of::<Buckets>() * self.possible.len());
        ensure!(
            self.features.histogram == 0 || self.slots as usize <= room,
            "--hist may take {} MiB of the kernel's memory, which on {} possible CPUs holds {} targets; name fewer",
            HISTOGRAM_BYTES >> 20,
            self.possible.len(),
            room.saturating_sub(Self::CALIBRATOR_SLOTS as usize)
        );
        Ok(())
    }
}

/// A CPU's keys in the counters' map. They go by CPU number, so an offline CPU leaves a hole.
fn counter_keys(cpu: Cpu, counters: &CpuCounters) -> impl Iterator<Item = u32> {
    let width = counters.width() as u32;
    (cpu.0 * width..).take(width as usize)
}

impl WindowLog {
    pub fn set_odds(&mut self, slot: Slot, odds: Odds) -> Result<()> {
        self.odds.set(slot.0, odds).context("cannot steer the call windows")
    }

    pub fn clear(&mut self) {
        self.ring.clear();
    }

    /// Takes at most one ring's worth, so that busy probes cannot keep the caller here.
    pub fn drain<Record: bytemuck::Pod>(&mut self) -> (Vec<Record>, Vec<HandlerRun>) {
        const { assert!(size_of::<Record>() > size_of::<HandlerRun>()) };
        let (mut records, mut interrupts) = (Vec::new(), Vec::new());
        let sort = |bytes: &[u8]| match bytemuck::try_pod_read_unaligned(bytes) {
            Ok(record) => records.push(record),
            Err(_) => interrupts.push(bytemuck::pod_read_unaligned(bytes)),
        };
        let most = WINDOW_RING_BYTES as usize / size_of::<HandlerRun>();
        self.ring.drain_with(sort).take(most).for_each(drop);
        (records, interrupts)
    }
}
