//! What each address space had mapped, at any time of a recording. Pure.
//!
//! SPE data can be written long after it was sampled, so nothing is forgotten. A child refers to its
//! parent's space as it was at the fork, and the parts of a mapping that are replaced move to a list.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::{
    files::FileIndex,
    holders::HolderIndex,
    versions::{ALWAYS, overlap},
};
use crate::{datafile::Time, spe::Address};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceIndex(pub u32);

impl SpaceIndex {
    pub const KERNEL: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub file: FileIndex,
    /// From an address to a place in the file, by wrapping addition.
    pub bias: u64,
    pub holder: HolderIndex,
}

/// An answer, which holds for all of these addresses at all of these times.
#[derive(Clone, Debug)]
pub struct Tenure {
    pub mapping: Option<Mapping>,
    pub addresses: Range<Address>,
    pub times: Range<Time>,
}

pub struct Spaces(Vec<Space>);

#[derive(Default)]
struct Space {
    forked_from: Option<(SpaceIndex, Time)>,
    /// With the time since which it is there.
    current: RangeMap<Address, (Time, Mapping)>,
    /// In the order of their ends.
    replaced: Vec<Tenure>,
    /// Their addresses. A look-up elsewhere need not go through them.
    ever_replaced: RangeSet<Address>,
}

impl Default for Spaces {
    fn default() -> Self {
        Self(vec![Space::default()])
    }
}

impl Spaces {
    pub fn create(&mut self, mut forked_from: Option<(SpaceIndex, Time)>) -> SpaceIndex {
        // Or a long line of forks would make for long look-ups.
        if let Some(parent) = forked_from.map(|(parent, _)| &self.0[parent.0 as usize])
            && parent.current.is_empty()
        {
            forked_from = parent.forked_from;
        }
        self.0.push(Space { forked_from, ..Space::default() });
        SpaceIndex(self.0.len() as u32 - 1)
    }

    /// Without a mapping, it leaves a hole.
    pub fn map(
        &mut self,
        space: SpaceIndex,
        time: Time,
        at: Range<Address>,
        mapping: Option<Mapping>,
    ) {
        if at.is_empty() {
            return;
        }
        let Space { current, replaced, ever_replaced, .. } = &mut self.0[space.0 as usize];
        let end = replaced.last().map_or(time, |last| last.times.end.max(time));
        let old = current.overlapping(&at).filter(|(_, (since, _))| *since < time);
        for (addresses, &(since, mapping)) in old {
            let addresses = overlap(addresses, &at);
            ever_replaced.insert(addresses.clone());
            replaced.push(Tenure { mapping: Some(mapping), addresses, times: since..end });
        }
        match mapping {
            Some(mapping) => current.insert(at, (time, mapping)),
            None => current.remove(at),
        }
    }

    pub fn find(&self, space: SpaceIndex, address: Address, time: Time) -> Tenure {
        let mut space = &self.0[space.0 as usize];
        let mut tenure = space.find(address, time);
        while let (None, Some((parent, forked))) = (tenure.mapping, space.forked_from) {
            space = &self.0[parent.0 as usize];
            let inherited = space.find(address, forked);
            tenure.mapping = inherited.mapping;
            tenure.addresses = overlap(&tenure.addresses, &inherited.addresses);
        }
        tenure
    }
}

impl Space {
    fn find(&self, address: Address, time: Time) -> Tenure {
        /// A hole is described only this far, which keeps its search short.
        const NEIGHBOURHOOD: u64 = 0xffff;

        let mut hole = match self.current.get_key_value(&address) {
            Some((addresses, &(since, mapping))) if since <= time => {
                let (addresses, times) = (addresses.clone(), since..ALWAYS.end);
                return Tenure { mapping: Some(mapping), addresses, times };
            }
            Some((addresses, &(since, _))) => {
                Tenure { mapping: None, addresses: addresses.clone(), times: ALWAYS.start..since }
            }
            None => {
                let start = address.0 & !NEIGHBOURHOOD;
                let near = Address(start)..Address(start.saturating_add(NEIGHBOURHOOD + 1));
                let gap = self.current.gaps(&near).find(|gap| gap.contains(&address));
                Tenure { mapping: None, addresses: gap.unwrap_or(address..address), times: ALWAYS }
            }
        };
        if !self.ever_replaced.contains(&address) {
            let gap = self.ever_replaced.gaps(&hole.addresses).find(|gap| gap.contains(&address));
            return Tenure { addresses: gap.unwrap_or(address..address), ..hole };
        }
        let (earlier, later) =
            self.replaced.split_at(self.replaced.partition_point(|old| old.times.end <= time));
        hole.times.start = earlier.last().map_or(ALWAYS.start, |old| old.times.end);
        for old in later.iter().filter(|old| !overlap(&old.addresses, &hole.addresses).is_empty()) {
            if old.times.start > time {
                hole.times.end = hole.times.end.min(old.times.start);
            } else if old.addresses.contains(&address) {
                return old.clone();
            } else {
                // A neighbour was there, so the hole is smaller than it looks.
                hole.times.end = hole.times.start;
            }
        }
        hole
    }
}
