//! Counts loads over time before the recording's length is known, in bounded memory. Pure.

use std::{collections::BTreeMap, mem, num::NonZeroU64};

use hashbrown::HashMap;

use crate::{
    base::{Level, Time},
    model::{ByLevel, Intervals},
};

/// With more bins that have loads, each two neighbours become one.
const MOST_BINS: usize = 4096;

pub struct TimeBins {
    grid: Intervals,
    bins: HashMap<u64, ByLevel<f64>>,
}

impl TimeBins {
    /// The bins begin as `intervals`, or as single nanoseconds.
    pub fn new(intervals: Option<Intervals>) -> Self {
        let grid = intervals.unwrap_or(Intervals { start: Time(0), nanoseconds: NonZeroU64::MIN });
        Self { grid, bins: HashMap::new() }
    }

    #[inline]
    pub fn add(&mut self, time: Time, level: Level) {
        let bin = time.0.saturating_sub(self.grid.start.0) / self.grid.nanoseconds;
        self.bins.entry(bin).or_default()[level as usize] += 1.0;
        while self.bins.len() > MOST_BINS {
            self.widen();
        }
    }

    #[cold]
    fn widen(&mut self) {
        self.grid.nanoseconds = self.grid.nanoseconds.saturating_add(self.grid.nanoseconds.get());
        for (bin, loads) in mem::take(&mut self.bins) {
            add_loads(self.bins.entry(bin / 2).or_default(), loads);
        }
    }

    /// Both must have begun with the same intervals.
    pub fn take_in(&mut self, mut other: Self) {
        if other.grid.nanoseconds > self.grid.nanoseconds {
            mem::swap(self, &mut other);
        }
        while other.grid.nanoseconds < self.grid.nanoseconds {
            other.widen();
        }
        for (bin, loads) in other.bins {
            add_loads(self.bins.entry(bin).or_default(), loads);
        }
    }

    /// The nearest intervals to `wanted` that split no bin, and the loads of each by its start.
    pub fn sliced(self, wanted: Intervals) -> (Intervals, BTreeMap<Time, ByLevel<f64>>) {
        let width = self.grid.nanoseconds;
        let intervals = Intervals {
            start: self.grid.around(wanted.start).start,
            nanoseconds: wanted.nanoseconds.div_ceil(width).saturating_mul(width),
        };
        let mut slices = BTreeMap::new();
        for (bin, loads) in self.bins {
            let start = intervals.around(Time(self.grid.start.0 + bin * width.get())).start;
            add_loads(slices.entry(start).or_default(), loads);
        }
        (intervals, slices)
    }
}

fn add_loads(sums: &mut ByLevel<f64>, more: ByLevel<f64>) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

#[test]
fn each_load_is_in_the_slice_of_its_time_however_wide_the_bins_have_grown() {
    let mut random = fastrand::Rng::with_seed(1);
    let times: Vec<_> = (0..50_000).map(|_| Time(random.u64(7_000_003..900_000_000))).collect();
    let [mut few, mut many] = [None; 2].map(TimeBins::new);
    for (nth, &time) in times.iter().enumerate() {
        if nth < 100 { &mut few } else { &mut many }.add(time, Level::L2);
    }
    few.take_in(many);
    let nanoseconds = NonZeroU64::new(10_000_001).unwrap();
    let (intervals, slices) = few.sliced(Intervals { start: Time(7_000_003), nanoseconds });
    assert!(intervals.start <= Time(7_000_003) && intervals.nanoseconds.get() < 10_500_000);
    let mut expected = BTreeMap::<_, ByLevel<f64>>::new();
    for time in times {
        expected.entry(intervals.around(time).start).or_default()[Level::L2 as usize] += 1.0;
    }
    assert_eq!(slices, expected);
}
