//! What one address space had mapped, at any time. Pure.

use std::ops::Range;

use rangemap::RangeSet;

use super::{ALWAYS, SharedRanges, overlap};
use crate::base::{Address, Time};

/// An answer, which holds for all of these addresses at all of these times.
#[derive(Clone, Debug)]
pub struct MappingLifetime<M> {
    pub mapping: Option<M>,
    pub addresses: Range<Address>,
    pub times: Range<Time>,
}

pub struct Space<M, S> {
    /// What the owner keeps besides the mappings. A forked space starts with a copy.
    pub state: S,
    /// Each mapping, with the time since which it is there.
    current: SharedRanges<Address, (Time, M)>,
    /// The parts of mappings that were replaced, in the order of their ends.
    replaced: Vec<MappingLifetime<M>>,
    /// The addresses of `replaced`. A lookup elsewhere need not go through that list.
    ever_replaced: RangeSet<Address>,
    last_change: Time,
}

impl<M, S: Default> Default for Space<M, S> {
    fn default() -> Self {
        let (state, current, replaced, ever_replaced, last_change) = Default::default();
        Self { state, current, replaced, ever_replaced, last_change }
    }
}

impl<M: Clone, S: Clone + Default> Space<M, S> {
    pub(super) fn new(time: Time, parent: Option<&Self>) -> Self {
        let inherited = parent.map(|parent| (parent.state.clone(), parent.current.clone()));
        let (state, current) = inherited.unwrap_or_default();
        Self { state, current, last_change: time, ..Self::default() }
    }

    /// How many mappings it has now.
    pub fn len(&self) -> usize {
        self.current.len()
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    pub fn has_changed_since(&self, time: Time) -> bool {
        self.last_change >= time
    }

    /// Without a mapping, it leaves a hole.
    pub fn map(&mut self, time: Time, at: Range<Address>, mapping: Option<M>) {
        if at.is_empty() {
            return;
        }
        let Self { current, replaced, ever_replaced, last_change, .. } = self;
        *last_change = time.max(*last_change);
        let end = replaced.last().map_or(time, |last| last.times.end.max(time));
        let old = current.overlapping(&at).filter(|(_, (since, _))| *since < time);
        for (addresses, (since, mapping)) in old {
            let (addresses, mapping) = (overlap(&addresses, &at), Some(mapping.clone()));
            ever_replaced.insert(addresses.clone());
            replaced.push(MappingLifetime { mapping, addresses, times: *since..end });
        }
        match mapping {
            Some(mapping) => current.insert(at, (time, mapping)),
            None => current.remove(&at),
        }
    }

    /// Adds mappings that no record told of, as if they had always been there. Known ones win.
    pub fn fill_holes(&mut self, mappings: impl IntoIterator<Item = (Range<Address>, M)>) {
        let known = std::mem::take(&mut self.current);
        for (at, mapping) in mappings {
            self.current.insert(at, (ALWAYS.start, mapping));
        }
        for (at, version) in known.iter() {
            self.current.insert(at, version.clone());
        }
    }

    /// Forgets all mappings that were made before `time`, even those that are still there.
    pub fn forget_mapped_before(&mut self, time: Time) {
        let all = std::mem::take(&mut self.current);
        if self.has_changed_since(time) {
            for (at, version) in all.iter().filter(|(_, (since, _))| *since >= time) {
                self.current.insert(at, version.clone());
            }
        }
    }

    pub(super) fn forget_replaced_before(&mut self, time: Time) {
        self.replaced.retain(|old| old.times.end > time);
        self.ever_replaced = self.replaced.iter().map(|old| old.addresses.clone()).collect();
    }

    pub fn find(&self, address: Address, time: Time) -> MappingLifetime<&M> {
        /// A hole is described only this far, which keeps its search short.
        const NEIGHBOURHOOD: u64 = 0xffff;

        let mut hole = match self.current.get(address) {
            Some((addresses, &(since, ref mapping))) if since <= time => {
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
                let (addresses, times) = (old.addresses.clone(), old.times.clone());
                return MappingLifetime { mapping: old.mapping.as_ref(), addresses, times };
            } else {
                // A neighbour was there, so the hole is smaller than it looks.
                hole.times.end = hole.times.start;
            }
        }
        hole
    }
}
