//! A timer that wakes the agent when it is due, and never before.
//!
//! tokio's own timers wake it on the way too, as they move down their wheel.

use std::{io, os::fd::AsFd, time::Duration};

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::{net::unix::pipe::Receiver, time::Instant};

/// A timerfd, which reads like a pipe.
pub struct Alarm(Receiver);

impl Alarm {
    /// Fires at multiples of `every` from `start`, so that delays do not add up. Missed expirations
    /// are merged into one.
    pub fn every(start: Instant, every: Duration) -> io::Result<Self> {
        let timer = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?;
        // Zero would disarm the timer.
        let first = every.saturating_sub(start.elapsed()).max(Duration::from_nanos(1));
        timer.set(
            Expiration::IntervalDelayed(first.into(), every.into()),
            TimerSetTimeFlags::empty(),
        )?;
        Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?).map(Self)
    }

    pub async fn ring(&self) -> io::Result<()> {
        while !self.has_rung()? {
            self.0.readable().await?;
        }
        Ok(())
    }

    /// Reports each expiration once, provided that the runtime has polled its descriptors since.
    pub fn has_rung(&self) -> io::Result<bool> {
        match self.0.try_read(&mut [0; size_of::<u64>()]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            result => result.map(|_| true),
        }
    }
}
