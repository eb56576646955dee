//! What each address space had mapped, at any time of a recording. Pure.
//!
//! SPE data can be written long after it was sampled, so nothing is forgotten. A child starts with
//! its parent's mappings, and the parts of a mapping that are replaced move to a list.

use std::ops::Range;

use rangemap::RangeSet;

use super::{
    mapping::Mapping,
    program::Program,
    versions::{ALWAYS, overlap},
};
use crate::{
    base::{Address, Time},
    symbol::SharedRanges,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceIndex(pub u32);

impl SpaceIndex {
    pub const KERNEL: Self = Self(0);
}

/// An answer, which holds for all of these addresses at all of these times.
#[derive(Clone, Debug)]
pub struct MappingLifetime {
    pub mapping: Option<Mapping>,
    pub addresses: Range<Address>,
    pub times: Range<Time>,
}

pub struct Spaces(Vec<Space>);

#[derive(Default)]
struct Space {
    program: Program,
    /// With the time since which it is there.
    current: SharedRanges<Address, (Time, Mapping)>,
    /// In the order of their ends.
    replaced: Vec<MappingLifetime>,
    /// Their addresses. A look-up elsewhere need not go through them.
    ever_replaced: RangeSet<Address>,
}

impl Default for Spaces {
    fn default() -> Self {
        Self(vec![Space::default()])
    }
}

impl Spaces {
    pub fn create(&mut self, forked_from: Option<SpaceIndex>) -> SpaceIndex {
        let inherit = |parent: SpaceIndex| {
            let Space { current, program, .. } = &self.0[parent.0 as usize];
            Space { current: current.clone(), program: program.clone(), ..Space::default() }
        };
        self.0.push(forked_from.map(inherit).unwrap_or_default());
        SpaceIndex(self.0.len() as u32 - 1)
    }

    pub fn program(&self, space: SpaceIndex) -> &Program {
        &self.0[space.0 as usize].program
    }

    pub fn program_mut(&mut self, space: SpaceIndex) -> &mut Program {
        &mut self.0[space.0 as usize].program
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
            let addresses = overlap(&addresses, &at);
            ever_replaced.insert(addresses.clone());
            replaced.push(MappingLifetime { mapping: Some(mapping), addresses, times: since..end });
        }
        match mapping {
            Some(mapping) => current.insert(at, (time, mapping)),
            None => current.remove(&at),
        }
    }

    pub fn find(&self, space: SpaceIndex, address: Address, time: Time) -> MappingLifetime {
        self.0[space.0 as usize].find(address, time)
    }
}

impl Space {
    fn find(&self, address: Address, time: Time) -> MappingLifetime {
        /// A hole is described only this far, which keeps its search short.
        const NEIGHBOURHOOD: u64 = 0xffff;

        let mut hole = match self.current.get(address) {
            Some((addresses, &(since, mapping))) if since <= time => {
                return MappingLifetime {
                    mapping: Some(mapping),
                    addresses,
                    times: since..ALWAYS.end,
                };
            }
            Some((addresses, &(since, _))) => {
                MappingLifetime { mapping: None, addresses, times: ALWAYS.start..since }
            }
            None => {
                let start = address.0 & !NEIGHBOURHOOD;
                let near = Address(start)..Address(start.saturating_add(NEIGHBOURHOOD + 1));
                MappingLifetime {
                    mapping: None,
                    addresses: self.current.gap(address, &near),
                    times: ALWAYS,
                }
            }
        };
        if !self.ever_replaced.contains(&address) {
            let gap = self.ever_replaced.gaps(&hole.addresses).find(|gap| gap.contains(&address));
            return MappingLifetime { addresses: gap.unwrap_or(address..address), ..hole };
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
