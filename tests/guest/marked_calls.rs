//! `--every` and `--hist` on two CPUs at once, with events that any guest counts exactly.

use std::thread;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    agent::{Results, assert_near, load, on_cpu, stat_during},
    sampling::{assert_margin_fits, assert_one_in, assert_within_margin},
    workload::{MARKS, SIGNALS, Workload, functions, system_call},
};

fn on_both_cpus(work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| {
        for cpu in 0..2 {
            scope.spawn(move || on_cpu(cpu, || work(cpu)));
        }
    });
}

/// Counts functions of `timed`, while two copies each do half of each job.
fn count_jobs(names: &[&str], flags: &str, jobs: &[(&str, u32)]) -> Results {
    stat_during(&format!("--no-mem {} -a {flags}", functions("timed", names)), |_| {
        on_both_cpus(|cpu| {
            let mut timed = Workload::timed(cpu);
            for (job, times) in jobs {
                timed.time(job, times / 2);
            }
        });
    })
}

#[test]
fn a_sampled_user_function_does_not_lock_on_to_its_period() {
    const CALLS: u32 = 8 * 8 * 100;
    let name = "uneven_marks";
    let results = count_jobs(&[name], &format!("-e {MARKS} --every 8"), &[(name, CALLS)]);
    assert_eq!(results.calls(name), (CALLS.into(), 0));
    let row = results.total(name, MARKS);
    assert_one_in(row, 8, CALLS);
    assert_within_margin(row, 2.0 * f64::from(CALLS));
    assert_margin_fits(row, CALLS, 8, 7f64.sqrt());
}

#[test]
fn sampled_calls_may_nest_and_recurse() {
    const TURNS: u32 = 800;
    // For each turn: calls, all marks, and marks outside other targets.
    let expected =
        [("outer_marks", 1, 7, 1), ("inner_marks", 3, 6, 6), ("recursive_marks", 4, 4, 4)];
    let results = count_jobs(
        &expected.map(|(name, ..)| name),
        &format!("-e {MARKS} --every 4"),
        &[("outer_marks", TURNS), ("recurse_4_deep", TURNS)],
    );
    for (name, calls, total, own) in expected {
        assert_eq!(results.calls(name), ((calls * TURNS).into(), 0), "{name}");
        assert_one_in(results.total(name, MARKS), 4, TURNS);
        for (scope, marks) in [("total", total), ("self", own)] {
            let (row, truth) = (results.scoped(name, MARKS, scope), f64::from(marks * TURNS));
            assert_within_margin(row, truth);
            assert!(row.error.unwrap() < 0.25 * truth, "{row:?}");
        }
    }
}

#[test]
fn a_sampled_kernel_function_does_not_lock_on_to_its_period() {
    const CALLS: u32 = 8 * 8 * 100;
    let function = &*system_call("kill");
    let results = stat_during(&format!("--no-mem -k {function} -a -e {SIGNALS} --every 8"), |_| {
        on_both_cpus(|_| {
            for turn in 0..CALLS / 2 {
                kill(Pid::this(), (turn % 8 == 0).then_some(Signal::SIGURG)).unwrap();
            }
        });
    });
    assert_eq!(results.calls(function), (CALLS.into(), 0));
    let row = results.total(function, SIGNALS);
    assert_one_in(row, 8, CALLS);
    assert_within_margin(row, f64::from(CALLS / 8));
    assert_margin_fits(row, CALLS, 8, 7f64.sqrt() / 8.0);
}

#[test]
fn a_sampled_program_has_exact_calls_and_a_histogram_of_the_measured_ones() {
    const CALLS: u32 = 16_000;
    let (program, id) = load("short");
    let results = stat_during(&format!("--no-mem -b {id} --every 16 --hist {MARKS}"), |_| {
        on_both_cpus(|_| program.run(CALLS / 2).unwrap());
    });
    assert_eq!(results.calls(id), (CALLS.into(), 0));
    assert_one_in(results.total(id, MARKS), 16, CALLS);
    assert_eq!(results.count(id, &format!("max-{MARKS}")), 0);
}

#[test]
fn the_histograms_of_two_cpus_are_merged() {
    const CALLS: u32 = 800;
    let name = "uneven_marks";
    let results = count_jobs(&[name], &format!("-e cs --hist {MARKS}"), &[(name, CALLS)]);
    assert_eq!(results.count(name, MARKS), u64::from(2 * CALLS));
    let percentiles =
        ["p50", "p90", "p99", "max"].map(|rank| results.count(name, &format!("{rank}-{MARKS}")));
    assert_eq!(percentiles, [1, 9, 9, 9]);
    for (marks, calls) in [(1.0, 700.0), (9.0, 100.0)] {
        assert_near(results.calls_in_bucket(name, MARKS, None, marks), calls, 0.0);
    }
}
