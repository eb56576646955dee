//! A target's samples by their code and their data, for a drill-down.

use std::mem;

use hashbrown::HashMap;

use super::{Callee, Sample};
use crate::{
    base::{Cpu, Process},
    profile::{
        Latencies, Loads, MemoryStats,
        drill::{Breakdown, LineSet},
    },
    spe::Kind,
};

/// A target's sample, as it waits for its code and its data to be found.
#[derive(Clone, Copy)]
pub struct Pick {
    pub sample: Sample,
    pub cpu: Cpu,
    /// Only the accounting by thread knows.
    pub process: Option<Process>,
    /// How many calls its window stands for. Nothing if it needed no window.
    pub(super) window_weight: Option<f64>,
}

/// Numbers the names of data, since their addresses have no bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatumIndex(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    pub code: Callee,
    /// Nothing for a branch, or if no key asks for data.
    pub datum: Option<DatumIndex>,
}

/// Samples that count alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Alike {
    spot: Spot,
    kind: Kind,
    /// Also a part of the key for the sake of the histogram, in its steps.
    latency_bucket: Option<u8>,
    is_in_window: bool,
}

#[derive(Default)]
pub struct Details {
    pub(super) picks: Vec<Pick>,
    counted: HashMap<Alike, Loads>,
    /// Those that the target may be fighting over.
    pub lines: LineSet,
}

impl Details {
    /// Counts the samples that wait.
    pub fn digest(&mut self, mut spot_of: impl FnMut(&Pick, &mut LineSet) -> Spot) {
        for pick in self.picks.drain(..) {
            let latency = pick.sample.latency().filter(|_| pick.sample.kind.level().is_some());
            let alike = Alike {
                spot: spot_of(&pick, &mut self.lines),
                kind: pick.sample.kind,
                latency_bucket: latency.map(|cycles| Latencies::bucket_of(cycles.into()) as u8),
                is_in_window: pick.window_weight.is_some(),
            };
            let weight = pick.window_weight.unwrap_or(1.0);
            self.counted.entry(alike).or_default().count(latency, weight);
        }
    }

    pub fn renumber(&mut self, mut new: impl FnMut(DatumIndex) -> DatumIndex) {
        for (mut alike, loads) in mem::take(&mut self.counted) {
            alike.spot.datum = alike.spot.datum.map(&mut new);
            *self.counted.entry(alike).or_default() += loads;
        }
    }

    /// Leaves `other` empty.
    #[inline]
    pub(super) fn take_in(&mut self, other: &mut Self) {
        self.picks.append(&mut other.picks);
        if !other.counted.is_empty() {
            for (alike, loads) in other.counted.drain() {
                *self.counted.entry(alike).or_default() += loads;
            }
            self.lines += mem::take(&mut other.lines);
        }
    }

    /// Turns records into operations, by one factor for those in windows and one for the rest.
    pub(super) fn scale(&mut self, in_windows: f64, by_address: f64) {
        for (alike, loads) in &mut self.counted {
            loads.scale(if alike.is_in_window { in_windows } else { by_address });
        }
    }

    /// Loads and stores under their names. `name_of` is asked once for each value of `part_of`.
    pub fn by<P: Copy + Eq + std::hash::Hash>(
        &self,
        part_of: impl Fn(Spot) -> P,
        mut name_of: impl FnMut(P) -> String,
    ) -> Breakdown {
        let mut parts = HashMap::<P, MemoryStats>::new();
        for (alike, loads) in self.counted.iter().filter(|(it, _)| it.kind.touches_memory()) {
            parts.entry(part_of(alike.spot)).or_default().add_alike(alike.kind, loads);
        }
        let mut breakdown = Breakdown::default();
        parts.into_iter().for_each(|(part, mix)| breakdown.add(name_of(part), &mix));
        breakdown
    }

    pub fn latencies(&self) -> Latencies {
        let mut latencies = Latencies::default();
        for (alike, loads) in &self.counted {
            if let Some((level, bucket)) = alike.kind.level().zip(alike.latency_bucket) {
                let cycles = *Latencies::cycles_in(bucket.into()).start();
                latencies.add(level, cycles, loads.timed.operations);
            }
        }
        latencies
    }
}
