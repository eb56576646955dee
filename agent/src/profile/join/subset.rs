//! Sorts samples out without a branch for each, which would often be mispredicted.

use std::iter;

use super::Sample;

/// Some of a few neighbouring samples.
#[derive(Clone, Copy)]
pub struct Subset<'a> {
    samples: &'a [Sample],
    /// A bit for each sample.
    members: u64,
}

impl<'a> Subset<'a> {
    /// Subsets that together have all of `samples`.
    pub fn covering(samples: &'a [Sample]) -> impl Iterator<Item = Self> {
        samples
            .chunks(64)
            .map(|samples| Self { samples, members: u64::MAX >> (64 - samples.len()) })
    }

    /// Moves out the members that are `wanted`.
    #[inline]
    pub fn take(&mut self, wanted: impl Fn(&Sample) -> bool) -> Self {
        // Forwards, which is the way that memory is prefetched.
        let shift_in = |bits: u64, sample| (bits | u64::from(wanted(sample))).rotate_right(1);
        let bits = self.samples.iter().fold(0, shift_in).rotate_left(self.samples.len() as u32);
        let members = self.members & bits;
        self.members &= !bits;
        Self { members, ..*self }
    }

    pub fn count(self) -> u64 {
        self.members.count_ones().into()
    }

    #[inline]
    pub fn members(self) -> impl Iterator<Item = &'a Sample> {
        let mut left = self.members;
        iter::from_fn(move || {
            let sample = self.samples.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(sample)
        })
    }
}
