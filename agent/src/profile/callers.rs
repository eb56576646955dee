//! Turns the probes' per-caller map entries (rows) into each caller's figures for an interval.
//!
//! A target's totals in the probes' map cover only the calls that got no row. One reading of the
//! rows both completes the totals and gives the callers' figures, so the two cannot disagree.

use std::{collections::BTreeMap, mem, time::Duration};

use agent_common::{Skips, threads::RowKey};
use hashbrown::HashMap;

use super::{Ledger, MapLayout, Merge, Pooled, Strata, Stratum, TotalsDelta};
use crate::{
    base::{Cpu, CpuSet, Slot},
    model::{CallerKey, Count, Status, TargetStats},
};

/// Totals as the probes lay them out.
type Words = Vec<u64>;
type ByPosition = BTreeMap<usize, Words>;

pub struct CallerLedger {
    layout: MapLayout,
    /// Maps each possible CPU to its position in a target's per-CPU totals.
    positions: HashMap<u32, usize>,
    /// Each row's value when it was last read.
    rows: HashMap<RowKey, Words>,
    targets: HashMap<Slot, Split>,
}

/// One target's totals, split by caller.
struct Split {
    /// Per possible CPU: the sum of all rows so far, and the target's totals as last read.
    in_rows: Words,
    left_over: Words,
    /// Deltas by caller: those not yet assigned to a stratum, and the rest of this interval's.
    unsorted: BTreeMap<CallerKey, ByPosition>,
    interval: BTreeMap<CallerKey, BTreeMap<Stratum, ByPosition>>,
}

impl CallerLedger {
    pub fn new(layout: MapLayout, possible: &CpuSet) -> Self {
        let positions = possible.iter().map(|cpu| cpu.0).zip(0..).collect();
        Self { layout, positions, rows: HashMap::new(), targets: HashMap::new() }
    }

    /// Records a row's current value. `caller` is called only if the value has changed.
    pub fn advance(&mut self, key: RowKey, now: &[u64], caller: impl FnOnce() -> CallerKey) {
        let Some(&position) = self.positions.get(&key.cpu) else { return };
        let last = self.rows.entry(key).or_insert_with(|| vec![0; now.len()]);
        let Some(more) = moved(last, now) else { return };
        let split = self.split(Slot(key.slot));
        add(&mut split.in_rows[position * now.len()..], &more);
        split.book(caller(), position, &more);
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
                split.book(CallerKey::Other, position, &more);
            }
        }
        add(snapshot, &split.in_rows);
    }

    /// Assigns the deltas from a target's last reading to `stratum`.
    pub fn sort_into(&mut self, slot: Slot, stratum: Stratum) {
        let split = self.split(slot);
        for (caller, cpus) in mem::take(&mut split.unsorted) {
            let sums = split.interval.entry(caller).or_default().entry(stratum).or_default();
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

    /// Ends an interval, and adds the per-caller figures to the `blocks` that [`Merge::blocks`]
    /// made from `whole`, the target's readings.
    pub fn add_to(
        &mut self,
        blocks: &mut BTreeMap<Option<Cpu>, TargetStats>,
        (slot, whole): (Slot, &Pooled),
        merge: &Merge<'_>,
        timed: f64,
    ) {
        let (width, mut change) = (self.width(), TotalsDelta::default());
        for (caller, mut parts) in mem::take(&mut self.split(slot).interval) {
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
                    block.callers.insert(caller.clone(), TargetStats { in_flight: None, ..part });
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
        })
    }
}

impl Split {
    fn book(&mut self, caller: CallerKey, position: usize, more: &[u64]) {
        book(self.unsorted.entry(caller).or_default(), position, more);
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

fn has_calls(block: &TargetStats) -> bool {
    block.calls + block.lost > 0 || block.counts.values().any(Count::has_calls)
}

fn share_deficits(TargetStats { counts, own_counts, callers, .. }: &mut TargetStats) {
    for (id, whole) in counts.iter() {
        Count::share_deficit(
            whole,
            callers.values_mut().filter_map(|it| it.counts.get_mut(id)).collect(),
        );
    }
    for (id, whole) in own_counts.iter() {
        Count::share_deficit(
            whole,
            callers.values_mut().filter_map(|it| it.own_counts.get_mut(id)).collect(),
        );
    }
}

/// Puts the calls whose entry probe the kernel skipped under [`CallerKey::UNKNOWN`].
fn add_skipped(block: &mut TargetStats) {
    let calls = block.calls.saturating_sub(block.callers.values().map(|part| part.calls).sum());
    if calls > 0 {
        let missed = Count::missed(calls, Status::empty()).finish(0.0, false);
        let [counts, own_counts] = [&block.counts, &block.own_counts]
            .map(|counts| counts.keys().map(|&id| (id, missed)).collect());
        *block.callers.entry(CallerKey::UNKNOWN).or_default() +=
            TargetStats { calls, lost: calls, counts, own_counts, ..TargetStats::default() };
    }
}
