//! Finds the ranges of code that hold an address.

use std::ops::Range;

use crate::spe::Address;

const BLOCK_BYTES: u64 = 256;
/// Few enough to stay in a cache.
const BLOCKS: usize = 1 << 13;

/// Ranges of code, each with a value. Any two are disjoint or the same.
pub struct CodeMap<T> {
    ranges: Vec<(Range<Address>, T)>,
    /// Spares most samples a search. Distant blocks share an entry.
    blocks: Box<[Touching; BLOCKS]>,
}

/// The ranges that reach into a block.
#[derive(Clone, Copy)]
enum Touching {
    None,
    One(u16),
    Several,
}

impl<T> CodeMap<T> {
    pub fn new(ranges: impl IntoIterator<Item = (Range<Address>, T)>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_by_key(|(range, _)| range.start);
        #[expect(clippy::large_stack_arrays, reason = "32 KiB, and a fixed size needs no checks")]
        let mut blocks = Box::new([Touching::None; BLOCKS]);
        for (index, (range, _)) in ranges.iter().enumerate() {
            let touched = range.start.0 / BLOCK_BYTES..range.end.0.div_ceil(BLOCK_BYTES);
            for block in touched.take(BLOCKS) {
                let block = &mut blocks[block as usize % BLOCKS];
                *block = match (*block, index.try_into()) {
                    (Touching::None, Ok(index)) => Touching::One(index),
                    _ => Touching::Several,
                };
            }
        }
        Self { ranges, blocks }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Range<Address>, T)> {
        self.ranges.iter()
    }

    #[inline]
    pub fn get(&self, pc: Address) -> impl Iterator<Item = &T> {
        let end = match self.blocks[(pc.0 / BLOCK_BYTES) as usize % BLOCKS] {
            Touching::None => 0,
            Touching::One(index) => usize::from(index) + 1,
            Touching::Several => self.ranges.partition_point(|(range, _)| range.start <= pc),
        };
        let nearest_first = self.ranges[..end].iter().rev();
        nearest_first.take_while(move |(range, _)| range.contains(&pc)).map(|(_, value)| value)
    }

    #[inline]
    pub fn holds(&self, pc: Address) -> bool {
        self.get(pc).next().is_some()
    }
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
                prop_assert_eq!(map.get(pc).next().copied(), expected);
            }
        }
    }
}
