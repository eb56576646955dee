//! A log-linear histogram of per-call values.

use core::ops::Range;

/// Each power of two is split in 16, so a bucket is at most 6% wide.
const SPLIT_BITS: u32 = 4;
/// Values from 2^40 on, which is 18 minutes in nanoseconds, share the last bucket.
const VALUE_BITS: u32 = 40;

pub const BUCKETS: usize = ((VALUE_BITS - SPLIT_BITS + 1) << SPLIT_BITS) as usize;

/// The histogram of one target's calls on one CPU. Every field only grows.
#[repr(C)]
pub struct Buckets<Word = u64> {
    pub largest: Word,
    /// For each bucket, the number of calls and the sum of their values. With the sum, a percentile
    /// is exact when calls repeat exactly.
    pub buckets: [[Word; 2]; BUCKETS],
}

#[inline(always)]
pub fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << SPLIT_BITS).ilog2() - SPLIT_BITS;
    (((shift as usize) << SPLIT_BITS) + (value >> shift) as usize).min(BUCKETS - 1)
}

/// The range of values in a bucket. The last bucket also takes all larger values.
pub fn values_of(bucket: usize) -> Range<u64> {
    let start = |bucket: usize| {
        let shift = (bucket >> SPLIT_BITS).saturating_sub(1);
        ((bucket - (shift << SPLIT_BITS)) as u64) << shift
    };
    start(bucket)..start(bucket + 1)
}
