//! Reading counters on one call in N.

use core::cell::Cell;

/// What a draw needs from the kernel.
pub trait SampleRng {
    /// The sampling period N: one call in N is measured. 0 stands for 1.
    fn every(&self) -> u32;
    /// Whether N can change in mid-run.
    fn is_steered(&self) -> bool;
    fn random(&self) -> u32;
}

/// Steps a linear congruential generator, of which only the upper bits are random enough.
#[inline(always)]
pub fn next_random(state: &mut u64) -> u32 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*state >> u32::BITS) as u32
}

/// Whether to measure this call. `countdown` starts at 0, and belongs to one target on one CPU.
///
/// Gaps are uniform from 1 to 2N - 1, so no pattern in the calls can keep step with them, and a call
/// that is passed over costs only a subtraction.
#[inline(always)]
pub fn draws(countdown: &Cell<u64>, rng: &impl SampleRng) -> bool {
    let longest_gap = || 2 * u64::from(rng.every().max(1)) - 1;
    let mut left = countdown.get();
    // A gap that was drawn for a larger N could hide a quiet target for a long time.
    if rng.is_steered() && left > longest_gap() {
        left = 0;
    }
    if left <= 1 {
        let gap = || 1 + ((u64::from(rng.random()) * longest_gap()) >> u32::BITS);
        // The first call, whose caches are cold, gets no better chance than the others.
        if left == 0 {
            left = gap();
        }
        if left == 1 {
            countdown.set(gap());
            return true;
        }
    }
    countdown.set(left - 1);
    false
}

/// The fast path of [`draws`] for a fixed N. Counts down and returns true if the call is not drawn.
#[inline(always)]
pub fn counts_down(countdown: &Cell<u64>) -> bool {
    let left = countdown.get();
    if left > 1 {
        countdown.set(left - 1);
    }
    left > 1
}

/// The square of a reading as two words, whose sums do not overflow: the low 32 bits and the rest.
#[inline(always)]
pub fn square(value: u64) -> [u64; 2] {
    // A reading can be negative once an interrupt has been subtracted.
    let value = value.cast_signed().unsigned_abs();
    if value >> 32 == 0 {
        [(value * value) & u64::from(u32::MAX), (value * value) >> 32]
    } else {
        [0, (value >> 16).wrapping_mul(value >> 16)]
    }
}

/// The number that sums of [`square`]'s words stand for.
pub fn sum_of_squares([low, high]: [u64; 2]) -> f64 {
    low as f64 + high as f64 * (1u64 << 32) as f64
}
