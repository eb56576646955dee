//! One CPU's samples, as they wait to be joined.

use std::mem;

use super::PackedSample;
use crate::base::Ticks;

/// A search steps over this many samples at a time, at most this many times.
const STRIDE: usize = 16;
const MOST_STRIDES: usize = 64;
/// Samples read at a time: few enough that those of all CPUs stay in the cache together.
const READ_AHEAD: usize = 1024;

#[derive(Default)]
pub struct Queue {
    samples: Vec<PackedSample>,
    /// Set on push, since a separate check would fetch all samples from memory again.
    is_out_of_order: bool,
    /// Where the last search ended, which is near where the next one will.
    last_seen: usize,
    /// How many samples [`Self::read_on`] has visited.
    read: usize,
}

impl Queue {
    #[inline]
    pub fn push(&mut self, sample: PackedSample) {
        if self.samples.last().is_some_and(|last| sample.time() < last.time()) {
            self.is_out_of_order = true;
        }
        self.samples.push(sample);
    }

    #[inline]
    pub fn extend(&mut self, samples: impl IntoIterator<Item = PackedSample>) {
        for sample in samples {
            self.push(sample);
        }
    }

    /// Passes the unread samples to `visit`, up to `until` at least and `cut` at most. No sample
    /// may be pushed between this and [`Self::forget_read`].
    #[inline]
    pub(super) fn read_on(
        &mut self,
        until: Ticks,
        cut: Ticks,
        mut visit: impl FnMut(&[PackedSample]),
    ) {
        self.sort();
        for mut next in self.samples[self.read..].chunks(READ_AHEAD) {
            if next[0].time() >= until.min(cut) {
                break;
            }
            let reaches_cut = next[next.len() - 1].time() >= cut;
            if reaches_cut {
                next = &next[..next.partition_point(|sample| sample.time() < cut)];
            }
            visit(next);
            self.read += next.len();
        }
    }

    pub(super) fn between(&mut self, since: Ticks, until: Ticks) -> &[PackedSample] {
        self.sort();
        let (start, end) = (self.seek(since), self.seek(until));
        &self.samples[start.min(end)..end]
    }

    pub(super) fn forget_read(&mut self) {
        self.samples.drain(..mem::take(&mut self.read));
        self.last_seen = 0;
    }

    fn sort(&mut self) {
        if mem::take(&mut self.is_out_of_order) {
            self.samples.sort_by_key(PackedSample::time);
        }
    }

    /// How many samples come before `time`. Scans in fixed strides, whose loads overlap, whereas
    /// each load of a binary search depends on the previous one.
    fn seek(&mut self, time: Ticks) -> usize {
        let is_before = |sample: &PackedSample| sample.time() < time;
        let (behind, ahead) = self.samples.split_at(self.last_seen);
        let strides = ahead.as_chunks::<STRIDE>().0.iter().take(MOST_STRIDES);
        let passed = strides.take_while(|[.., last]| is_before(last)).count();
        self.last_seen = if passed < MOST_STRIDES && behind.last().is_none_or(is_before) {
            let near = ahead[passed * STRIDE..].iter().take(STRIDE);
            behind.len() + passed * STRIDE + near.filter(|sample| is_before(sample)).count()
        } else {
            self.samples.partition_point(is_before)
        };
        self.last_seen
    }
}
