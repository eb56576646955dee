//! Amounts by key. A busy server has a million keys, so each takes 24 bytes. Pure.

use std::hash::Hash;

use hashbrown::HashMap;

use crate::profile::Amount;

/// A small [`Amount`] without a period, or else the index of the full amount in a [`Large`].
#[derive(Clone, Copy, Default)]
pub struct Packed {
    count: u32,
    cycles_or_index: u32,
}

const IS_LARGE: u32 = u32::MAX;

#[derive(Default)]
pub struct Large(Vec<Amount>);

impl Large {
    pub fn unpack(&self, packed: Packed) -> Amount {
        match packed.count {
            IS_LARGE => self.0[packed.cycles_or_index as usize],
            count => {
                Amount { count: count.into(), cycles: packed.cycles_or_index.into(), period: 0 }
            }
        }
    }

    pub fn pack(&mut self, amount: Amount) -> Packed {
        let mut packed = Packed::default();
        self.add(&mut packed, amount);
        packed
    }

    #[inline]
    fn add(&mut self, packed: &mut Packed, more: Amount) {
        let count = u64::from(packed.count) + more.count;
        let cycles = u64::from(packed.cycles_or_index).saturating_add(more.cycles);
        if count < IS_LARGE.into() && cycles <= u32::MAX.into() && more.period == 0 {
            *packed = Packed { count: count as u32, cycles_or_index: cycles as u32 };
        } else {
            self.add_large(packed, more);
        }
    }

    #[cold]
    fn add_large(&mut self, packed: &mut Packed, more: Amount) {
        if packed.count != IS_LARGE {
            self.0.push(self.unpack(*packed));
            *packed = Packed { count: IS_LARGE, cycles_or_index: self.0.len() as u32 - 1 };
        }
        self.0[packed.cycles_or_index as usize] += more;
    }
}

pub struct Amounts<K> {
    packed: HashMap<K, Packed>,
    large: Large,
}

impl<K> Default for Amounts<K> {
    fn default() -> Self {
        Self { packed: HashMap::new(), large: Large::default() }
    }
}

impl<K: Copy + Eq + Hash> Amounts<K> {
    #[inline]
    pub fn add(&mut self, key: K, amount: Amount) {
        self.large.add(self.packed.entry(key).or_default(), amount);
    }

    pub fn len(&self) -> usize {
        self.packed.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, Amount)> {
        self.packed.iter().map(|(&key, &packed)| (key, self.large.unpack(packed)))
    }

    pub fn clear(&mut self) {
        self.packed.clear();
        self.large.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn packing_loses_nothing(
            additions in prop::collection::vec((0..3u8, prop::array::uniform3((any::<u32>(), 0..40u32))), 0..20),
        ) {
            let (mut packed, mut plain) = (Amounts::default(), HashMap::<_, Amount>::new());
            for (key, numbers) in additions {
                let [count, cycles, period] = numbers.map(|(bits, shift)| u64::from(bits) >> shift);
                packed.add(key, Amount { count, cycles, period: period % 2 });
                *plain.entry(key).or_default() += Amount { count, cycles, period: period % 2 };
            }
            prop_assert_eq!(packed.iter().collect::<HashMap<_, _>>(), plain);
        }
    }
}
