//! `--slowest` and `--above`, on the calls that `slow.c` plants.

use serde_json::Value;

use crate::{
    agent::{Results, Target, assert_contains, stat_command, succeed},
    workload::functions,
};

/// Each slow call's detail, with its figures added, in the order of their ranks.
pub fn slow_calls(results: &Results, target: impl Target) -> Vec<Value> {
    let calls =
        results.parts(target, "call", "calls").into_iter().filter(|row| row.detail.is_some());
    let of = |call: &crate::agent::Row| {
        let mut detail: Value = serde_json::from_str(call.detail.as_ref().unwrap()).unwrap();
        let rows = results
            .rows
            .iter()
            .filter(|row| (&row.target, &row.by, &row.key) == (&call.target, &call.by, &call.key));
        rows.for_each(|row| detail[&row.event] = row.per_call.into());
        detail
    };
    calls.map(of).collect()
}

/// Checks that each planted call has spent `least` nanoseconds on its cause, and has its facts.
pub fn assert_planted(calls: &[Value], least: f64) {
    for (number, cause) in
        [(1_000_001, "time-running"), (1_000_002, "time-blocked"), (1_000_003, "time-runnable")]
    {
        let call = calls
            .iter()
            .find(|call| call["arguments"] == serde_json::json!([number.to_string()]))
            .unwrap();
        assert!(call[cause].as_f64().unwrap() >= least, "{call:#}");
        assert_eq!(
            (&call["retval"], &call["comm"]),
            (&format!("-{number}").into(), &"slow".into())
        );
        assert_eq!(call["stack"].as_array().unwrap()[0], "serve [slow]");
        let block = call["longest_block"]["stack"].to_string();
        assert_eq!(block.contains("futex"), cause == "time-blocked", "{call:#}");
        assert!(!block.contains("bpf"), "{block}");
    }
}

#[test]
fn each_planted_call_has_its_cause_and_its_argument() {
    let flags = format!("{} --slowest 100 --by comm", functions("slow", &["handle"]));
    let calls = slow_calls(&stat_command(&flags, "slow planted 40 400", "done"), "handle");
    assert_eq!(calls.len(), 43);
    assert_planted(&calls, 1e8);
}

#[test]
fn a_system_call_above_the_threshold_is_on_the_timeline_and_the_page() {
    let of = |flags: &str| {
        succeed(&format!(
            "spe-agent stat -k 'sys:*sleep' --above 150ms {flags} -- sh -c 'sleep 0.2; sleep 0.3'"
        ))
        .0
    };
    let trace: Value =
        serde_json::from_str(&of("--format trace -I 100 --max-overhead 100")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let lasted: Vec<_> = events
        .filter(|it| it["name"] == "sys:clock_nanosleep")
        .map(|it| it["dur"].as_f64().unwrap())
        .collect();
    assert!(matches!(lasted[..], [first, second] if first > 1.9e5 && second > 2.9e5), "{trace:#}");
    assert_contains(&of("--format html --max-overhead 100"), "longest block");
}

#[test]
fn a_rank_among_some_of_the_calls_is_only_a_lower_bound() {
    let first_rank = |flags: &str| {
        let flags = format!("{} --slowest 1 {flags}", functions("slow", &["handle"]));
        let results = stat_command(&flags, "slow planted 200 1", "done");
        results.parts("handle", "call", "calls")[0].key.clone().unwrap()
    };
    assert_eq!([first_rank(""), first_rank("--every 4")], ["1", ">=1"]);
}

#[test]
fn ranked_by_cpu_time_the_call_that_computes_comes_first() {
    let flags = format!("{} --slowest 1 --slowest-by cpu-clock", functions("slow", &["handle"]));
    let calls = slow_calls(&stat_command(&flags, "slow planted 40 400", "done"), "handle");
    assert_eq!(calls[0]["arguments"], serde_json::json!(["1000001"]), "{calls:#?}");
}
