//! What samples say about a target, and how far that can be trusted.

use std::{collections::BTreeMap, ops::AddAssign, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Dimension, Latencies, Loads, MemoryStats, Profile, SampleSource, Status, Tally,
    drill::{Breakdown, LineSet},
    share,
};
use crate::symbol::{FunctionListing, Location};

/// With fewer samples, a share can be off by more than ten points.
const ENOUGH_FOR_SHARES: f64 = 100.0;
/// The share of calls that may lack any window before `total` is in doubt.
const UNSEEN_CALLS_TOLERATED: f64 = 0.05;
/// The share of `total` that may be the hook's. More could move a level by over ten points.
const HOOK_TOLERATED: f64 = 0.1;
/// In a recording from Neoverse N1 r3p1, a branch target has this many times the samples of the
/// next instruction.
pub(super) const BRANCH_TARGET_BIAS: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// The target's own instructions.
    #[serde(rename = "self")]
    Own,
    /// The target's instructions and those of its callees.
    Total,
}

/// Which of a target's records only its call windows can find.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WindowsFor {
    /// The target's own records, if the PC alone does not tell: in user code, or under a filter.
    pub own: bool,
    /// The records of its callees, if it has any. Otherwise `total` is `self`.
    pub callees: bool,
}

impl WindowsFor {
    pub fn any(self) -> bool {
        self.own || self.callees
    }

    pub fn scope(self, scope: Scope) -> bool {
        self.own || self.callees && scope == Scope::Total
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub source: SampleSource,
    pub own: MemoryStats,
    pub total: MemoryStats,
    pub needs: WindowsFor,
    /// The loads that stalled, by the callee that made them.
    pub slow_loads: Profile<String, Loads>,
    /// `total` broken down by each `--by` key that gives names.
    pub breakdowns: Profile<Dimension, Breakdown>,
    /// The code of the costliest functions, by their starts, if an output shows it.
    #[serde(with = "super::list")]
    pub listings: BTreeMap<Location, Arc<FunctionListing>>,
    /// The latencies of `total`'s loads, if `--by` has a key that needs SPE.
    pub latencies: Latencies,
    /// The report's contended cache lines that the target accessed.
    pub lines: LineSet,
    /// Records in windows: all of them, and those that were left out as the hook's.
    pub records_in_windows: u64,
    pub hook_records: u64,
    /// At most this many of the operations in `total` are the hook's, and passed for callees.
    pub from_hook: f64,
    pub windows: u64,
    /// Calls on CPUs that have SPE.
    pub calls: u64,
    /// Calls on CPUs that logged no window.
    pub unseen_calls: u64,
    /// Whether a CPU has sampled some instructions of a basic block more often than others.
    pub favours_branch_targets: bool,
    pub status: Status,
}

impl Memory {
    /// How many functions of a target are listed.
    pub const LISTINGS: usize = 3;

    pub fn stats(&self, scope: Scope) -> &MemoryStats {
        match scope {
            Scope::Own => &self.own,
            Scope::Total => &self.total,
        }
    }

    /// Whether `population`, a tally of this scope, has too few samples to be split into shares.
    pub fn too_few(&self, scope: Scope, population: &Tally) -> bool {
        let unseen = self.unseen_calls as f64 > UNSEEN_CALLS_TOLERATED * self.calls as f64;
        population.effective_records(self.stats(scope).grain) < ENOUGH_FOR_SHARES
            || self.needs.scope(scope) && unseen
    }

    /// The share of the calls that a scope's records were drawn from.
    pub fn observed(&self, scope: Scope) -> Option<f64> {
        if self.needs.scope(scope) {
            share(self.windows as f64, self.calls as f64).map(|share| share.min(1.0))
        } else {
            Some(1.0)
        }
    }

    /// Takes note that the hook has up to `missed` unrecognised records for each known one.
    pub fn allow_for_hook(&mut self, missed: f64) {
        if self.needs.callees || !self.source.has_levels() {
            self.from_hook = missed * self.hook_records as f64 * self.total.grain;
        }
    }

    /// The most operations of `scope` that can be the hook's.
    fn most_from_hook(&self, scope: Scope) -> f64 {
        // Time that a trap spends with interrupts off is charged to the target's own instructions.
        let certain = if self.source.has_levels() { self.own.all.operations } else { 0.0 };
        self.from_hook.min(self.stats(scope).all.operations - certain).max(0.0)
    }

    /// Whether so much of `scope` may be the hook's that its figures are unknown.
    pub fn is_below_noise(&self, scope: Scope) -> bool {
        self.most_from_hook(scope) > HOOK_TOLERATED * self.stats(scope).all.operations
    }

    /// The 95% margin of one of the tallies in `scope`.
    pub fn margin(&self, scope: Scope, tally: &Tally) -> f64 {
        self.stats(scope).margin(tally) + self.most_from_hook(scope).min(tally.operations)
    }

    /// What the margin of a figure of one source line must allow for besides chance.
    pub fn bias_of_line(&self, figure: f64) -> f64 {
        if self.favours_branch_targets { (BRANCH_TARGET_BIAS - 1.0) * figure } else { 0.0 }
    }

    /// Keeps the listings of a long run few, by dropping those of the cheapest functions.
    fn add_listings(&mut self, listings: BTreeMap<Location, Arc<FunctionListing>>) {
        const KEPT: usize = 8 * Memory::LISTINGS;
        self.listings.extend(listings);
        if self.listings.len() > 2 * KEPT {
            let ranked =
                self.breakdowns.get(&Dimension::Symoff).into_iter().flat_map(|it| it.functions());
            let kept = ranked.filter_map(|(function, _)| self.listings.remove_entry(function));
            self.listings = kept.take(KEPT).collect();
        }
    }

    pub fn round(&mut self) {
        self.own.round();
        self.total.round();
    }
}

impl AddAssign for Memory {
    fn add_assign(&mut self, other: Self) {
        self.source = other.source;
        self.own += other.own;
        self.total += other.total;
        self.needs.own |= other.needs.own;
        self.needs.callees |= other.needs.callees;
        self.slow_loads += other.slow_loads;
        self.breakdowns += other.breakdowns;
        self.add_listings(other.listings);
        self.latencies += other.latencies;
        self.lines += other.lines;
        self.records_in_windows += other.records_in_windows;
        self.hook_records += other.hook_records;
        self.from_hook += other.from_hook;
        self.windows += other.windows;
        self.calls += other.calls;
        self.unseen_calls += other.unseen_calls;
        self.favours_branch_targets |= other.favours_branch_targets;
        self.status += other.status;
    }
}

#[cfg(test)]
impl Memory {
    pub fn of_stats(own: &MemoryStats, total: &MemoryStats) -> Self {
        Self { own: *own, total: *total, ..Self::default() }
    }
}
