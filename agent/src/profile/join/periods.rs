//! One CPU's sampling periods through time. A record stands for the period of its own stretch.

use std::iter;

use super::PackedSample;
use crate::base::Ticks;

/// The start of each stretch, and how many operations a record in it stands for. It is never empty.
pub struct Stretches(Vec<(Ticks, f64)>);

impl Default for Stretches {
    fn default() -> Self {
        Self(vec![(Ticks(0), 1.0)])
    }
}

impl Stretches {
    pub fn begin(&mut self, start: Ticks, mean_interval: f64) {
        self.0.push((start, mean_interval));
    }

    pub fn mean_interval(&self, stretch: usize) -> f64 {
        self.0[stretch].1
    }

    /// Splits samples that are in order of time, and gives each piece the index of its stretch.
    #[inline]
    pub fn split<'a>(
        &self,
        mut samples: &'a [PackedSample],
    ) -> impl Iterator<Item = (&'a [PackedSample], usize)> {
        let mut next = 0;
        let pieces = iter::from_fn(move || {
            samples.first()?;
            next += 1;
            let before = |end: Ticks| samples.partition_point(|sample| sample.time() < end);
            let length = self.0.get(next).map_or(samples.len(), |&(end, _)| before(end));
            Some((samples.split_off(..length)?, next - 1))
        });
        pieces.filter(|(piece, _)| !piece.is_empty())
    }

    pub fn forget_before(&mut self, time: Ticks) {
        let begun = self.0.partition_point(|&(start, _)| start <= time);
        self.0.drain(..begun.saturating_sub(1));
    }
}
