//! The state that the measuring thread shares with the HTTP thread. Neither locks it for long.

use std::{
    fs,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use nix::time::ClockId;

use crate::{
    output::prometheus::{Metrics, Usage},
    sys::page_size,
};

/// How overdue an interval may be. Setting up hundreds of kprobes takes a minute.
const GRACE: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct MetricsBoard(Arc<Mutex<BoardState>>);

struct BoardState {
    metrics: Metrics,
    /// Grows with each change of the metrics.
    version: u64,
    /// When the next interval is to end. `None` while the probes cannot be set up.
    due: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Well,
    Failing,
    Stalled,
}

/// The metrics as text, rendered once for each interval however many clients ask.
#[derive(Default)]
pub struct RenderedMetrics {
    version: u64,
    text: Bytes,
}

impl MetricsBoard {
    pub fn new() -> Self {
        let metrics = Metrics::new(jiff::Timestamp::now());
        Self(Arc::new(Mutex::new(BoardState { metrics, version: 1, due: Some(Instant::now()) })))
    }

    pub fn update(&self, change: impl FnOnce(&mut Metrics)) {
        let mut state = self.state();
        change(&mut state.metrics);
        state.version += 1;
    }

    pub fn expect_interval_in(&self, time: Duration) {
        self.state().due = Some(Instant::now() + time);
    }

    pub fn fail(&self) {
        self.update(Metrics::count_failure);
        self.state().due = None;
    }

    pub fn health(&self, now: Instant) -> Health {
        match self.state().due {
            None => Health::Failing,
            Some(due) if now > due + GRACE => Health::Stalled,
            Some(_) => Health::Well,
        }
    }

    pub fn read(&self, page: &mut RenderedMetrics) -> Result<Bytes> {
        let state = self.state();
        if state.version != page.version {
            let (mut metrics, version) = (state.metrics.clone(), state.version);
            drop(state);
            metrics.set_usage(own_usage()?);
            *page = RenderedMetrics { version, text: metrics.into_page()?.into() };
        }
        Ok(page.text.clone())
    }

    fn state(&self) -> MutexGuard<'_, BoardState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn own_usage() -> Result<Usage> {
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    Ok(Usage {
        cpu_time: ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into(),
        resident_bytes: pages.map(|pages| pages * page_size() as u64),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_unwell_while_it_fails_or_when_no_interval_comes() {
        let (board, now) = (MetricsBoard::new(), Instant::now());
        board.fail();
        assert_eq!(board.health(now), Health::Failing);
        board.expect_interval_in(Duration::from_hours(1));
        let after = |minutes| board.health(now + Duration::from_mins(minutes));
        assert_eq!([after(0), after(64), after(66)], [Health::Well, Health::Well, Health::Stalled]);
    }
}
