//! An alarm on tokio's clock, which tests pause. It stands in for the timerfd.

#![expect(clippy::unnecessary_wraps, reason = "the real alarm can fail")]

use std::{cell::Cell, io, time::Duration};

use tokio::time::{Instant, sleep_until};

pub struct Alarm {
    next: Cell<Instant>,
    every: Duration,
}

impl Alarm {
    pub fn every(start: Instant, every: Duration) -> io::Result<Self> {
        Ok(Self { next: Cell::new(start + every), every })
    }

    pub async fn ring(&self) -> io::Result<()> {
        while !self.has_rung()? {
            sleep_until(self.next.get()).await;
        }
        Ok(())
    }

    pub fn has_rung(&self) -> io::Result<bool> {
        let was_due = self.next.get();
        while self.next.get() <= Instant::now() {
            self.next.set(self.next.get() + self.every);
        }
        Ok(self.next.get() != was_due)
    }
}
