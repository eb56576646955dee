//! Times batches of calls, and keeps the timer's interrupts out of them.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::time::ClockId;

/// Enough to hide the clock's steps, and few enough for half of a tick.
pub const BATCH_CALLS: u32 = 200;

const MEDIAN_BATCHES: usize = 15;
/// Lets a tool adapt its sampling to the call rate.
const WARM_UP: Duration = Duration::from_millis(30);
const MEAN_OVER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Average {
    /// For calls that all cost the same.
    Median,
    /// For calls of which only some are measured.
    Mean,
}

impl Average {
    /// `batch` makes [`BATCH_CALLS`] calls, and returns the nanoseconds that each took.
    pub fn of(self, mut batch: impl FnMut() -> Result<f64>) -> Result<f64> {
        let mut ticks = Ticks::new()?;
        let mut quiet_batch = || ticks.await_room().and_then(|()| batch());
        match self {
            Self::Median => {
                let times = (0..MEDIAN_BATCHES).map(|_| quiet_batch());
                let mut times = times.collect::<Result<Vec<_>>>()?;
                times.sort_by(f64::total_cmp);
                Ok(times[MEDIAN_BATCHES / 2])
            }
            Self::Mean => {
                repeat_for(WARM_UP, &mut quiet_batch)?;
                let times = repeat_for(MEAN_OVER, &mut quiet_batch)?;
                Ok(times.iter().sum::<f64>() / times.len() as f64)
            }
        }
    }
}

fn repeat_for(length: Duration, mut batch: impl FnMut() -> Result<f64>) -> Result<Vec<f64>> {
    let end = Instant::now() + length;
    std::iter::from_fn(|| (Instant::now() < end).then(&mut batch)).collect()
}

/// The nanoseconds for each of `calls`, which `work` makes.
pub fn per_call(calls: u32, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64 / f64::from(calls)
}

/// The kernel's periodic tick, which shows as a step of the coarse clock.
struct Ticks {
    period: Duration,
    latest: Option<Instant>,
}

impl Ticks {
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC_COARSE;

    fn new() -> Result<Self> {
        Ok(Self { period: Self::CLOCK.res()?.into(), latest: None })
    }

    /// Returns when the next tick is at least half a period away.
    fn await_room(&mut self) -> Result<()> {
        if self.latest.is_none_or(|tick| tick.elapsed() > self.period / 2) {
            let before = Self::CLOCK.now()?;
            while Self::CLOCK.now()? == before {}
            self.latest = Some(Instant::now());
        }
        Ok(())
    }
}
