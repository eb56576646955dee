//! Turns the probes' map entries for each key (rows) into each part's figures for an interval.
//!
//! A target's totals in the probes' map cover only the calls that got no row. One reading of the
//! rows both completes the totals and gives the parts' figures, so the two cannot disagree.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use agent_common::{
    Skips,
    threads::{Caller, RowKey, ThreadCalls, ThreadTotals},
};
use hashbrown::HashMap;

use super::{
    Batching, BlockBatches, Ledger, MapLayout, Merge, Pooled, Strata, Stratum, TotalsDelta,
    batching::EndedCalls,
};
use crate::{
    base::{Cpu, CpuSet, Slot},
    model::{Count, PartKey, Scope, Status, TargetStats},
};

/// Totals as the probes lay them out.
type Words = Vec<u64>;
type ByPosition = BTreeMap<usize, Words>;

pub struct PartLedger {
    layout: MapLayout,
    /// Maps each possible CPU to its position in a target's per-CPU totals.
    positions: HashMap<u32, usize>,
    /// Each row's value when it was last read.
    rows: HashMap<RowKey, Words>,
    targets: HashMap<Slot, Split>,
}

/// One target's totals, split by key.
struct Split {
    /// Per possible CPU: the sum of all rows so far, and the target's totals as last read.
    in_rows: Words,
    left_over: Words,
    /// Deltas by key: those not yet assigned to a stratum, and the rest of this interval's.
    unsorted: BTreeMap<PartKey, ByPosition>,
    interval: BTreeMap<PartKey, BTreeMap<Stratum, ByPosition>>,
    /// The CPUs on which each key is known to have had a row in this interval.
    placed: BTreeMap<PartKey, BTreeSet<usize>>,
    batches: BTreeMap<PartKey, BlockBatches>,
}

impl PartLedger {
    pub fn new(layout: MapLayout, possible: &CpuSet) -> Self {
        let positions = possible.iter().map(|cpu| cpu.0).zip(0..).collect();
        Self { layout, positions, rows: HashMap::new(), targets: HashMap::new() }
    }

    /// Records a row's current value. `name` is called only if the value has changed.
    pub fn advance(&mut self, key: RowKey, now: &[u64], name: impl FnOnce() -> PartKey) {
        let Some(&position) = self.positions.get(&key.cpu) else { return };
        let last = self.rows.entry(key).or_insert_with(|| vec![0; now.len()]);
        let Some(more) = moved(last, now) else { return };
        let split = self.split(Slot(key.slot));
        add(&mut split.in_rows[position * now.len()..], &more);
        let name = name();
        // A calling function has many rows, so one of them says nothing of the others.
        if key.caller == Caller::UNKNOWN {
            split.placed.entry(name.clone()).or_default().insert(position);
        }
        split.book(name, position, &more);
    }

    /// Forgets a deleted row, so that a new row with its key starts from zero.
    pub fn forget(&mut self, key: &RowKey) {
        self.rows.remove(key);
    }

    /// Adds the rows to `snapshot`, a target's totals as read from the probes' map.
    pub fn complete(&mut self, slot: Slot, snapshot: &mut [u64]) {
        let (width, split) = (self.width(), self.split(slot));
        for (position, now) in snapshot.chunks_exact(width).enumerate() {
            if let Some(more) = moved(&mut split.left_over[position * width..][..width], now) {
                split.book(PartKey::Other, position, &more);
            }
        }
        add(snapshot, &split.in_rows);
    }

    /// Makes a batch of each part's deltas that are not yet in a stratum.
    pub fn batch(&mut self, slot: Slot, batching: Batching<'_>) {
        let Split { unsorted, batches, .. } = self.split(slot);
        for (name, cpus) in unsorted {
            let ended = cpus.iter().map(|(&position, words)| {
                let (calls, lanes) = calls_of(words);
                let ended = calls.observed + calls.passed_over + calls.unframed + calls.unobserved;
                EndedCalls {
                    position,
                    observed: calls.observed,
                    ended,
                    lanes: bytemuck::cast_slice(lanes),
                }
            });
            batching.add(batches.entry(name.clone()).or_default(), ended, &[Scope::Total]);
        }
    }

    /// Assigns the deltas from a target's last reading to `stratum`.
    pub fn sort_into(&mut self, slot: Slot, stratum: Stratum) {
        let split = self.split(slot);
        for (name, cpus) in mem::take(&mut split.unsorted) {
            let sums = split.interval.entry(name).or_default().entry(stratum).or_default();
            for (position, more) in cpus {
                book(sums, position, &more);
            }
        }
    }

    /// To be called when the target's totals in the probes' map are cleared. Its rows are not.
    pub fn start_afresh(&mut self, slot: Slot) {
        let split = self.split(slot);
        split.in_rows.fill(0);
        split.left_over.fill(0);
    }

    /// Ends an interval, and adds the parts' figures to the `blocks` that [`Merge::blocks`]
    /// made from `whole`, the target's readings.
    pub fn add_to(
        &mut self,
        blocks: &mut BTreeMap<Option<Cpu>, TargetStats>,
        (slot, whole): (Slot, &Pooled),
        merge: &Merge<'_>,
        timed: f64,
    ) {
        let (width, mut change) = (self.width(), TotalsDelta::default());
        let split = self.split(slot);
        let (interval, placed) = (mem::take(&mut split.interval), mem::take(&mut split.placed));
        let mut batches = mem::take(&mut split.batches);
        let left_over =
            interval.get(&PartKey::Other).into_iter().flat_map(BTreeMap::values).flatten();
        let spilled: BTreeSet<_> = left_over
            .filter(|(_, words)| calls_of(words).0.entries > 0)
            .map(|(&it, _)| it)
            .collect();
        for (name, mut parts) in interval {
            let is_whole = name == PartKey::Other
                || spilled.is_subset(placed.get(&name).unwrap_or(&BTreeSet::new()));
            // Include the strata without calls, since all durations add up to the time attached.
            let mut strata = Strata::default();
            let mut ledger = Ledger::new(self.layout, false);
            let mut snapshot = vec![0; width * self.positions.len()];
            for (&stratum, &(_, duration)) in &whole.strata.0 {
                for (position, more) in parts.remove(&stratum).unwrap_or_default() {
                    add(&mut snapshot[position * width..], &more);
                }
                ledger.advance(&snapshot, Skips::default(), &mut change);
                strata.add(stratum, &change, duration);
            }
            let nothing = change.emptied(self.positions.len(), self.layout.shape);
            let last = (Stratum { every: None, turn: None }, &nothing, Duration::ZERO);
            let pooled = merge.pools.pool(&strata, last, ledger.in_flight());
            for (cpu, part) in merge.blocks(&pooled, timed) {
                if let Some(block) = blocks.get_mut(&cpu).filter(|_| has_calls(&part)) {
                    let batches =
                        batches.get_mut(&name).and_then(|it| it.remove(&cpu)).unwrap_or_default();
                    let caveats = Status::SPILLED.when(!is_whole);
                    block.parts.insert(
                        name.clone(),
                        TargetStats { in_flight: None, caveats, batches, ..part },
                    );
                }
            }
        }
        blocks.values_mut().for_each(share_deficits);
        blocks.values_mut().for_each(add_skipped);
    }

    fn width(&self) -> usize {
        self.layout.size() / size_of::<u64>()
    }

    fn split(&mut self, slot: Slot) -> &mut Split {
        let words = self.width() * self.positions.len();
        self.targets.entry(slot).or_insert_with(|| Split {
            in_rows: vec![0; words],
            left_over: vec![0; words],
            unsorted: BTreeMap::new(),
            interval: BTreeMap::new(),
            placed: BTreeMap::new(),
            batches: BTreeMap::new(),
        })
    }
}

impl Split {
    fn book(&mut self, name: PartKey, position: usize, more: &[u64]) {
        book(self.unsorted.entry(name).or_default(), position, more);
    }
}

fn book(cpus: &mut ByPosition, position: usize, more: &[u64]) {
    add(cpus.entry(position).or_insert_with(|| vec![0; more.len()]), more);
}

/// Brings `last` up to `now`, and gives the difference if there was any.
fn moved(last: &mut [u64], now: &[u64]) -> Option<Words> {
    let step = |(last, &now): (&mut u64, &u64)| now.wrapping_sub(mem::replace(last, now));
    (last != now).then(|| last.iter_mut().zip(now).map(step).collect())
}

fn add(sums: &mut [u64], more: &[u64]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
}

/// The counts of calls in some totals, and their lanes.
fn calls_of(totals: &[u64]) -> (&ThreadCalls, &[u64]) {
    super::ledger::split(&totals[ThreadTotals::CALLS_AT / size_of::<u64>()..])
}

fn has_calls(block: &TargetStats) -> bool {
    block.calls + block.lost > 0 || block.counts.values().any(Count::has_calls)
}

fn share_deficits(TargetStats { counts, own_counts, parts, .. }: &mut TargetStats) {
    for (id, whole) in counts.iter() {
        Count::share_deficit(
            whole,
            parts.values_mut().filter_map(|it| it.counts.get_mut(id)).collect(),
        );
    }
    for (id, whole) in own_counts.iter() {
        Count::share_deficit(
            whole,
            parts.values_mut().filter_map(|it| it.own_counts.get_mut(id)).collect(),
        );
    }
}

/// Puts the calls whose entry probe the kernel skipped under [`PartKey::Unknown`].
fn add_skipped(block: &mut TargetStats) {
    let calls = block.calls.saturating_sub(block.parts.values().map(|part| part.calls).sum());
    if calls > 0 {
        let missed = Count::missed(calls, Status::empty()).finish(0.0, false);
        let [counts, own_counts] = [&block.counts, &block.own_counts]
            .map(|counts| counts.keys().map(|&id| (id, missed)).collect());
        *block.parts.entry(PartKey::Unknown).or_default() +=
            TargetStats { calls, lost: calls, counts, own_counts, ..TargetStats::default() };
    }
}
