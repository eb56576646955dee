//! `--every` on BPF programs, in an arm64 guest where instruction counts repeat exactly.

use crate::{
    agent::{Row, assert_near, load, stat_during, tell},
    truth::{SLOW_EXTRA, assert_mean, jitted_instructions, timed_instructions},
};

/// An estimate misses by this many 95% margins less than once in 10,000 runs, even one that rests
/// on only 100 slow calls.
const MARGINS: f64 = 2.5;

#[track_caller]
pub fn assert_within_margin(row: &Row, truth: f64) {
    let (count, margin) = (row.count.unwrap(), row.error.unwrap());
    tell(&format!("(truth {truth:.0}, read {count:.0} ± {margin:.0}) "));
    // Counts are rounded.
    assert_near(count, truth, MARGINS * margin + 1.0);
}

/// The margin must be within a factor of two of what calls with this standard deviation call for.
#[track_caller]
pub fn assert_margin_fits(row: &Row, calls: u32, every: u32, deviation: f64) {
    let expected = 1.96 * deviation * (f64::from(calls) * f64::from(every - 1)).sqrt();
    assert!((0.5..2.0).contains(&(row.error.unwrap() / expected)), "not {expected}: {row:?}");
}

/// Allows five standard deviations.
#[track_caller]
pub fn assert_one_in(row: &Row, every: u32, draws: u32) {
    let share = 100.0 / f64::from(every);
    let samples = f64::from(draws) / f64::from(every);
    assert_near(row.observed_pct.unwrap(), share, 5.0 * share / samples.sqrt());
}

#[test]
fn one_call_in_64_does_not_lock_on_to_a_period_of_64() {
    const CALLS: u32 = 64 * 64 * 100;
    let (program, id) = load("slow_1_in_64");
    let truth = timed_instructions(&program, 640);
    let results = stat_during(&format!("--no-mem -b {id} -e instructions --every 64"), |_| {
        program.run(CALLS).unwrap();
    });
    assert_eq!(results.calls(id), (CALLS.into(), 0));
    let row = results.total(id, "instructions");
    assert_one_in(row, 64, CALLS);
    assert_within_margin(row, truth * f64::from(CALLS));
    assert_margin_fits(row, CALLS, 64, SLOW_EXTRA * 63f64.sqrt() / 64.0);
}

#[test]
fn sampled_calls_have_the_probes_cost_taken_out() {
    const CALLS: u32 = 80_000;
    let (program, id) = load("short");
    let results = stat_during(&format!("--no-mem -b {id} -e instructions --every 4"), |_| {
        program.run(CALLS).unwrap();
    });
    assert_eq!(results.calls(id), (CALLS.into(), 0));
    assert_one_in(results.total(id, "instructions"), 4, CALLS);
    assert_mean(results.per_call(id, "instructions"), jitted_instructions(id));
}
