//! All figures of an interval. Reports add up, which is how totals are made.

use std::{ops::AddAssign, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Batches, BlindSpot, Count, Histogram, Memory, PartKey, Profile, SampleSource, Scope, SlowCalls,
    Status, Waits,
    drill::{AccessLabel, Contention},
    share,
};
use crate::{
    base::{Cpu, Slot},
    event::EventId,
};

/// A target, on one CPU or on all that are counted.
pub type TargetCpu = (Slot, Option<Cpu>);

/// The most parts that a target keeps over many intervals. Later keys are added up as one.
const MOST_PARTS: usize = 65_536;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub duration: Duration,
    pub blocks: Profile<TargetCpu, TargetStats>,
    /// The nanoseconds that probes took, on each CPU that is online or ran any.
    pub probe_time: Profile<Cpu, f64>,
    /// Whether some hook could not be timed, so that `probe_time` lacks its share.
    pub lacks_probe_time: bool,
    pub sampling: Option<Sampling>,
    /// Cache line contention in all code that SPE samples, under `--by cacheline`.
    pub contention: Option<Contention<AccessLabel>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct TargetStats {
    pub calls: u64,
    /// An estimate of the calls made while the probes were detached. Only weights SPE samples.
    pub unseen_calls: u64,
    pub lost: u64,
    /// Whether lost calls may be atypical, such as those that an exception has unwound.
    pub can_abandon_calls: bool,
    /// How far `calls` can be off, if some of it is an estimate of those that the kernel skipped.
    pub calls_margin: u64,
    /// `None` unless the probes can be detached in mid-run: under a budget, or with uprobes.
    pub coverage: Option<Coverage>,
    pub blind_spot: Option<BlindSpot>,
    /// The calls in flight at the end. Known only with per-thread accounting.
    pub in_flight: Option<u64>,
    /// Whether calls were in flight at the end, and their counts so far are unknown.
    pub is_running: bool,
    /// Further status flags that apply to everything that the probes measure.
    pub caveats: Status,
    /// The events that exist on this block's CPUs.
    pub counts: Profile<EventId, Count>,
    /// `counts` without the targets that this one called. Only with per-thread accounting.
    pub own_counts: Profile<EventId, Count>,
    /// Whether any target has run inside another, so that `own_counts` are worth showing.
    pub shows_own: bool,
    /// Whether interrupts have been taken out of the counts.
    pub shows_interrupts: bool,
    pub histogram: Option<Histogram>,
    pub memory: Option<Memory>,
    /// Takes the place of `memory` for a source without levels, whose operations are nanoseconds or cycles.
    pub time: Option<Box<Memory>>,
    /// The calls and counts for each value of the keys that the probes read.
    pub parts: Profile<PartKey, Self>,
    /// Each count in batches of calls, which give its margin.
    pub batches: Profile<(EventId, Scope), Batches>,
    /// Under `-r`, how many runs all of this is the sum of. It is 0 otherwise.
    pub runs: u32,
    /// These two are there if slow calls are kept.
    pub waits: Option<Waits>,
    pub slow: Option<SlowCalls>,
}

/// For how much of a period the probes were attached.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign, Serialize, Deserialize)]
pub struct Coverage {
    attached: Duration,
    whole: Duration,
}

impl Coverage {
    pub fn new(attached: Duration, detached: Duration) -> Self {
        Self { attached, whole: attached + detached }
    }

    pub fn share(self) -> f64 {
        share(self.attached.as_secs_f64(), self.whole.as_secs_f64()).unwrap_or(1.0)
    }
}

/// The record and error counts of the source of samples, over all CPUs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sampling {
    pub source: SampleSource,
    pub records: u64,
    pub truncations: u64,
    pub collisions: u64,
    pub damaged_records: u64,
    /// How far windows may be out of place, in nanoseconds.
    pub clock_error: f64,
}

impl Report {
    /// The probes' share of all CPU time.
    pub fn overhead(&self) -> f64 {
        let available = self.duration.as_nanos() as f64 * self.probe_time.len() as f64;
        share(self.probe_time.values().sum(), available).unwrap_or(0.0)
    }

    /// The share of all calls that were measured, if sampling left some out.
    pub fn measured(&self) -> Option<f64> {
        let (mut observed, mut due) = (0.0, 0.0);
        for block in self.blocks.values() {
            observed += block.measured().unwrap_or(1.0) * block.calls as f64;
            due += block.calls as f64;
        }
        share(observed, due).filter(|&share| share < 1.0)
    }

    /// The CPU on which probes took the most, and their share of its time.
    pub fn worst_overhead(&self) -> Option<(Cpu, f64)> {
        let (&cpu, &time) = self.probe_time.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        Some((cpu, share(time, self.duration.as_nanos() as f64)?))
    }
}

impl TargetStats {
    /// Completes an interval's block, once all its CPUs are added. See [`Count::finish`].
    pub fn finish(&mut self, unplaced: f64, scale: bool) {
        let counts = self.counts.values_mut().chain(self.own_counts.values_mut());
        counts.for_each(|count| *count = count.finish(unplaced, scale));
    }

    /// Applies `update` to each count, including those of the parts.
    pub fn update_counts(&mut self, update: &impl Fn(EventId, &mut Count)) {
        let counts = self.counts.iter_mut().chain(self.own_counts.iter_mut());
        counts.for_each(|(&id, count)| update(id, count));
        self.parts.values_mut().for_each(|part| part.update_counts(update));
        let of_calls = self.slow.iter_mut().flat_map(SlowCalls::costs_mut);
        of_calls.flat_map(|cost| cost.counts.iter_mut()).for_each(|(&id, count)| update(id, count));
    }

    /// Makes the counts of the `self` scope unknown, including those of the parts.
    pub fn forget_own(&mut self) {
        self.own_counts.values_mut().for_each(Count::discard);
        self.parts.values_mut().for_each(Self::forget_own);
    }

    /// The reasons for which the calls that were seen are an unknown part of all.
    pub fn gaps(&self) -> Status {
        self.caveats & Status::gaps()
            | Status::from(self.blind_spot)
            | Status::DETACHED.when(self.was_detached())
    }

    /// Makes one batch of all calls, which are those of one run of a command.
    pub fn end_run(&mut self) {
        self.batches.values_mut().for_each(Batches::end_run);
        self.parts.values_mut().for_each(Self::end_run);
    }

    /// A sum over all runs, as the mean of one.
    pub fn per_run(&self, sum: f64) -> f64 {
        sum / f64::from(self.runs.max(1))
    }

    /// Whether some calls got no part of their own.
    pub fn has_spilled(&self) -> bool {
        self.parts.contains_key(&PartKey::Other)
    }

    /// Whether some calls are known to be unlike those that were measured.
    pub fn lacks_events(&self) -> bool {
        self.caveats.contains(Status::JUMPS_AWAY)
    }

    /// Whether the target may have run although the probes saw nothing.
    pub fn is_unseen(&self) -> bool {
        self.calls == 0 && !self.gaps().is_empty()
    }

    /// Whether the target is known not to have been called.
    pub fn is_idle(&self) -> bool {
        self.calls == 0 && self.gaps().is_empty()
    }

    /// The share of the calls that were measured, if sampling left some out.
    pub fn measured(&self) -> Option<f64> {
        let sampled = self.counts.values().filter(|count| count.is_sampled());
        sampled.filter_map(Count::observed).reduce(f64::max)
    }

    pub fn was_detached(&self) -> bool {
        self.coverage.is_some_and(|coverage| coverage.attached < coverage.whole)
    }

    /// The share of the time in which the probes were attached.
    pub fn attached(&self) -> f64 {
        self.coverage.map_or(1.0, Coverage::share)
    }

    /// The estimated calls per call seen, for a single interval. `None` if the probes were detached
    /// for all of it.
    pub fn calls_for_each_seen(&self) -> Option<f64> {
        (self.attached() > 0.0)
            .then(|| 1.0 + share(self.unseen_calls as f64, self.calls as f64).unwrap_or(0.0))
    }

    /// The status of anything that the probes measure.
    pub fn status(&self) -> Status {
        let unseen =
            if self.blind_spot.is_some() { Status::NOT_SUPPORTED } else { Status::NOT_COUNTED };
        self.gaps() | self.caveats | unseen.when(self.is_unseen())
    }
}

impl AddAssign for TargetStats {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.unseen_calls += other.unseen_calls;
        self.lost += other.lost;
        self.can_abandon_calls |= other.can_abandon_calls;
        self.calls_margin += other.calls_margin;
        merge_option(&mut self.coverage, other.coverage);
        self.blind_spot = self.blind_spot.or(other.blind_spot);
        merge_option(&mut self.in_flight, other.in_flight);
        self.is_running |= other.is_running;
        self.caveats += other.caveats;
        self.counts += other.counts;
        self.own_counts += other.own_counts;
        self.shows_own |= other.shows_own;
        self.shows_interrupts |= other.shows_interrupts;
        merge_option(&mut self.histogram, other.histogram);
        merge_option(&mut self.memory, other.memory);
        if let Some(time) = other.time {
            **self.time.get_or_insert_default() += *time;
        }
        self.batches += other.batches;
        self.runs = self.runs.max(other.runs);
        merge_option(&mut self.waits, other.waits);
        merge_option(&mut self.slow, other.slow);
        let later = Self { parts: other.parts, ..Self::default() };
        // A key that one side lacks may be among the calls that it has no room for.
        let lacks = |block: &Self, key: &_| block.has_spilled() && !block.parts.contains_key(key);
        let unsure = self.parts.keys().filter(|key| lacks(&later, key));
        let unsure: Vec<_> =
            unsure.chain(later.parts.keys().filter(|key| lacks(self, key))).cloned().collect();
        for (key, part) in later.parts {
            let has_room = self.parts.len() < MOST_PARTS || self.parts.contains_key(&key);
            self.parts.add(if has_room { key } else { PartKey::Other }, part);
        }
        for key in unsure.iter().filter(|&key| *key != PartKey::Other) {
            if let Some(part) = self.parts.get_mut(key) {
                part.caveats += Status::SPILLED;
            }
        }
    }
}

impl AddAssign for Sampling {
    fn add_assign(&mut self, other: Self) {
        self.source = other.source;
        self.records += other.records;
        self.truncations += other.truncations;
        self.collisions += other.collisions;
        self.damaged_records += other.damaged_records;
        self.clock_error = self.clock_error.max(other.clock_error);
    }
}

impl AddAssign for Report {
    fn add_assign(&mut self, other: Self) {
        self.duration += other.duration;
        // Calls in flight do not add up over time.
        for (place, block) in self.blocks.iter_mut() {
            let is_known = other.blocks.get(place).is_none_or(|later| later.in_flight.is_some());
            (block.in_flight, block.is_running) =
                (block.in_flight.and(Some(0)).filter(|_| is_known), false);
        }
        self.blocks += other.blocks;
        self.probe_time += other.probe_time;
        self.lacks_probe_time |= other.lacks_probe_time;
        merge_option(&mut self.sampling, other.sampling);
        merge_option(&mut self.contention, other.contention);
    }
}

fn merge_option<V: AddAssign + Default>(sum: &mut Option<V>, more: Option<V>) {
    if let Some(value) = more {
        *sum.get_or_insert_default() += value;
    }
}
