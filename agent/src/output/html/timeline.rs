//! Loads over time, in a bounded number of slices: at the limit, neighbours are joined.

use std::ops::Range;

use crate::model::ByLevel;

pub const MOST_SLICES: usize = 120;

#[derive(Clone, Default)]
pub struct Timeline {
    slices: Vec<Slice>,
    intervals: usize,
    /// How often the slices have doubled in length.
    doublings: u32,
}

#[derive(Clone)]
pub struct Slice {
    /// The time that the slice covers, in seconds from the start.
    pub seconds: Range<f64>,
    pub loads: ByLevel<f64>,
    /// Whether some of its loads were lost or could not be seen.
    pub is_incomplete: bool,
}

impl Slice {
    pub fn length(&self) -> f64 {
        self.seconds.end - self.seconds.start
    }

    fn join(&mut self, next: &Self) {
        self.seconds.end = next.seconds.end;
        self.loads.iter_mut().zip(next.loads).for_each(|(sum, more)| *sum += more);
        self.is_incomplete |= next.is_incomplete;
    }
}

impl Timeline {
    /// Appends an interval, which must follow the last one.
    pub fn push(&mut self, interval: Slice) {
        if self.intervals >> self.doublings == MOST_SLICES {
            let joined = self.slices.chunks_exact_mut(2).map(|pair| {
                let mut first = pair[0].clone();
                first.join(&pair[1]);
                first
            });
            self.slices = joined.collect();
            self.doublings += 1;
        }
        match self.slices.get_mut(self.intervals >> self.doublings) {
            Some(slice) => slice.join(&interval),
            None => self.slices.push(interval),
        }
        self.intervals += 1;
    }

    /// The slices. A short last one joins the one before it, since its rate would be mostly chance.
    pub fn slices(&self) -> Vec<Slice> {
        let mut slices = self.slices.clone();
        if let [.., before, last] = &mut slices[..]
            && last.length() < before.length() / 2.0
        {
            before.join(last);
            slices.pop();
        }
        slices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_every_load_in_its_time() {
        for intervals in [1, 120, 121, 241, 100_000] {
            let mut timeline = Timeline::default();
            for second in (0..intervals).map(f64::from) {
                let seconds = second..second + 1.0;
                timeline.push(Slice { seconds, loads: [3.0; 9], is_incomplete: second == 0.0 });
            }
            let slices = timeline.slices();
            assert!((intervals.min(60) as usize..=120).contains(&slices.len()));
            let mut end = 0;
            for slice in slices {
                assert_eq!((slice.seconds.start as u32, slice.is_incomplete), (end, end == 0));
                assert_eq!(slice.loads[8] as u32, 3 * slice.length() as u32);
                end = slice.seconds.end as u32;
            }
            assert_eq!(end, intervals);
        }
    }
}
