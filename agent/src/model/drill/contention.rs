//! Finds the cache lines that CPUs take from each other. Pure.

mod lines;
mod named;
mod sharing;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, hash::Hash, ops::AddAssign};

use hashbrown::HashMap;
pub use lines::{AccessLabel, Contended, OffsetAccesses, Users};
use serde::{Deserialize, Serialize};
pub use sharing::Sharing;

use crate::{
    base::{Address, Cpu, Level, Process, Thread},
    spe::Kind,
};

pub(super) const LINE_BYTES: u64 = 64;
/// At this many touches, the less useful half is dropped. They then fill a table of 2^17 slots.
const MOST_TOUCHES: usize = 7 << 14;

/// One sampled operation. `S` is how the caller identifies its code.
#[derive(Clone, Copy, Debug)]
pub struct SampledAccess<S> {
    /// The address space. Ignored for a kernel address, which is the same in every process.
    pub space: Option<Process>,
    pub address: Address,
    pub kind: Kind,
    /// An atomic that returns a value is sampled as a load, and yet it writes.
    pub is_atomic: bool,
    pub latency: Option<u64>,
    pub stall: u64,
    pub thread: Option<Thread>,
    pub cpu: Option<Cpu>,
    pub site: S,
}

/// Counts of samples. An atomic is a load and a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub loads: u64,
    pub stores: u64,
    /// The loads that another core's cache served, on this socket and on another.
    pub peer: u64,
    pub remote: u64,
    /// How many of the `peer` and `remote` loads have a latency, and the sum of those latencies.
    pub timed: u64,
    pub cycles: u64,
    /// The time that those loads took beyond a hit, once they were issued.
    pub stall: u64,
    /// The loads that do not say whether another core's cache served them.
    pub unplaced: u64,
}

impl Traffic {
    fn of<S>(access: &SampledAccess<S>) -> Self {
        let level = access.kind.level();
        let (peer, remote) = (level == Some(Level::Peer), level == Some(Level::Remote));
        let latency = access.latency.filter(|_| peer || remote);
        Self {
            loads: level.is_some().into(),
            stores: (access.kind == Kind::STORE || access.is_atomic).into(),
            peer: peer.into(),
            remote: remote.into(),
            timed: latency.is_some().into(),
            cycles: latency.unwrap_or(0),
            stall: latency.map_or(0, |_| access.stall),
            unplaced: matches!(level, Some(Level::BeyondL1 | Level::Unknown)).into(),
        }
    }

    pub fn contended(self) -> u64 {
        self.peer + self.remote
    }

    /// The contended loads that are not among those of `part`.
    fn contended_beyond(self, part: Self) -> Self {
        let (peer, remote) = (self.peer - part.peer, self.remote - part.remote);
        let (timed, cycles) = (self.timed - part.timed, self.cycles.saturating_sub(part.cycles));
        let stall = self.stall.saturating_sub(part.stall);
        Self { loads: peer + remote, peer, remote, timed, cycles, stall, ..Self::default() }
    }

    fn accesses(self) -> u64 {
        self.loads + self.stores
    }
}

/// Saturates, because a file can claim any latency.
impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.loads += other.loads;
        self.stores += other.stores;
        self.peer += other.peer;
        self.remote += other.remote;
        self.timed += other.timed;
        self.unplaced += other.unplaced;
        self.cycles = self.cycles.saturating_add(other.cycles);
        self.stall = self.stall.saturating_add(other.stall);
    }
}

/// The key by which accesses are aggregated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct AccessKey<S> {
    space: Option<Process>,
    address: Address,
    thread: Option<Thread>,
    cpu: Option<Cpu>,
    site: S,
}

type LineId = (Option<Process>, Address);

impl<S> AccessKey<S> {
    fn line(&self) -> LineId {
        (self.space, Address(self.address.0 & !(LINE_BYTES - 1)))
    }
}

/// Sampled accesses by cache line. A line's writer may be sampled before any load shows contention,
/// so quiet lines are kept too while there is room. Only `touches` is bounded.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound(serialize = "S: Serialize", deserialize = "S: Eq + Hash + Deserialize<'de>"))]
pub struct Contention<S> {
    #[serde(with = "crate::model::list")]
    touches: HashMap<AccessKey<S>, Traffic>,
    /// Each line's contended loads, including those dropped from `touches`.
    #[serde(with = "crate::model::list")]
    lines: HashMap<LineId, Traffic>,
    total: Traffic,
    dropped: Traffic,
}

impl<S> Default for Contention<S> {
    fn default() -> Self {
        let (touches, lines, total, dropped) = Default::default();
        Self { touches, lines, total, dropped }
    }
}

impl<S: Clone + Ord + Hash> Contention<S> {
    /// Ignores anything but loads and stores.
    pub fn add(&mut self, access: SampledAccess<S>) {
        if access.kind.touches_memory() {
            let traffic = Traffic::of(&access);
            let SampledAccess { space, address, thread, cpu, site, .. } = access;
            let space = space.filter(|_| !address.is_kernel());
            self.total += traffic;
            let touch = AccessKey { space, address, thread, cpu, site };
            if traffic.contended() > 0 {
                *self.lines.entry(touch.line()).or_default() += traffic;
            }
            self.keep(touch, traffic);
        }
    }

    /// The traffic of all accesses, including the dropped ones.
    pub fn total(&self) -> Traffic {
        self.total
    }

    /// The part of the total of which no offset, thread or code is known, for lack of room.
    pub fn dropped(&self) -> Traffic {
        self.dropped
    }

    /// The sites that [`Self::ranked`] will ask to label, with repeats.
    pub fn sites(&self) -> impl Iterator<Item = (Option<Process>, Address, &S)> {
        self.of_contended_lines().map(|(touch, _)| (touch.space, touch.address, &touch.site))
    }

    /// The sites of [`Self::sites`], each with a sample count as its weight.
    pub fn weighted_sites(&self) -> impl Iterator<Item = (&S, u64)> {
        self.of_contended_lines()
            .map(|(touch, traffic)| (&touch.site, traffic.loads.max(traffic.stores)))
    }

    fn of_contended_lines(&self) -> impl Iterator<Item = (&AccessKey<S>, &Traffic)> {
        self.touches.iter().filter(|(touch, _)| self.lines.contains_key(&touch.line()))
    }

    fn keep(&mut self, touch: AccessKey<S>, traffic: Traffic) {
        *self.touches.entry(touch).or_default() += traffic;
        if self.touches.len() >= MOST_TOUCHES {
            self.make_room();
        }
    }

    /// Drops half of the touches. Each line keeps its busiest, in proportion to its share of the
    /// contention. Ties are broken by the key, so the result is deterministic.
    #[cold]
    fn make_room(&mut self) {
        let mut touches: Vec<_> = self.touches.drain().collect();
        touches.sort_unstable_by(|(a, first), (b, second)| {
            (a.line(), second.accesses(), a).cmp(&(b.line(), first.accesses(), b))
        });
        let mut worths = Vec::with_capacity(touches.len());
        for line in touches.chunk_by(|a, b| a.0.line() == b.0.line()) {
            let contended = self.lines.get(&line[0].0.line()).map_or(0, |it| it.contended());
            let accesses: u64 = line.iter().map(|(_, traffic)| traffic.accesses()).sum();
            let ranks = 1..=line.len() as u64;
            worths.extend(ranks.map(|rank| Reverse([(contended << 20) / rank, accesses])));
        }
        let mut touches: Vec<_> = worths.into_iter().zip(0u32..).zip(touches).collect();
        let kept = touches.len() / 2;
        touches.select_nth_unstable_by_key(kept, |(order, _)| *order);
        touches.drain(kept..).for_each(|(_, (_, traffic))| self.dropped += traffic);
        self.touches.extend(touches.into_iter().map(|(_, kept)| kept));
    }
}

impl<S: Clone + Ord + Hash> AddAssign for Contention<S> {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.dropped += other.dropped;
        other
            .lines
            .into_iter()
            .for_each(|(line, more)| *self.lines.entry(line).or_default() += more);
        other.touches.into_iter().for_each(|(touch, traffic)| self.keep(touch, traffic));
    }
}
