//! A target's samples by their code and their data, for a drill-down.

use std::{collections::BTreeMap, mem};

use hashbrown::HashMap;

use super::PackedSample;
use crate::{
    base::{Cpu, Process},
    model::{
        Latencies, Loads, MemoryStats,
        drill::{Breakdown, BreakdownKey, LineSet},
    },
    spe::Kind,
    symbol::LivePlace,
};

/// A target's sample whose code and data addresses have yet to be resolved.
#[derive(Clone, Copy)]
pub struct Pick {
    pub sample: PackedSample,
    pub cpu: Cpu,
    /// Known only with per-thread accounting.
    pub process: Option<Process>,
    /// How many operations the sample stands for.
    pub(super) weight: f64,
    pub(super) is_in_window: bool,
}

/// The index of a data name or a stack. Samples are keyed by name, since addresses are unbounded in number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatumIndex(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DetailSite {
    pub code: LivePlace,
    /// `None` for a branch, or if no `--by` key asks for data or stacks.
    pub datum: Option<DatumIndex>,
}

/// The key by which samples are aggregated.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Alike {
    spot: DetailSite,
    kind: Kind,
    /// The bucket in [`Latencies`], so that the latency histogram can be built from the keys.
    latency_bucket: Option<u8>,
    is_in_window: bool,
}

#[derive(Default)]
pub struct JoinDetails {
    pub(super) picks: Vec<Pick>,
    counted: HashMap<Alike, Loads>,
    /// The cache lines that the target may be contending for.
    pub lines: LineSet,
}

impl JoinDetails {
    /// Resolves the queued samples with `spot_of`, and counts them.
    pub fn digest(&mut self, mut spot_of: impl FnMut(&Pick, &mut LineSet) -> DetailSite) {
        for pick in self.picks.drain(..) {
            let latency = pick.sample.latency().filter(|_| pick.sample.kind.level().is_some());
            let alike = Alike {
                spot: spot_of(&pick, &mut self.lines),
                kind: pick.sample.kind,
                latency_bucket: latency.map(|cycles| Latencies::bucket_of(cycles.into()) as u8),
                is_in_window: pick.is_in_window,
            };
            self.counted.entry(alike).or_default().add(&pick.sample.bin(), pick.weight);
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

    pub(super) fn scale_windows(&mut self, factor: f64) {
        for (_, loads) in self.counted.iter_mut().filter(|(alike, _)| alike.is_in_window) {
            loads.scale(factor);
        }
    }

    /// Groups all samples but those of branches. `key_of` is called once for each value of `part_of`.
    pub fn by<P: Copy + Ord>(
        &self,
        part_of: impl Fn(DetailSite) -> P,
        mut key_of: impl FnMut(P) -> BreakdownKey,
    ) -> Breakdown {
        let mut parts = BTreeMap::<P, MemoryStats>::new();
        for (alike, loads) in self.counted.iter().filter(|(it, _)| it.kind != Kind::BRANCH) {
            parts.entry(part_of(alike.spot)).or_default().add_alike(alike.kind, loads);
        }
        parts.into_iter().map(|(part, stats)| (key_of(part), stats)).collect()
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
