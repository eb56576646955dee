//! Values by ranges that do not overlap, for address spaces that `fork` copies. Pure.

use std::ops::Range;

use rpds::RedBlackTreeMapSync;

/// A clone costs nothing, and a change to either copy costs the logarithm of the size.
#[derive(Clone)]
pub struct SharedRanges<K: Ord, V>(RedBlackTreeMapSync<K, (K, V)>);

impl<K: Ord, V> Default for SharedRanges<K, V> {
    fn default() -> Self {
        Self(RedBlackTreeMapSync::new_sync())
    }
}

impl<K: Ord + Copy, V: Clone> SharedRanges<K, V> {
    pub fn len(&self) -> usize {
        self.0.size()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<K>, &V)> {
        self.0.iter().map(entry)
    }

    pub fn get(&self, key: K) -> Option<(Range<K>, &V)> {
        self.0.range(..=key).next_back().map(entry).filter(|(range, _)| key < range.end)
    }

    /// The highest comes first.
    pub fn overlapping(&self, range: &Range<K>) -> impl Iterator<Item = (Range<K>, &V)> {
        self.0.range(..range.end).rev().map(entry).take_while(|(it, _)| it.end > range.start)
    }

    /// The part of `within` around `key` that has no value. `key` has none.
    pub fn gap(&self, key: K, within: &Range<K>) -> Range<K> {
        let below = self.0.range(..key).next_back().map(|(_, (end, _))| *end);
        let above = self.0.range(key..).next().map(|(start, _)| *start);
        let start = below.map_or(within.start, |end| end.max(within.start));
        start..above.map_or(within.end, |start| start.min(within.end))
    }

    /// It takes the place of what it overlaps.
    pub fn insert(&mut self, range: Range<K>, value: V) {
        if !range.is_empty() {
            self.remove(&range);
            self.0.insert_mut(range.start, (range.end, value));
        }
    }

    pub fn remove(&mut self, hole: &Range<K>) {
        let hit: Vec<_> = self.overlapping(hole).map(|(range, it)| (range, it.clone())).collect();
        for (old, value) in hit {
            self.0.remove_mut(&old.start);
            for left in [old.start..hole.start, hole.end..old.end] {
                if !left.is_empty() {
                    self.0.insert_mut(left.start, (left.end, value.clone()));
                }
            }
        }
    }
}

fn entry<'a, K: Copy, V>((start, (end, value)): (&K, &'a (K, V))) -> (Range<K>, &'a V) {
    (*start..*end, value)
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, cmp::Ordering};

    use proptest::prelude::*;

    use super::*;

    thread_local!(static STEPS: Cell<u64> = const { Cell::new(0) });

    /// Counts how often it is compared.
    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Key(u64);
    /// Counts how often it is copied.
    struct Value;

    impl Ord for Key {
        fn cmp(&self, other: &Self) -> Ordering {
            STEPS.set(STEPS.get() + 1);
            self.0.cmp(&other.0)
        }
    }

    impl PartialOrd for Key {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }

    impl Clone for Value {
        fn clone(&self) -> Self {
            STEPS.set(STEPS.get() + 1);
            Self
        }
    }

    #[test]
    fn ten_times_the_forks_take_about_ten_times_the_steps() {
        let steps = |forks| {
            let mut chain = vec![SharedRanges::default()];
            for nth in 0..forks {
                let mut child = chain[nth as usize].clone();
                child.insert(Key(2 * nth)..Key(2 * nth + 1), Value);
                assert!(child.get(Key(0)).is_some());
                chain.push(child);
            }
            STEPS.take()
        };
        let (short, long) = (steps(500), steps(5000));
        assert!(long < 20 * short, "{short} {long}");
    }

    proptest! {
        #[test]
        fn each_copy_agrees_with_an_array(changes: Vec<(u8, u8, Option<u8>)>) {
            let mut copies = vec![(SharedRanges::default(), [None; 32])];
            for (start, length, value) in changes {
                let (mut ranges, mut array) = copies[copies.len() - 1].clone();
                let start = usize::from(start % 24);
                let range = start..start + 1 + usize::from(length % 8);
                array[range.clone()].fill(value);
                match value {
                    Some(value) => ranges.insert(range, value),
                    None => ranges.remove(&range),
                }
                copies.push((ranges, array));
            }
            for (ranges, array) in copies {
                for key in 0..array.len() {
                    let found = ranges.get(key).map(|(range, &value)| (range, Some(value)));
                    let (range, value) = found.unwrap_or_else(|| (ranges.gap(key, &(0..32)), None));
                    assert!(range.contains(&key) && array[range].iter().all(|it| *it == value));
                }
            }
        }
    }
}
