//! In an arm64 guest where instruction counts repeat exactly, and idle time is skipped.

use std::{
    iter, thread,
    time::{Duration, Instant},
};

use vm_tests::program::Program;

use super::{EXACT_CALLS, Server};
use crate::{
    agent::assert_near,
    running::Running,
    truth::{SLOW_EXTRA, timed_instructions},
};

#[test]
fn events_and_their_histogram_are_the_true_ones() {
    let program = Program::load("slow_1_in_50").unwrap();
    let mean = timed_instructions(&program, 500);
    let server = Server::start(&format!(
        "-b name:slow_1_in_50 -e instructions --hist instructions {EXACT_CALLS}"
    ));
    program.run(20_000).unwrap();
    server.assert_calls("slow_1_in_50", 20_000);

    let scrape = server.scrape();
    let of = |metric, labels| scrape.get(metric, labels).unwrap();
    assert_near(of("events_total", "") / of("event_calls_total", ""), mean, 0.1 * mean);
    assert_near(of("call_events_count", ""), 20_000.0, 0.0);
    assert_near(of("call_events_sum", ""), 20_000.0 * mean, 2000.0 * mean);
    // What is taken out for an interrupt can put its call into another bucket.
    assert!((1536.0..3072.0).contains(&SLOW_EXTRA));
    assert_near(of("call_events_bucket", "le=1535"), 19_600.0, 10.0);
    assert_near(of("call_events_bucket", "le=3071"), 19_990.0, 10.0);
}

#[test]
fn the_default_budget_holds_by_the_workloads_own_clock() {
    const CALLS: u32 = 40;
    let program = Program::load("short_tc").unwrap();
    let burst = || {
        thread::sleep(Duration::from_micros(1730));
        f64::from(program.nanoseconds_per_call(CALLS).unwrap() * CALLS)
    };
    let bare = (0..100).map(|_| burst()).sum::<f64>() / 100.0;
    let probes_share = |flags: &str| {
        let server = Server::start(&format!("-b name:short_tc {flags}"));
        let start = Instant::now();
        let added: f64 = (0..2000).map(|_| burst() - bare).sum();
        let share = added / start.elapsed().as_nanos() as f64;
        let told = server.settled().get("probe_seconds_total", "").unwrap();
        assert_near(told * 1e9, added, 0.15 * added);
        share
    };
    let (free, held) = (probes_share("--max-overhead 100"), probes_share(""));
    assert!(free > 0.02 && held <= 0.01, "{free} and {held}");
}

#[test]
fn a_program_that_its_owner_has_dropped_is_let_go() {
    let program = Program::load("short_plus_100").unwrap();
    let id = program.id().unwrap();
    let server = Server::start("-b name:short_plus_100 -I 60000 --max-overhead 100");
    program.run(12).unwrap();
    drop(program);
    thread::sleep(Duration::from_mins(9));
    assert!(Program::from_id(id).is_ok());
    thread::sleep(Duration::from_mins(4));
    assert!(Program::from_id(id).is_err(), "{}", server.agent.notes());
    let scrape = server.scrape();
    assert_eq!(
        ["calls_total", "target_attached"].map(|metric| scrape.get(metric, "")),
        [Some(12.0), Some(0.0)]
    );
}

#[test]
fn an_event_that_found_no_counter_is_counted_once_one_is_free() {
    let (program, other) = (Program::load("short").unwrap(), Program::load("short_tc").unwrap());
    let all_counters = ["instructions:D"; 6].join(",");
    let start = || {
        // A killed agent's counters stay taken for a moment, and a rival that lacks one is killed.
        thread::sleep(Duration::from_secs(1));
        Running::start(&format!("-b {} -e {all_counters}", other.id().unwrap()))
    };
    let has_all = |rival: &Running| !rival.notes().contains("no counter");
    let rival = iter::repeat_with(start).take(10).find(has_all).expect("counters stay taken");
    let server = Server::start("-b name:short -e instructions -I 60000 --max-overhead 100");
    server.agent.wait_for_note("leave no counter for instructions");
    assert_eq!(rival.finish().0, Some(0));
    // Calls keep it from setting up anew for an idle program's sake.
    for _ in 0..12 {
        program.run(1).unwrap();
        thread::sleep(Duration::from_mins(1));
    }
    let measured = || {
        // The interval of the latest call must have ended.
        thread::sleep(Duration::from_mins(2));
        server.scrape().get("event_calls_total", "event=instructions")
    };
    let before = measured().unwrap_or(0.0);
    assert!(before <= 2.0, "{before}");
    program.run(1000).unwrap();
    assert_eq!(measured(), Some(before + 1000.0), "{}", server.agent.notes());
}
