//! Calls as SPE's branches estimate them, beside the probes' exact counts, in a guest with an exact clock.

use std::{thread, time::Duration};

use vm_tests::standin;

use crate::{
    agent::{assert_contains, assert_near, stat_during, succeed, tell},
    workload::{Workload, functions},
};

const ROUNDS: u32 = 1000;
const BURSTS: u32 = 300;

#[test]
fn the_estimate_of_calls_and_callers_is_the_probes_count() {
    standin::plant("i", &[]).unwrap();
    let mut timed = Workload::timed(0);
    let flags = format!("{} --no-mem -p {}", functions("timed", &["add_first_13"]), timed.pid());
    let probed = stat_during(&flags, |_| _ = timed.time("calls_20_times", ROUNDS));
    let truth = probed.calls("add_first_13").0 as f64 * f64::from(BURSTS);

    let pid = timed.pid();
    let mut recorder = Workload::start(&format!(
        "exec spe-agent record -c 8192 -p {pid} -o /tmp/calls -- sh -c 'echo ready; read -r line; echo done'"
    ));
    recorder.expect("ready");
    (0..BURSTS).for_each(|_| _ = timed.time("calls_20_times", ROUNDS));
    recorder.request("");
    recorder.finish();

    let report = succeed("spe-agent report /tmp/calls --calls --format json").0;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let mut rows =
        report["rows"].as_array().unwrap().iter().filter(|row| row["sym"] == "add_first_13");
    let (whole, first_caller) = (rows.next().unwrap(), rows.next().unwrap());
    tell(&format!("(truth {truth}: {whole}) "));
    assert_near(whole["calls"].as_f64().unwrap(), truth, 0.2 * truth);
    // The return is the one instruction of the function that the default event samples.
    assert_near(whole["operations_per_call"].as_f64().unwrap(), 1.0, 0.3);
    assert_eq!(
        (&first_caller["caller"], &first_caller["calls"]),
        (&"calls_20_times".into(), &whole["calls"])
    );
}

#[test]
fn a_function_with_too_many_calls_is_passed_over_before_it_is_probed() {
    standin::plant("i", &[]).unwrap();
    let mut timed = Workload::timed(0);
    let line = format!("spe-agent stat -v -p {} --timeout 10 2>&1; true", timed.pid());
    let agent = thread::spawn(move || succeed(&line).0);
    while !agent.is_finished() {
        timed.time("calls_20_times", ROUNDS);
        thread::sleep(Duration::from_millis(1));
    }
    assert_contains(&agent.join().unwrap(), "passed over add_first_13 (timed): SPE shows at least");
}
