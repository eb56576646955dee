//! The distribution of one event over calls.

use std::{
    collections::BTreeMap,
    ops::{AddAssign, Range},
};

use agent_common::{Buckets, bucket_of, values_of};
use serde::{Deserialize, Serialize};

use super::{Status, share};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    buckets: BTreeMap<usize, Bucket>,
    largest: f64,
    /// How far some calls' values are off, because the probes' cost changed while they were gathered.
    pub margin: f64,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign, Serialize, Deserialize)]
pub struct Bucket {
    /// The calls that were measured, and those that they stand for.
    pub observed: u64,
    pub calls: f64,
    /// The sum of the values of `calls`.
    sum: f64,
}

impl Bucket {
    fn mean(self) -> f64 {
        self.sum / self.calls
    }
}

/// The probes' cumulative histogram, summed over some CPUs.
pub struct HistogramTotals(Vec<u64>);

impl HistogramTotals {
    /// The words in [`Buckets`]: the largest value, and then each bucket's calls and their sum.
    pub const WORDS: usize = size_of::<Buckets>() / size_of::<u64>();

    pub fn of<'a>(cpus: impl Iterator<Item = &'a [u64]>) -> Self {
        let mut words = vec![0u64; Self::WORDS];
        for cpu in cpus {
            words[0] = words[0].max(cpu[0]);
            words
                .iter_mut()
                .zip(cpu)
                .skip(1)
                .for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
        }
        Self(words)
    }

    /// The calls since `earlier`, each of which stands for `weight`.
    pub fn since(&self, earlier: Option<&Self>, weight: f64) -> Histogram {
        let change =
            |word: usize| self.0[word].wrapping_sub(earlier.map_or(0, |earlier| earlier.0[word]));
        let mut histogram = Histogram::default();
        for (index, word) in
            (1..Self::WORDS).step_by(2).enumerate().filter(|&(_, word)| change(word) > 0)
        {
            let (observed, values) = (change(word), values_of(index));
            // A call that is being added as we read may be in one word and not yet in the other.
            let highest = if word + 2 < Self::WORDS { (values.end - 1) as f64 } else { f64::MAX };
            let mean =
                (change(word + 1) as f64 / observed as f64).clamp(values.start as f64, highest);
            let calls = observed as f64 * weight;
            histogram.buckets.insert(index, Bucket { observed, calls, sum: mean * calls });
            histogram.largest = mean;
        }
        // The probes keep only the largest value ever.
        if change(0) != 0 {
            histogram.largest = histogram.largest.max(self.0[0] as f64);
        }
        histogram
    }
}

impl Histogram {
    pub fn observed(&self) -> u64 {
        self.buckets.values().map(|bucket| bucket.observed).sum()
    }

    pub fn calls(&self) -> f64 {
        self.buckets.values().map(|bucket| bucket.calls).sum()
    }

    /// The mean of the bucket in which the cumulative share of calls reaches `share`.
    pub fn percentile(&self, share: f64) -> Option<f64> {
        // Rounding must not carry a rank that a bucket just reaches into the next.
        let mut rank = share * self.calls() * (1.0 - 1e-12);
        let reaches = |bucket: &&Bucket| {
            rank -= bucket.calls;
            rank <= 0.0
        };
        self.buckets.values().find(reaches).map(|bucket| bucket.mean())
    }

    pub fn largest(&self) -> Option<f64> {
        (!self.buckets.is_empty()).then_some(self.largest)
    }

    /// The buckets that have calls, in ascending order.
    pub fn buckets(&self) -> impl Iterator<Item = (Range<u64>, Bucket)> {
        self.buckets.iter().map(|(&index, &bucket)| (values_of(index), bucket))
    }

    /// Scales the buckets so that they add up to `calls`.
    pub fn scale_to(&mut self, calls: f64) {
        let factor = share(calls, self.calls()).filter(|&factor| factor > 0.0).unwrap_or(1.0);
        for bucket in self.buckets.values_mut() {
            (bucket.calls, bucket.sum) = (bucket.calls * factor, bucket.sum * factor);
        }
    }

    /// Adds `amount` to every call's value.
    pub fn shift(&mut self, amount: f64) {
        self.largest = (self.largest + amount).max(0.0);
        for bucket in std::mem::take(&mut self.buckets).into_values() {
            let mean = (bucket.mean() + amount).max(0.0);
            *self.buckets.entry(bucket_of(mean as u64)).or_default() +=
                Bucket { sum: mean * bucket.calls, ..bucket };
        }
    }
}

impl AddAssign for Histogram {
    fn add_assign(&mut self, other: Self) {
        other
            .buckets
            .into_iter()
            .for_each(|(index, more)| *self.buckets.entry(index).or_default() += more);
        self.largest = self.largest.max(other.largest);
        self.margin = self.margin.max(other.margin);
        self.status += other.status;
    }
}

#[cfg(test)]
impl HistogramTotals {
    pub fn of_values(values: &[u64]) -> Self {
        let mut words = vec![0; Self::WORDS];
        for &value in values {
            words[0] = words[0].max(value);
            words[1 + 2 * bucket_of(value)] += 1;
            words[2 + 2 * bucket_of(value)] += value;
        }
        Self(words)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn figures(histogram: &Histogram) -> [u64; 4] {
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| histogram.percentile(share).unwrap());
        [p50, p90, p99, histogram.largest().unwrap()].map(|value| value.round() as u64)
    }

    #[test]
    fn one_slow_call_in_50_shows_at_p99_alone() {
        let values = [vec![1013; 980], vec![50_000; 19], vec![50_020]].concat();
        let mut histogram = HistogramTotals::of_values(&values).since(None, 1.0);
        assert_eq!(figures(&histogram), [1013, 1013, 50_001, 50_020]);
        histogram.shift(-1000.0);
        assert_eq!(figures(&histogram), [13, 13, 49_001, 49_020]);
    }

    #[test]
    fn an_interval_does_not_inherit_an_earlier_maximum() {
        let earlier = HistogramTotals::of_values(&[9000]);
        let mut histogram = HistogramTotals::of_values(&[9000, 40]).since(Some(&earlier), 200.0);
        assert_eq!(figures(&histogram), [40; 4]);
        histogram += earlier.since(None, 1.0);
        assert_eq!(figures(&histogram), [40, 40, 40, 9000]);
        assert_eq!(earlier.since(Some(&earlier), 1.0).percentile(0.5), None);
    }

    proptest! {
        #[test]
        fn a_percentile_is_within_a_sixteenth_of_the_sorted_values(
            mut values in prop::collection::vec((0..40u32, any::<u64>()).prop_map(|(bits, any)| any >> (63 - bits)), 1..300),
        ) {
            let histogram = HistogramTotals::of_values(&values).since(None, 1.0);
            values.sort_unstable();
            for percent in [50, 90, 99] {
                let truth = values[(values.len() * percent).div_ceil(100) - 1] as f64;
                let read = histogram.percentile(percent as f64 / 100.0).unwrap();
                prop_assert!((read - truth).abs() <= truth / 16.0, "{read} for {truth}");
            }
        }
    }
}
