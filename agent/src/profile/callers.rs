//! From the probes' rows to what each calling function has done in an interval.
//!
//! A target's totals in the probes' map have only the calls that got no row. The same readings of
//! the rows complete those and make the callers' figures, so the two cannot disagree.

use std::{collections::BTreeMap, mem, time::Duration};

use agent_common::{Skips, threads::RowKey};
use hashbrown::HashMap;

use super::{
    Change, Count, Ledger, MapLayout, Merge, Pooled, Status, Strata, Stratum, TargetStats,
};
use crate::base::{Cpu, CpuSet, Slot};

/// The name of the callers that got no row, and of those that cannot be known.
pub const OTHER_CALLERS: &str = "[other]";
pub const UNKNOWN_CALLER: &str = "[unknown]";

/// Totals as the probes lay them out.
type Words = Vec<u64>;
type ByPosition = BTreeMap<usize, Words>;

pub struct CallerLedger {
    layout: MapLayout,
    /// Where each possible CPU's totals are among a target's.
    positions: HashMap<u32, usize>,
    /// Each row at the last look.
    rows: HashMap<RowKey, Words>,
    targets: HashMap<Slot, Split>,
}

/// One target.
struct Split {
    /// For every possible CPU: the sum of all rows so far, and the target's totals at the last look.
    in_rows: Words,
    left_over: Words,
    /// What has happened since the last look, and before that in this interval, by caller.
    unsorted: BTreeMap<String, ByPosition>,
    interval: BTreeMap<String, BTreeMap<Stratum, ByPosition>>,
}

impl CallerLedger {
    pub fn new(layout: MapLayout, possible: &CpuSet) -> Self {
        let positions = possible.iter().map(|cpu| cpu.0).zip(0..).collect();
        Self { layout, positions, rows: HashMap::new(), targets: HashMap::new() }
    }

    /// Takes a row's value. `name` is asked only if that has changed.
    pub fn advance(&mut self, key: RowKey, now: &[u64], name: impl FnOnce() -> String) {
        let Some(&position) = self.positions.get(&key.cpu) else { return };
        let last = self.rows.entry(key).or_insert_with(|| vec![0; now.len()]);
        let Some(more) = moved(last, now) else { return };
        let split = self.split(Slot(key.slot));
        add(&mut split.in_rows[position * now.len()..], &more);
        split.book(name(), position, &more);
    }

    /// The row has been removed, so another with its key starts from zero.
    pub fn forget(&mut self, key: &RowKey) {
        self.rows.remove(key);
    }

    /// Takes a target's totals as the probes have them, and adds the rows.
    pub fn complete(&mut self, slot: Slot, snapshot: &mut [u64]) {
        let (width, split) = (self.width(), self.split(slot));
        for (position, now) in snapshot.chunks_exact(width).enumerate() {
            if let Some(more) = moved(&mut split.left_over[position * width..][..width], now) {
                split.book(OTHER_CALLERS.to_owned(), position, &more);
            }
        }
        add(snapshot, &split.in_rows);
    }

    /// Says where all belongs that a target's last look has found.
    pub fn sort_into(&mut self, slot: Slot, stratum: Stratum) {
        let split = self.split(slot);
        for (name, cpus) in mem::take(&mut split.unsorted) {
            let sums = split.interval.entry(name).or_default().entry(stratum).or_default();
            for (position, more) in cpus {
                book(sums, position, &more);
            }
        }
    }

    /// The target's totals in the probes' map have been cleared, and its rows have not.
    pub fn start_afresh(&mut self, slot: Slot) {
        let split = self.split(slot);
        split.in_rows.fill(0);
        split.left_over.fill(0);
    }

    /// Ends an interval, and gives their callers to the `blocks` that were made of a target's
    /// readings, the `whole`. See [`Merge::blocks`].
    pub fn add_to(
        &mut self,
        blocks: &mut BTreeMap<Option<Cpu>, TargetStats>,
        (slot, whole): (Slot, &Pooled),
        merge: &Merge<'_>,
        timed: f64,
    ) {
        let (width, mut change) = (self.width(), Change::default());
        for (name, mut parts) in mem::take(&mut self.split(slot).interval) {
            // All of the target's, even without calls, since their times add up to the time attached.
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
                    block.callers.insert(name.clone(), TargetStats { in_flight: None, ..part });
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
    fn book(&mut self, name: String, position: usize, more: &[u64]) {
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

fn has_calls(block: &TargetStats) -> bool {
    block.calls + block.lost > 0 || block.counts.values().any(Count::has_calls)
}

fn share_deficits(TargetStats { counts, own_counts, callers, .. }: &mut TargetStats) {
    for (id, whole) in counts {
        Count::share_deficit(
            whole,
            callers.values_mut().filter_map(|it| it.counts.get_mut(id)).collect(),
        );
    }
    for (id, whole) in own_counts {
        Count::share_deficit(
            whole,
            callers.values_mut().filter_map(|it| it.own_counts.get_mut(id)).collect(),
        );
    }
}

/// No probe saw the caller of a call whose entry the kernel skipped.
fn add_skipped(block: &mut TargetStats) {
    let calls = block.calls.saturating_sub(block.callers.values().map(|part| part.calls).sum());
    if calls > 0 {
        let missed = Count::missed(calls, Status::empty()).finish(0.0, false);
        let [counts, own_counts] = [&block.counts, &block.own_counts]
            .map(|counts| counts.keys().map(|&id| (id, missed)).collect());
        *block.callers.entry(UNKNOWN_CALLER.to_owned()).or_default() +=
            TargetStats { calls, lost: calls, counts, own_counts, ..TargetStats::default() };
    }
}
