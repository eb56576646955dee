//! Amounts by key. A busy server has a million keys, so each takes 32 bytes. Pure.

use std::hash::Hash;

use hashbrown::HashMap;

use crate::model::{CategoryCount, Large, PackedCount};

pub struct PackedCounts<K> {
    packed: HashMap<K, PackedCount>,
    large: Large,
}

impl<K> Default for PackedCounts<K> {
    fn default() -> Self {
        Self { packed: HashMap::new(), large: Large::default() }
    }
}

impl<K: Copy + Eq + Hash> PackedCounts<K> {
    #[inline]
    pub fn add(&mut self, key: K, amount: CategoryCount) {
        self.large.add(self.packed.entry(key).or_default(), amount);
    }

    pub fn len(&self) -> usize {
        self.packed.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, CategoryCount)> {
        self.packed.iter().map(|(&key, &packed)| (key, self.large.unpack(packed)))
    }

    pub fn clear(&mut self) {
        self.packed.clear();
        self.large.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn packing_loses_nothing(
            additions in prop::collection::vec((0..3u8, prop::array::uniform5((any::<u32>(), 0..40u32))), 0..20),
        ) {
            let (mut packed, mut plain) = (PackedCounts::default(), HashMap::<_, CategoryCount>::new());
            for (key, numbers) in additions {
                let [count, cycles, issue, translation, period] = numbers.map(|(bits, shift)| u64::from(bits) >> shift);
                packed.add(key, CategoryCount { count, cycles, issue, translation, period: period % 2 });
                *plain.entry(key).or_default() += CategoryCount { count, cycles, issue, translation, period: period % 2 };
            }
            prop_assert_eq!(packed.iter().collect::<HashMap<_, _>>(), plain);
        }
    }
}
