//! Slow calls and metrics in an arm64 guest where an instruction takes a nanosecond.

use crate::{
    agent::{assert_near, stat_command, tell},
    slow_calls::{assert_planted, slow_calls},
    workload::functions,
};

#[test]
fn among_10000_calls_the_three_planted_ones_are_the_slowest() {
    let flags =
        format!("{} --no-mem --slowest 3 -e instructions:u", functions("slow", &["handle"]));
    let results = stat_command(&flags, "slow planted 10000 20", "done");
    let calls = slow_calls(&results, "handle");
    assert_eq!((calls.len(), results.calls("handle")), (3, (10_003, 0)));
    assert_planted(&calls, 19e6);
    for call in &calls {
        assert_near(call["duration_time"].as_f64().unwrap(), 20.5e6, 0.5e6);
    }
    // The loop, and the tests of the number around it.
    let median = results.parts("handle", "call", "instructions:u").pop().unwrap();
    tell(&format!("(median {:?}) ", median.per_call));
    assert_near(median.per_call.unwrap(), 1015.0, 15.0);
    let [blocked, runnable] =
        ["time-blocked", "time-runnable"].map(|it| results.count("handle", it) as f64);
    assert_near(blocked, 20e6, 1e6);
    assert!(runnable > 19e6, "{runnable}");
}

#[test]
fn a_formula_has_the_probes_cost_out_of_each_operand() {
    let flags = "--no-mem --all-user -M 'each=instructions/calls' -M ipc --topdown --filter 'arg0 < 1000000'";
    let results = stat_command(
        &format!("{} {flags}", functions("slow", &["handle"])),
        "slow planted 200 1",
        "done",
    );
    let metric = |name: &str| results.total("handle", &format!("metric-{name}"));
    assert_near(metric("each").count.unwrap(), 1015.0, 15.0);
    assert_near(metric("ipc").count.unwrap(), 1.0, 0.01);
    // QEMU lists the events of stalls, and never counts them.
    assert_eq!(
        (metric("backend_stalled").count, &*metric("backend_stalled").status),
        (None, "not-counted")
    );
}
