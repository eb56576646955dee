//! Two threads that hand the CPU back and forth.

use std::{
    hint::black_box,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use anyhow::Result;

use crate::timing::{self, Average, BATCH_CALLS};

pub const THREADS: u64 = 2;

/// The nanoseconds for each switch. Both threads are in [`enclose`] throughout.
pub fn time(average: Average) -> Result<f64> {
    let leader = || {
        // Each yield is then a switch. The partner inherits the policy.
        vm_tests::run_first_in_first_out()?;
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| enclose(&mut || answer_until(&is_done)));
            let mut time = Ok(0.0);
            enclose(&mut || time = average.of(|| Ok(batch())));
            is_done.store(true, Relaxed);
            time
        })
    };
    thread::scope(|scope| scope.spawn(leader).join()).expect("the leader does not panic")
}

#[inline(never)]
pub fn enclose(work: &mut dyn FnMut()) {
    work();
    // A tail call would end the function early.
    black_box(());
}

fn batch() -> f64 {
    let round_trips = u64::from(BATCH_CALLS) / THREADS;
    timing::per_call(BATCH_CALLS, || (0..round_trips).for_each(|_| thread::yield_now()))
}

fn answer_until(is_done: &AtomicBool) {
    while !is_done.load(Relaxed) {
        thread::yield_now();
    }
}
