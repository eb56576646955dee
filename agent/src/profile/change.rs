//! What a target's probes saw in some stretch of time, in one form for both accountings.

use std::ops::AddAssign;

use agent_common::{
    Reading, sum_of_squares,
    threads::{Shape, Shaped},
};

use super::Scope;

#[derive(Default)]
pub struct Change {
    /// For every possible CPU, in the order of the maps.
    pub cpus: Vec<Seen>,
    /// Each CPU's [`Sums`], one after the other.
    pub sums: Vec<[u64; 2]>,
    /// What the kernel's count of skips adds to the calls and the lost calls. It is one figure
    /// for all CPUs.
    pub unplaced_calls: i64,
    pub unplaced_lost: i64,
    /// Skipped entries of which a filter does not know whose they were, less those of earlier
    /// stretches that have turned out to be its own.
    pub unattributed: i64,
    /// Whether skips that left no trace may have hidden calls from a filter.
    pub is_doubtful: bool,
    /// Whether skipped probes can have made one call's exit end an earlier call. To drop every call
    /// that could be such a pair would drop all that sleep.
    pub may_join_calls: bool,
    /// Whether pairs that may be wrong were dropped, which a histogram cannot do.
    pub has_dropped_pairs: bool,
    /// Room for a ledger to work in, which stays in the cache as targets take their turns with it.
    pub(super) spare: Vec<u64>,
}

/// The calls that began on some CPUs.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct Seen {
    pub calls: u64,
    pub lost: u64,
    /// Those of the lost ones for which a counter could not be read, by CPU.
    pub unreadable: u64,
    /// The calls that have ended: those that the sums cover, those not drawn, and the rest.
    pub observed: u64,
    pub passed_over: u64,
    pub unobserved: u64,
    /// The calls that SPE's windows stand for.
    pub windowed: u64,
    pub nested: u64,
    pub crowded_out: u64,
    /// Those of the lost ones that had left by a jump.
    pub unfollowed: u64,
    pub effort: Effort,
}

/// For how many calls the probes ran, and on which path.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct Effort {
    pub measured: u64,
    pub passed_over: u64,
    /// By a filter.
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

impl Change {
    /// Readies it for a ledger, which always sets the same figures by CPU, and hands over `spare`.
    pub(super) fn reuse(&mut self, cpus: usize, shape: Shape) -> Vec<u64> {
        let Self { cpus: mut seen, mut sums, spare, .. } = std::mem::take(self);
        seen.resize(cpus, Seen::default());
        sums.resize(cpus * shape.summed_lanes(), [0; 2]);
        *self = Self { cpus: seen, sums, ..Self::default() };
        spare
    }

    /// The same but for its figures by CPU, of which it has this many that are all zero.
    #[must_use]
    pub fn emptied(&self, cpus: usize, shape: Shape) -> Self {
        let sums = vec![[0; 2]; cpus * shape.summed_lanes()];
        Self { cpus: vec![Seen::default(); cpus], sums, spare: Vec::new(), ..*self }
    }

    pub fn effort(&self) -> Effort {
        let mut sum = Effort::default();
        self.cpus.iter().for_each(|seen| sum += seen.effort);
        sum
    }

    pub fn lanes_of(&self, position: usize, shape: Shape) -> &[[u64; 2]] {
        &self.sums[position * shape.summed_lanes()..][..shape.summed_lanes()]
    }

    /// For a stretch in which counters were changing turns, so that failed reads lose nothing.
    pub fn forgive_failed_reads(&mut self) {
        self.cpus.iter_mut().for_each(|seen| seen.lost -= seen.unreadable);
    }
}

impl AddAssign<&Self> for Change {
    fn add_assign(&mut self, other: &Self) {
        self.cpus.resize(other.cpus.len(), Seen::default());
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

impl Seen {
    pub fn ended(&self) -> u64 {
        self.observed + self.passed_over + self.unobserved
    }

    pub fn is_idle(&self) -> bool {
        self.effort.calls() + self.ended() == 0
    }
}

impl Effort {
    pub fn calls(self) -> u64 {
        self.measured + self.passed_over + self.left_out
    }
}

impl Sums<'_> {
    /// Its times are zero unless the probes read them.
    pub fn reading(self, place: usize) -> Reading {
        let first = self.shape.of_event(place);
        let time = |offset: usize| if self.shape.is_timed { self.lane(first + offset) } else { 0 };
        // Too much may have been taken out for an interrupt.
        let count = self.lane(first).cast_signed().max(0).cast_unsigned();
        Reading { count, enabled: time(2), running: time(3) }
    }

    /// The part of the reading that inner probes saw themselves add.
    pub fn paused(self, place: usize) -> u64 {
        self.lane(self.shape.of_event(place) + 1)
    }

    /// What interrupts would have added to the reading, where they are taken out.
    pub fn interrupts(self, place: usize) -> u64 {
        self.shape.of_interrupts().nth(place).map_or(0, |lane| self.lane(lane))
    }

    /// Of each call's reading without that part. Only if calls are sampled.
    pub fn squares(self, place: usize) -> Option<f64> {
        let first = self.shape.of_squares(place);
        self.shape.is_sampled.then(|| sum_of_squares([self.lane(first), self.lane(first + 1)]))
    }

    /// Each lane of the probes that counts any, and how many.
    pub fn probes(self) -> impl Iterator<Item = (usize, i64)> {
        let runs = self.shape.of_probes().map(move |lane| self.lane(lane).cast_signed());
        runs.enumerate().filter(|&(_, runs)| runs != 0)
    }

    fn lane(self, lane: usize) -> u64 {
        self.lanes[lane][usize::from(self.scope == Scope::Own)]
    }
}
