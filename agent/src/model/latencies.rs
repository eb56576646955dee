//! The distribution of load latencies at each memory level.

use std::ops::{AddAssign, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::base::Level;

/// Each power of two is split in four, so a bucket is at most a quarter wide.
const SPLIT_BITS: u32 = 2;

/// For each bucket up to the highest that has any, the loads at each level.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latencies(Vec<[f64; Level::ALL.len()]>);

impl Latencies {
    /// Adds one record, which stands for `weight` loads.
    #[inline]
    pub fn add(&mut self, level: Level, cycles: u64, weight: f64) {
        let bucket = Self::bucket_of(cycles);
        self.reach(bucket + 1);
        self.0[bucket][level as usize] += weight;
    }

    pub fn scale(&mut self, factor: f64) {
        self.0.as_flattened_mut().iter_mut().for_each(|loads| *loads *= factor);
    }

    /// The loads in each bucket, from the first on. All levels have as many buckets.
    pub fn at(&self, level: Level) -> impl Iterator<Item = f64> {
        self.0.iter().map(move |loads| loads[level as usize])
    }

    pub fn bucket_of(cycles: u64) -> usize {
        let shift = (cycles | 1 << SPLIT_BITS).ilog2() - SPLIT_BITS;
        ((shift as usize) << SPLIT_BITS) + (cycles >> shift) as usize
    }

    pub fn cycles_in(bucket: usize) -> RangeInclusive<u64> {
        let shift = (bucket >> SPLIT_BITS).saturating_sub(1);
        let start = ((bucket - (shift << SPLIT_BITS)) as u64) << shift;
        start..=start + ((1 << shift) - 1)
    }

    fn reach(&mut self, buckets: usize) {
        if self.0.len() < buckets {
            self.0.resize(buckets, Default::default());
        }
    }
}

impl AddAssign for Latencies {
    fn add_assign(&mut self, other: Self) {
        self.reach(other.0.len());
        let sums = self.0.as_flattened_mut().iter_mut();
        sums.zip(other.0.as_flattened()).for_each(|(sum, more)| *sum += more);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sums_keep_levels_and_weights_apart() {
        let (mut near, mut far) = (Latencies::default(), Latencies::default());
        near.add(Level::L1, 4, 1.0);
        far.add(Level::L1, 4, 2.0);
        far.add(Level::Dram, 300, 5.0);
        far.scale(10.0);
        near += far;
        let filled = |level| {
            let buckets = near.at(level).enumerate().filter(|&(_, loads)| loads > 0.0);
            buckets.map(|(bucket, loads)| (Latencies::cycles_in(bucket), loads)).collect::<Vec<_>>()
        };
        assert_eq!(filled(Level::L1), [(4..=4, 21.0)]);
        assert_eq!(filled(Level::Dram), [(256..=319, 50.0)]);
        assert_eq!(filled(Level::L2), []);
    }

    proptest! {
        #[test]
        fn a_latency_is_in_its_bucket(bits in 0..64u32, any in any::<u64>()) {
            for cycles in [any >> bits, u64::MAX >> bits] {
                let bucket = Latencies::cycles_in(Latencies::bucket_of(cycles));
                prop_assert!(bucket.contains(&cycles));
                prop_assert!(bucket.end() - bucket.start() <= cycles / 4);
            }
        }
    }
}
