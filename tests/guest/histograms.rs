//! `--hist` with 1 slow call in 50, in an arm64 guest where instruction counts repeat exactly.

use crate::{
    agent::{Results, Row, Running, Target, assert_contains, assert_near, load, stat_during, tell},
    truth::{SLOW_EXTRA, assert_median, timed_instructions},
    workload::{Workload, functions},
};

const RANKS: [&str; 4] = ["p50", "p90", "p99", "max"];
/// The calls of two intervals.
const BURSTS: [u32; 2] = [1000, 500];
/// As in `timed.c`.
const FAST_FUNCTION_CALL: f64 = 100.0;

fn count_intervals(arguments: &str, mut call: impl FnMut(u32)) -> Results {
    stat_during(&format!("--no-mem {arguments} -I 200 --summary"), |agent| {
        for calls in BURSTS {
            agent.wait_for_fresh_interval();
            call(calls);
        }
        agent.wait_for_fresh_interval();
    })
}

/// Checks both intervals and the totals. Up to `interrupted` calls may have left their buckets.
fn assert_slow_tail(
    results: &Results,
    target: impl Target,
    event: &str,
    fast: f64,
    interrupted: f64,
) {
    let slow = fast + SLOW_EXTRA;
    let mut periods = results.busy_intervals(target, "calls");
    periods.push(results.total(target, "calls"));
    let counts: Vec<_> = periods.iter().map(|row| row.count.unwrap() as u32).collect();
    assert_eq!(counts, [BURSTS[0], BURSTS[1], BURSTS[0] + BURSTS[1]]);
    for period in periods {
        let rows = |name: &str| {
            let rows = results.rows(target, &format!("{name}-{event}"), "total");
            rows.filter(|row| row.time == period.time).collect::<Vec<_>>()
        };
        let [p50, p90, p99, max] = RANKS.map(|rank| rows(rank)[0].count.unwrap());
        tell(&format!("(truth {fast:.0} and {slow:.0}: {p50} {p90} {p99} {max}) "));
        assert_median(p50, fast);
        assert_median(p90, fast);
        assert_median(p99, slow);
        assert!(max >= p99 && (interrupted > 0.0 || max <= slow + 5.0), "{max}");

        let calls = period.count.unwrap();
        assert_near(rows("hist").iter().map(|row| row.count.unwrap()).sum(), calls, 0.0);
        for (value, share) in [(p50, 0.98), (p99, 0.02)] {
            let in_bucket = results.calls_in_bucket(target, event, period.time, value);
            assert_near(in_bucket, (share * calls).round(), interrupted);
        }
    }
}

#[test]
fn a_programs_slow_calls_show_at_p99_and_not_at_p50() {
    let (program, id) = load("slow_1_in_50");
    let fast = timed_instructions(&program, 500) - SLOW_EXTRA / 50.0;
    let arguments = format!("-b {id} -e cycles --hist instructions");
    let results = count_intervals(&arguments, |calls| program.run(calls).unwrap());
    assert_slow_tail(&results, id, "instructions", fast, 3.0);
}

#[test]
fn a_user_functions_slow_calls_show_at_p99_and_not_at_p50() {
    let mut timed = Workload::timed(0);
    let target = functions("timed", &["slow_at_0"]);
    let arguments = format!("{target} -p {} --hist instructions:u", timed.pid());
    let results = count_intervals(&arguments, |calls| _ = timed.time("slow_1_in_50", calls));
    assert_slow_tail(&results, "slow_at_0", "instructions:u", FAST_FUNCTION_CALL, 0.0);
}

/// The number that follows `label` in a text, whatever separates its thousands.
fn number_after(text: &str, label: &str) -> f64 {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label} in:\n{text}"));
    rest.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn every_format_has_the_percentiles_of_an_interval() {
    let (program, id) = load("slow_1_in_50");
    let fast = timed_instructions(&program, 500) - SLOW_EXTRA / 50.0;
    // The command's end also ends the only interval.
    let print = |format: &str| {
        let agent =
            Running::start(&format!("--no-mem -b {id} --hist instructions -I 60000 {format}"));
        program.run(1000).unwrap();
        let (status, stdout, stderr) = agent.finish();
        assert_eq!(status, Some(0), "{stderr}");
        stdout + &stderr
    };
    let check = |read: &dyn Fn(&str) -> f64| {
        let [p50, p90, p99, max] = RANKS.map(read);
        assert_median(p50, fast);
        assert_median(p90, fast);
        assert_median(p99, fast + SLOW_EXTRA);
        assert!(max >= p99, "{max}");
    };
    let check_rows = |format, value: fn(&str) -> f64| {
        let output = print(format);
        check(&|rank| {
            let line = output.lines().find(|line| line.contains(&format!("{rank}-instructions")));
            value(line.unwrap_or_else(|| panic!("no {rank} in:\n{output}")))
        });
    };
    check_rows("--format json", |line| serde_json::from_str::<Row>(line).unwrap().count.unwrap());
    check_rows("-x,", |line| line.split(',').nth(1).unwrap().parse().unwrap());
    check_rows("-j", |line| {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        row["counter-value"].as_str().unwrap().parse().unwrap()
    });
    let text = print("");
    check(&|rank| number_after(&text, &format!("{rank} ")));
    assert_contains(&text, "####");
}
