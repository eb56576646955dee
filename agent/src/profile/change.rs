//! What a target's probes saw over some time, in one form for per-CPU and per-thread accounting.

use std::ops::AddAssign;

use agent_common::{
    Reading, sum_of_squares,
    threads::{Shape, Shaped, Wait},
};

use crate::model::Scope;

#[derive(Default)]
pub struct TotalsDelta {
    /// One entry per possible CPU, in the order of the per-CPU maps.
    pub cpus: Vec<CallCounts>,
    /// Each CPU's [`Sums`], one after the other.
    pub sums: Vec<[u64; 2]>,
    /// The calls and lost calls that the kernel's count of skipped probe runs adds. That count is
    /// not per CPU.
    pub unplaced_calls: i64,
    pub unplaced_lost: i64,
    /// Skipped entries that may or may not match the filter, minus the earlier ones that have since
    /// turned out to match.
    pub unattributed: i64,
    /// Whether skips that left no trace may have hidden calls from a filter.
    pub is_doubtful: bool,
    /// Whether skipped probes may have paired a call's exit with an earlier call's entry. Dropping
    /// every such candidate would drop all calls that sleep.
    pub may_join_calls: bool,
    /// Whether pairs that may be wrong were dropped, which a histogram cannot do.
    pub has_dropped_pairs: bool,
    /// A ledger's scratch buffer, which all targets share so that it stays in the cache.
    pub(super) spare: Vec<u64>,
}

/// The calls that began on some CPUs.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct CallCounts {
    pub calls: u64,
    pub lost: u64,
    /// The lost calls for which a counter could not be read. Only with per-CPU accounting.
    pub unreadable: u64,
    /// The calls that have ended: those in the sums, those that sampling left out, and the rest.
    pub observed: u64,
    pub passed_over: u64,
    pub unobserved: u64,
    /// The calls that SPE's windows stand for.
    pub windowed: u64,
    pub nested: u64,
    pub crowded_out: u64,
    /// The lost calls that left by a jump, and returned to where no probe was.
    pub unfollowed: u64,
    /// The calls that `--filter` has left out because it could not read a value.
    pub undecided: u64,
    pub effort: Effort,
}

/// For how many calls the probes ran, and on which path.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct Effort {
    pub measured: u64,
    pub passed_over: u64,
    /// Calls that a filter rejected.
    pub left_out: u64,
    /// Measured calls that began inside another.
    pub inner: u64,
}

/// For each of a [`Shape`]'s lanes, the sums of `total` and of `self`.
#[derive(Clone, Copy)]
pub struct Sums<'a> {
    pub lanes: &'a [[u64; 2]],
    pub shape: Shape,
    pub scope: Scope,
}

impl TotalsDelta {
    /// Resizes the buffers and hands over `spare`. Per-CPU figures are not zeroed, since a ledger
    /// always overwrites the same ones.
    pub(super) fn reuse(&mut self, cpus: usize, shape: Shape) -> Vec<u64> {
        let Self { cpus: mut seen, mut sums, spare, .. } = std::mem::take(self);
        seen.resize(cpus, CallCounts::default());
        sums.resize(cpus * shape.summed_lanes(), [0; 2]);
        *self = Self { cpus: seen, sums, ..Self::default() };
        spare
    }

    /// A copy whose per-CPU figures are replaced by `cpus` zeroed entries.
    #[must_use]
    pub fn emptied(&self, cpus: usize, shape: Shape) -> Self {
        let sums = vec![[0; 2]; cpus * shape.summed_lanes()];
        Self { cpus: vec![CallCounts::default(); cpus], sums, spare: Vec::new(), ..*self }
    }

    pub fn effort(&self) -> Effort {
        let mut sum = Effort::default();
        self.cpus.iter().for_each(|seen| sum += seen.effort);
        sum
    }

    pub fn lanes_of(&self, position: usize, shape: Shape) -> &[[u64; 2]] {
        &self.sums[position * shape.summed_lanes()..][..shape.summed_lanes()]
    }

    /// Stops counting failed reads as lost calls. They are expected while counters are rotated.
    pub fn forgive_failed_reads(&mut self) {
        self.cpus.iter_mut().for_each(|seen| seen.lost -= seen.unreadable);
    }
}

impl AddAssign<&Self> for TotalsDelta {
    fn add_assign(&mut self, other: &Self) {
        self.cpus.resize(other.cpus.len(), CallCounts::default());
        self.sums.resize(other.sums.len(), [0; 2]);
        self.cpus.iter_mut().zip(&other.cpus).for_each(|(seen, more)| *seen += *more);
        add_lanes(&mut self.sums, &other.sums);
        self.unplaced_calls += other.unplaced_calls;
        self.unplaced_lost += other.unplaced_lost;
        self.unattributed += other.unattributed;
        self.is_doubtful |= other.is_doubtful;
        self.may_join_calls |= other.may_join_calls;
        self.has_dropped_pairs |= other.has_dropped_pairs;
    }
}

#[inline]
pub fn add_lanes(sums: &mut [[u64; 2]], more: &[[u64; 2]]) {
    let words = sums.as_flattened_mut().iter_mut().zip(more.as_flattened());
    words.for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
}

impl CallCounts {
    pub fn ended(&self) -> u64 {
        self.observed + self.passed_over + self.unobserved
    }

    pub fn is_idle(&self) -> bool {
        self.effort.calls() + self.ended() + self.undecided == 0
    }
}

impl Effort {
    pub fn calls(self) -> u64 {
        self.measured + self.passed_over + self.left_out
    }
}

impl Sums<'_> {
    /// The summed reading of a counter. Its times are zero unless the probes read them.
    pub fn reading(self, place: usize) -> Reading {
        let first = self.shape.of_event(place);
        let time = |offset: usize| if self.shape.is_timed { self.lane(first + offset) } else { 0 };
        // Too much may have been taken out for an interrupt.
        let count = self.lane(first).cast_signed().max(0).cast_unsigned();
        Reading { count, enabled: time(2), running: time(3) }
    }

    /// The part of the reading that inner calls' probes measured as their own cost.
    pub fn paused(self, place: usize) -> u64 {
        self.lane(self.shape.of_event(place) + 1)
    }

    /// What interrupts would have added to the reading, where they are taken out.
    pub fn interrupts(self, place: usize) -> u64 {
        self.shape.of_interrupts().nth(place).map_or(0, |lane| self.lane(lane))
    }

    /// The sum of squares of each call's reading less `paused`. `None` unless calls are sampled.
    pub fn squares(self, place: usize) -> Option<f64> {
        let first = self.shape.of_squares(place);
        self.shape.is_sampled.then(|| sum_of_squares([self.lane(first), self.lane(first + 1)]))
    }

    /// The index and count of each non-zero lane that counts probe runs.
    pub fn probes(self) -> impl Iterator<Item = (usize, i64)> {
        let runs = self.shape.of_probes().map(move |lane| self.lane(lane).cast_signed());
        runs.enumerate().filter(|&(_, runs)| runs != 0)
    }

    pub fn wait(self, wait: Wait) -> u64 {
        self.lane(self.shape.of_wait(wait))
    }

    fn lane(self, lane: usize) -> u64 {
        self.lanes[lane][usize::from(self.scope == Scope::Own)]
    }
}
