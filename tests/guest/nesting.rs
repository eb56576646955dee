//! Probes that run inside a call, in an arm64 guest where instruction counts repeat exactly.

use crate::{
    agent::{Results, assert_near, load, tell},
    bursts::{BURSTS, count_bursts, typical, typical_in_scope},
    truth::{timed_instructions, undisturbed},
    workload::{Workload, functions},
};

/// The errors of the probes in a call add up. Each pair may be off by as much as around a lone call.
const ERROR_PER_PAIR: f64 = 5.0;
/// A tenth of what is taken out. Calibration sees that through the scheduler's varying work.
const ERROR_PER_SWITCH: f64 = 60.0;

/// `draws_thrice` must read its true length while `draw_one` is a target too.
pub fn check_program_with_subprogram(flags: &str) -> Results {
    const CALLS: u32 = 10;
    let (program, id) = load("draws_thrice");
    let truth = timed_instructions(&program, 200);
    let arguments = format!("-b '{id}:*' -e instructions {flags}");
    let results = count_bursts(&arguments, || program.run(CALLS).unwrap());
    let calls = u64::from(BURSTS * CALLS);
    assert_eq!(
        ["draws_thrice", "draw_one"].map(|name| results.calls(name)),
        [(calls, 0), (3 * calls, 0)]
    );

    let [outer, inner] =
        ["draws_thrice", "draw_one"].map(|name| typical(&results, name, "instructions"));
    let own = typical_in_scope(&results, "draws_thrice", "instructions", "self");
    tell(&format!("(truth {truth:.0}, read {outer:.1}, self {own:.1}, callee {inner:.1}) "));
    assert_near(outer, truth, 4.0 * ERROR_PER_PAIR);
    assert_near(own + 3.0 * inner, truth, 4.0 * ERROR_PER_PAIR);
    results
}

#[test]
fn a_program_reads_the_same_when_its_subprogram_is_probed() {
    check_program_with_subprogram("--no-mem");
}

#[test]
fn a_short_function_reads_its_length_around_20_probed_calls() {
    let (outer, own, total) = ("calls_20_times", 23.0, 23.0 + 20.0 * 13.0);
    let mut timed = Workload::timed(0);
    let targets = functions("timed", &[outer, "add_first_13"]);
    // In user mode a probe leaves one instruction at most, so its cost is known exactly.
    let (in_user_mode, with_kernel) =
        (("instructions:u", 5.0), ("instructions", 21.0 * ERROR_PER_PAIR));
    // With -p, the second misses this bound: docs/method/counting.md has the figure.
    let with_p = format!("-p {}", timed.pid());
    for (filter, bounds) in [("-a", &[in_user_mode, with_kernel][..]), (&with_p, &[in_user_mode])] {
        let arguments = format!("--no-mem {targets} {filter} -e instructions:u,instructions");
        // The first calls map the page in which uprobes step, and the median leaves them out.
        let results = count_bursts(&arguments, || _ = timed.time(outer, 1));
        assert_eq!(results.calls("add_first_13"), (u64::from(20 * BURSTS), 0));
        for &(event, tolerance) in bounds {
            let [read, read_own] =
                ["total", "self"].map(|scope| typical_in_scope(&results, outer, event, scope));
            tell(&format!("({event}: truth {total}, read {read}; self {own}, read {read_own}) "));
            assert_near(read, total, tolerance);
            assert_near(read_own, own, tolerance);
        }
        let rows = results.rows(outer, "instructions", "total");
        let noise = rows.filter_map(|row| row.probe_noise).fold(f64::MAX, f64::min);
        tell(&format!("(noise {noise}) "));
        assert_near(typical_in_scope(&results, outer, "instructions", "total"), total, noise);
    }
}

#[test]
fn two_calls_that_switch_to_each_other_add_up_to_an_unprobed_round() {
    // Once in 48 system calls, the kernel spends thousands of instructions on random numbers for its
    // stack. Each burst makes that many, so that all have the same share of it.
    const ROUNDS: u32 = 12;
    let mut timed = Workload::timed(0);
    let truth = undisturbed(ROUNDS, |rounds| timed.time("ping", rounds));
    let targets = functions("timed", &["ping", "pong"]);
    let arguments = format!("--no-mem {targets} -p {} -e instructions", timed.pid());
    let results = count_bursts(&arguments, || _ = timed.time("ping", ROUNDS));
    assert_eq!(results.calls("ping"), (u64::from(BURSTS * ROUNDS), 0));

    // Like the truth, this is the least disturbed burst, since an interruption hits one call or the other.
    let [serves, returns] = ["ping", "pong"].map(|name| {
        let intervals =
            results.rows(name, "instructions", "total").filter(|row| row.time.is_some());
        intervals.map(|row| row.count.unwrap_or(f64::INFINITY))
    });
    let bursts = results.intervals("ping", "calls").into_iter().zip(serves.zip(returns));
    let whole = bursts.filter(|&(calls, _)| calls == u64::from(ROUNDS));
    let read = whole.map(|(_, (serve, back))| serve + back).fold(f64::INFINITY, f64::min)
        / f64::from(ROUNDS);
    tell(&format!("(truth {truth:.0}, read {read:.0}) "));
    // The 1% is for the loops around the calls, and for the scheduler's work, which varies with time.
    assert_near(read, truth, 2.0 * (ERROR_PER_PAIR + ERROR_PER_SWITCH) + 0.01 * truth);
}
