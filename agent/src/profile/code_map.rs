//! Finds the ranges of code that hold an address.

use std::ops::Range;

use crate::base::Address;

const BLOCK_BYTES: u64 = 256;
/// Few enough to stay in a cache.
const BLOCKS: usize = 1 << 13;

/// Ranges of code, each with a value. Any two are disjoint or the same.
pub struct CodeMap<T> {
    ranges: Vec<(Range<Address>, T)>,
    /// A lookup table that saves most samples a binary search. Distant blocks share an entry.
    blocks: Box<[Touching; BLOCKS]>,
}

/// The index of the only range that overlaps a block, or `NONE` or `SEVERAL`.
type Touching = u16;
const NONE: Touching = 1 << 15;
const SEVERAL: Touching = NONE - 1;

impl<T> CodeMap<T> {
    pub fn new(ranges: impl IntoIterator<Item = (Range<Address>, T)>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_by_key(|(range, _)| range.start);
        let mut blocks = Box::new([NONE; BLOCKS]);
        for (index, (range, _)) in ranges.iter().enumerate() {
            let touched = range.start.0 / BLOCK_BYTES..range.end.0.div_ceil(BLOCK_BYTES);
            for block in touched.take(BLOCKS) {
                let block = &mut blocks[block as usize % BLOCKS];
                *block =
                    if *block == NONE { index.min(SEVERAL.into()) as Touching } else { SEVERAL };
            }
        }
        Self { ranges, blocks }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Range<Address>, T)> {
        self.ranges.iter()
    }

    /// A quick test for [`Self::holds`], with false positives but no false negatives.
    #[inline]
    pub fn may_hold(&self, pc: Address) -> bool {
        self.touching(pc) != NONE
    }

    #[inline]
    pub fn holds(&self, pc: Address) -> bool {
        self.any(pc, |_| true)
    }

    /// Whether a range with a `wanted` value holds `pc`. Seldom takes a branch that depends on it.
    #[inline]
    pub fn any(&self, pc: Address, wanted: impl Fn(&T) -> bool) -> bool {
        let touching = self.touching(pc);
        if touching == SEVERAL {
            return self.search(pc).iter().any(|(_, value)| wanted(value));
        }
        // `NONE` masks to index 0, and that range does not hold `pc` either.
        let only = self.ranges.get(usize::from(touching & !NONE));
        only.is_some_and(|(range, value)| spans(range, pc) & wanted(value))
    }

    /// Visits the value of each range that holds `pc`.
    #[inline]
    pub fn for_each(&self, pc: Address, mut visit: impl FnMut(&T)) {
        match self.touching(pc) {
            SEVERAL => self.search(pc).iter().for_each(|(_, value)| visit(value)),
            index => {
                let only = self.ranges.get(usize::from(index));
                if let Some((_, value)) = only.filter(|(range, _)| spans(range, pc)) {
                    visit(value);
                }
            }
        }
    }

    #[inline]
    fn touching(&self, pc: Address) -> Touching {
        self.blocks[(pc.0 / BLOCK_BYTES) as usize % BLOCKS]
    }

    #[inline(never)]
    fn search(&self, pc: Address) -> &[(Range<Address>, T)] {
        let begun = &self.ranges[..self.ranges.partition_point(|(range, _)| range.start <= pc)];
        let holding = begun.iter().rev().take_while(|(range, _)| range.contains(&pc)).count();
        &begun[begun.len() - holding..]
    }
}

/// `contains` without its branch.
#[inline]
pub fn spans(range: &Range<Address>, pc: Address) -> bool {
    pc.0.wrapping_sub(range.start.0) < range.end.0.saturating_sub(range.start.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_finds_what_a_scan_does(
            bounds in prop::collection::btree_set(1..1u64 << 24, 2..40),
        ) {
            let bounds: Vec<_> = bounds.into_iter().map(Address).collect();
            let ranges: Vec<_> = bounds.chunks_exact(2).map(|ends| ends[0]..ends[1]).collect();
            let map = CodeMap::new(ranges.iter().cloned().zip(0..));
            for pc in bounds.iter().flat_map(|bound| [Address(bound.0 - 1), *bound]) {
                let expected = ranges.iter().position(|range| range.contains(&pc));
                let mut visited = Vec::new();
                map.for_each(pc, |&value| visited.push(value));
                prop_assert_eq!(visited, expected.as_slice());
                prop_assert_eq!(map.holds(pc), expected.is_some());
                prop_assert_eq!(map.any(pc, |&value| value == 1), expected == Some(1));
                prop_assert!(map.may_hold(pc) || expected.is_none());
            }
        }
    }
}
