//! Turns the probes' cumulative totals into deltas since the last reading.

use std::{mem, slice::ChunksExact};

use agent_common::{
    Calls, Column, Skips, Totals, Vetting,
    threads::{Shape, Shaped, ThreadCalls, ThreadTotals, inside_lane},
};
use bytemuck::{Pod, cast_slice};

use super::{CallCounts, Effort, TotalsDelta};

/// Whether calls in flight are tracked per CPU or per thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Cpu,
    Thread,
}

/// How the probes' map of totals is laid out.
#[derive(Clone, Copy, Debug)]
pub struct MapLayout {
    pub owner: Owner,
    pub shape: Shape,
}

impl MapLayout {
    /// The bytes of one target on one CPU.
    pub fn size(self) -> usize {
        match self.owner {
            Owner::Cpu => Calls::size(self.shape.events),
            Owner::Thread => ThreadTotals::size(self.shape),
        }
    }

    /// The part of each CPU's value that has totals.
    fn totals(self, snapshot: &[u64]) -> impl ExactSizeIterator<Item = &[u64]> {
        let start =
            if self.owner == Owner::Cpu { Calls::TOTALS_AT } else { ThreadTotals::CALLS_AT };
        snapshot.chunks_exact(self.size() / WORD).map(move |value| &value[start / WORD..])
    }
}

const WORD: usize = size_of::<u64>();

pub struct Ledger {
    layout: MapLayout,
    /// Each CPU's totals at the last reading. Empty before the first, which stands for all zero.
    last: Vec<u64>,
    vetting: Vetting,
    /// Whether the kernel's count of skips includes calls that are not to be counted.
    is_filtered: bool,
    /// Skipped entries whose unmatched exit may still come.
    awaited: u64,
}

impl Ledger {
    /// A ledger for totals that start at zero.
    pub fn new(layout: MapLayout, is_filtered: bool) -> Self {
        Self { layout, last: Vec::new(), vetting: Vetting::default(), is_filtered, awaited: 0 }
    }

    /// Writes the deltas to `change`, given a target's map value for every possible CPU, and the
    /// probe runs that the kernel has skipped since the last reading.
    pub fn advance(&mut self, snapshot: &[u64], skips: Skips, change: &mut TotalsDelta) {
        let layout = self.layout;
        let (cpus, width) =
            (layout.totals(snapshot).len(), layout.totals(snapshot).next().map_or(1, <[_]>::len));
        self.last.resize(cpus * width, 0);
        let mut words = change.reuse(cpus, layout.shape);
        words.resize(cpus * width, 0);
        let rows = words.chunks_exact_mut(width).zip(self.last.chunks_exact_mut(width));
        for ((differences, last), now) in rows.zip(layout.totals(snapshot)) {
            for ((difference, last), &now) in differences.iter_mut().zip(last).zip(now) {
                *difference = now.wrapping_sub(mem::replace(last, now));
            }
        }
        match layout.owner {
            Owner::Cpu => self.by_cpu(&words.chunks_exact(width), skips, change),
            Owner::Thread => self.by_thread(&words.chunks_exact(width), skips, change),
        }
        change.spare = words;
    }

    /// The calls with a frame on each CPU at the last reading. `None` with per-CPU accounting.
    pub fn in_flight(&self) -> Option<impl Iterator<Item = u64>> {
        Some(self.frames()?.map(in_flight))
    }

    /// Whether any call has been passed over without a frame, and may be in flight unseen.
    pub fn lacks_frames(&self) -> bool {
        self.frames().is_some_and(|mut cpus| cpus.any(|calls| calls.unframed > 0))
    }

    fn frames(&self) -> Option<impl Iterator<Item = &ThreadCalls>> {
        let width = (self.layout.size() - ThreadTotals::CALLS_AT) / WORD;
        (self.layout.owner == Owner::Thread)
            .then(|| self.last.chunks_exact(width).map(|totals| split(totals).0))
    }

    /// Adds the calls in flight to the last reading's `change` as lost, before the probes detach.
    pub fn abandon(&self, change: &mut TotalsDelta) {
        for (seen, calls) in change.cpus.iter_mut().zip(self.in_flight().into_iter().flatten()) {
            (seen.lost, seen.unobserved) = (seen.lost + calls, seen.unobserved + calls);
        }
    }

    /// Whether any call has a frame.
    pub fn has_open_calls(&self, snapshot: &[u64]) -> bool {
        self.layout.owner == Owner::Thread
            && self.layout.totals(snapshot).any(|totals| in_flight(split(totals).0) > 0)
    }

    fn by_cpu(&mut self, rows: &ChunksExact<'_, u64>, skips: Skips, change: &mut TotalsDelta) {
        let cpus = || rows.clone().map(split::<Totals>);
        let explained = cpus().map(|(totals, _)| totals.exits_without_entry()).sum();
        let (trusted, shape) = (self.vetting.trusts(explained, skips), self.layout.shape);
        (change.unplaced_calls, change.unplaced_lost) = (skips.entries as i64, skips.exits as i64);
        let inside = shape.of_probes().start + inside_lane(0);
        let lanes = change.sums.chunks_exact_mut(shape.summed_lanes());
        for ((totals, columns), (seen, lanes)) in cpus().zip(change.cpus.iter_mut().zip(lanes)) {
            let settled = totals.settle(trusted);
            change.unplaced_calls -= settled.witnessed.entries as i64;
            change.unplaced_lost -= settled.witnessed.exits as i64;
            change.has_dropped_pairs |= !trusted && totals.doubtful > 0;
            let (lost, passed_over) =
                (settled.unmeasured + settled.witnessed.exits, totals.passed_over);
            // An exit without an entry, as while the probes are being attached, costs half a call.
            let measured = (totals.entries + totals.unmatched / 2).saturating_sub(passed_over);
            let calls = settled.entries + settled.witnessed.entries;
            *seen = CallCounts {
                calls,
                windowed: calls,
                lost,
                observed: settled.measured,
                passed_over,
                unobserved: lost,
                effort: Effort { measured, passed_over, ..Effort::default() },
                unreadable: totals.read_errors,
                ..CallCounts::default()
            };
            lanes[inside] = [settled.measured; 2];
            for (event, column) in cast_slice::<_, Column>(columns).iter().enumerate() {
                let (certain, doubtful) = (column.certain, column.doubtful);
                let sum = |certain: u64, doubtful| {
                    [certain.wrapping_add(if trusted { doubtful } else { 0 }); 2]
                };
                lanes[shape.of_event(event)] = sum(certain.count, doubtful.count);
                if let Some(lane) = shape.of_interrupts().nth(event) {
                    lanes[lane] = [column.interrupts; 2];
                }
                for word in (0..2).filter(|_| shape.is_sampled) {
                    lanes[shape.of_squares(event) + word] =
                        sum(certain.squares[word], doubtful.squares[word]);
                }
            }
        }
    }

    fn by_thread(&mut self, rows: &ChunksExact<'_, u64>, skips: Skips, change: &mut TotalsDelta) {
        let cpus = || rows.clone().map(split::<ThreadCalls>);
        let trusted = self.vetting.trusts(cpus().map(|(calls, _)| calls.unmatched).sum(), skips);
        let mut unplaced = skips.entries + self.awaited;
        let lanes = change.sums.chunks_exact_mut(self.layout.shape.summed_lanes());
        for ((calls, sums), (seen, lanes)) in cpus().zip(change.cpus.iter_mut().zip(lanes)) {
            // Exits are also unmatched when their call began before the run.
            let skipped = calls.unmatched.min(unplaced);
            unplaced -= skipped;
            change.may_join_calls |= !trusted && calls.switched > 0;
            let passed_over = calls.passed_over + calls.unframed;
            *seen = CallCounts {
                calls: calls.entries + skipped,
                lost: calls.lost + skipped,
                unreadable: 0,
                observed: calls.observed,
                passed_over,
                unobserved: calls.unobserved + skipped,
                // A thread's window is complete only when its call is, and a folded call has none.
                windowed: (calls.observed + passed_over + calls.unobserved + skipped)
                    .saturating_sub(calls.folded),
                nested: calls.nested,
                crowded_out: calls.crowded_out,
                unfollowed: calls.unfollowed,
                undecided: calls.undecided,
                effort: Effort {
                    measured: calls.entries.saturating_sub(calls.unframed) + calls.rejected,
                    passed_over: calls.unframed,
                    left_out: calls.idle_probes.saturating_sub(calls.unframed).div_ceil(2),
                    inner: calls.inner,
                },
            };
            lanes.copy_from_slice(cast_slice(sums));
        }
        if self.is_filtered {
            change.is_doubtful |= unplaced > 0;
            change.unattributed = unplaced as i64 - self.awaited as i64;
            self.awaited = unplaced.min(skips.entries);
        } else {
            (change.unplaced_calls, change.unplaced_lost) = (unplaced as i64, unplaced as i64);
        }
    }
}

/// Splits `words` into a header and the rest.
pub(super) fn split<Header: Pod>(words: &[u64]) -> (&Header, &[u64]) {
    let (header, rest) = words.split_at(size_of::<Header>() / WORD);
    (&cast_slice(header)[0], rest)
}

fn in_flight(calls: &ThreadCalls) -> u64 {
    calls.entries.saturating_sub(calls.exits + calls.lost + calls.unframed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(is_filtered: bool) -> Ledger {
        Ledger::new(MapLayout { owner: Owner::Thread, shape: Shape::default() }, is_filtered)
    }

    /// The calls, lost calls and calls in flight of the whole host, and whether they are doubtful.
    fn advance(
        ledger: &mut Ledger,
        [entries, exits, lost, unmatched, switched]: [u64; 5],
        skips: [u64; 2],
    ) -> ([u64; 3], bool) {
        let calls = ThreadCalls { entries, exits, lost, unmatched, switched, ..Default::default() };
        let snapshot = [&[0], cast_slice(&[calls]), &[0, 0]].concat();
        let mut change = TotalsDelta::default();
        ledger.advance(&snapshot, Skips { entries: skips[0], exits: skips[1] }, &mut change);
        let calls = change.cpus[0].calls + change.unplaced_calls as u64;
        let lost = change.cpus[0].lost + change.unplaced_lost as u64;
        (
            [calls, lost, ledger.in_flight().unwrap().sum()],
            change.is_doubtful || change.may_join_calls,
        )
    }

    #[test]
    fn a_skipped_entry_is_one_lost_call_whenever_its_exit_comes() {
        let mut ledger = ledger(false);
        assert_eq!(advance(&mut ledger, [10, 6, 1, 0, 6], [1, 0]), ([11, 2, 3], false));
        assert_eq!(advance(&mut ledger, [10, 9, 1, 1, 9], [0, 0]), ([0, 0, 0], false));
        assert_eq!(advance(&mut ledger, [12, 11, 1, 1, 11], [1, 1]), ([3, 1, 0], true));
    }

    #[test]
    fn a_filter_takes_only_the_skips_that_its_own_threads_witness() {
        let mut ledger = ledger(true);
        assert_eq!(advance(&mut ledger, [5, 5, 0, 2, 0], [0, 0]), ([5, 0, 0], false));
        assert_eq!(advance(&mut ledger, [5, 5, 0, 3, 0], [40, 0]), ([1, 1, 0], true));
    }
}
