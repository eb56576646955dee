//! Reads SPE's clock and the probes' clock together.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::{ClockId, clock_gettime};

use crate::{
    base::{Monotonic, Ticks},
    profile::ClockPair,
};

/// The tightest of several tries is one that no interrupt or cache miss got into.
const TRIES: usize = 4;

/// The time by `CLOCK_MONOTONIC`, which is the probes' clock.
pub fn now() -> Monotonic {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has this clock");
    Monotonic(Duration::from(time).as_nanos() as u64)
}

pub fn pair_clocks() -> Result<ClockPair> {
    let bracket = |_| {
        let before = timer()?;
        let time = now();
        let width = timer()?.wrapping_sub(before);
        Some((width, ClockPair { time, ticks: Ticks(before + width / 2) }))
    };
    let tightest = (0..TRIES).filter_map(bracket).min_by_key(|(width, _)| *width);
    Ok(tightest.context("this CPU has no Arm generic timer")?.1)
}

/// The virtual count, which SPE records unless `pct_enable` is set.
#[cfg(target_arch = "aarch64")]
#[expect(clippy::unnecessary_wraps, reason = "other architectures have none")]
fn timer() -> Option<u64> {
    let ticks;
    // SAFETY: Linux lets user space read this register. The barrier keeps the read in its place.
    unsafe { std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack)) };
    Some(ticks)
}

#[cfg(not(target_arch = "aarch64"))]
fn timer() -> Option<u64> {
    None
}
