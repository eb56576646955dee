//! Filters samples with bitmasks, since a branch per sample would often be mispredicted.

use std::{iter, ops::Range};

use super::PackedSample;
use crate::{base::Address, profile::code_map::spans};

/// A subset of up to 64 consecutive samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subset<'a> {
    samples: &'a [PackedSample],
    /// A bit for each sample.
    members: u64,
}

impl<'a> Subset<'a> {
    /// Subsets that together have all of `samples`.
    pub fn covering(samples: &'a [PackedSample]) -> impl Iterator<Item = Self> {
        samples
            .chunks(64)
            .map(|samples| Self { samples, members: u64::MAX >> (64 - samples.len()) })
    }

    /// Moves out the members that are `wanted`.
    #[inline]
    pub fn take(&mut self, wanted: impl Fn(&PackedSample) -> bool) -> Self {
        // Forwards, which is the way that memory is prefetched.
        let shift_in = |bits: u64, sample| (bits | u64::from(wanted(sample))).rotate_right(1);
        let bits = self.samples.iter().fold(0, shift_in).rotate_left(self.samples.len() as u32);
        let members = self.members & bits;
        self.members &= !bits;
        Self { members, ..*self }
    }

    /// Like [`Self::take`], for a costly test, which runs only on the members that pass `likely`.
    #[inline]
    pub fn take_few(
        &mut self,
        likely: impl Fn(&PackedSample) -> bool,
        mut wanted: impl FnMut(&PackedSample) -> bool,
    ) -> Self {
        let bit = |index| u64::from(wanted(&self.samples[index])) << index;
        let members: u64 = { *self }.take(likely).indices().map(bit).sum();
        self.members &= !members;
        Self { members, ..*self }
    }

    /// Moves out the members whose PCs, less `displacement`, are in `code`.
    #[inline]
    pub fn take_within(&mut self, code: &[Range<Address>], displacement: u64) -> Self {
        let before = self.members;
        for range in code {
            self.take(|sample| spans(range, Address(sample.pc.0.wrapping_sub(displacement))));
        }
        Self { members: before & !self.members, ..*self }
    }

    pub fn count(self) -> u64 {
        self.members.count_ones().into()
    }

    #[inline]
    pub fn members(self) -> impl Iterator<Item = &'a PackedSample> {
        self.indices().map(move |index| &self.samples[index])
    }

    #[inline]
    fn indices(self) -> impl Iterator<Item = usize> {
        let mut left = self.members;
        iter::from_fn(move || {
            let index = left.trailing_zeros() as usize;
            left &= left.checked_sub(1)?;
            Some(index)
        })
    }
}
