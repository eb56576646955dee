//! Tells true sharing from false.

use std::collections::{BTreeMap, BTreeSet};

use super::{AccessKey, Traffic};
use crate::base::{Cpu, Thread};

/// Samples give no size, so an access is taken to be aligned, and no longer than this.
const WORD_BYTES: u64 = 8;

/// Why a load found its line in another cache. In a tie, the later variant is the line's verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    /// No write by anyone else was sampled.
    NoWriter,
    /// Another thread or CPU writes so near that overlap depends on the access sizes.
    MayOverlap,
    /// Others write only to other bytes of the line.
    False,
    /// Another thread or CPU writes the same address.
    True,
}

impl Sharing {
    pub fn word(self) -> &'static str {
        match self {
            Self::True => "true",
            Self::False => "false",
            Self::NoWriter | Self::MayOverlap => "unknown",
        }
    }

    /// Why the kind of sharing is unknown, if it is.
    pub fn doubt(self) -> Option<&'static str> {
        match self {
            Self::NoWriter => Some("no-writer"),
            Self::MayOverlap => Some("may-overlap"),
            Self::True | Self::False => None,
        }
    }
}

/// Contended loads, by their causes.
#[derive(Clone, Debug, Default)]
pub struct Votes(BTreeMap<Sharing, u64>);

impl Votes {
    pub fn add(&mut self, sharing: Sharing, loads: u64) {
        *self.0.entry(sharing).or_default() += loads;
    }

    /// The most common cause. `None` without contended loads.
    pub fn verdict(&self) -> Option<Sharing> {
        self.0.iter().max_by_key(|(_, loads)| **loads).map(|(&sharing, _)| sharing)
    }
}

/// The owner of an access: the thread for user data, which migrates with it, and the CPU for kernel
/// data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Party {
    Thread(Thread),
    Cpu(Cpu),
}

impl Party {
    fn of<S>(touch: &AccessKey<S>) -> Option<Self> {
        let (thread, cpu) = (touch.thread.map(Self::Thread), touch.cpu.map(Self::Cpu));
        if touch.address.is_kernel() { cpu.or(thread) } else { thread.or(cpu) }
    }

    fn is_surely_not(self, other: Self) -> bool {
        self != other && std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }
}

/// The writers of one cache line, by the address that they write.
pub struct Writers(BTreeMap<u64, BTreeSet<Party>>);

impl Writers {
    pub(super) fn among<S>(touches: &[(&AccessKey<S>, &Traffic)]) -> Self {
        let mut writers = BTreeMap::<_, BTreeSet<_>>::new();
        for (touch, _) in touches.iter().filter(|(_, traffic)| traffic.stores > 0) {
            writers.entry(touch.address.0).or_default().extend(Party::of(touch));
        }
        Self(writers)
    }

    pub(super) fn explain<S>(&self, load: &AccessKey<S>) -> Sharing {
        let (Some(reader), read) = (Party::of(load), load.address.0) else {
            return Sharing::NoWriter;
        };
        // Two parties that each write an address of their own are unlikely to overlap.
        let is_its_own = self.0.get(&read).is_some_and(|writers| writers.contains(&reader));
        let by_others =
            self.0.iter().filter(|(_, all)| all.iter().any(|it| it.is_surely_not(reader)));
        let written: Vec<_> = by_others.map(|(&address, _)| address).collect();
        if written.is_empty() {
            Sharing::NoWriter
        } else if written.contains(&read) {
            Sharing::True
        } else if !is_its_own && written.iter().any(|&address| may_overlap(address, read)) {
            Sharing::MayOverlap
        } else {
            Sharing::False
        }
    }
}

fn may_overlap(a: u64, b: u64) -> bool {
    let longest_of_first = 1 << (a.min(b) | WORD_BYTES).trailing_zeros();
    a.abs_diff(b) < longest_of_first
}
