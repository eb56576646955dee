//! What the agent says about its calibration, in an arm64 guest where counts repeat exactly.

use crate::{
    agent::{Running, assert_contains, assert_near, load, stat, stat_during, tell},
    truth::{assert_mean, jitted_instructions},
    workload::system_call,
};

const OTHER_PROBES: &str = "other-probes";

#[test]
fn raw_keeps_the_cost_that_is_otherwise_taken_out_and_shown() {
    const CALLS: u32 = 20_000;
    let (program, id) = load("short");
    let [corrected, raw] = ["", "--raw"].map(|flag| {
        stat_during(&format!("--no-mem -b {id} -e instructions {flag}"), |_| {
            program.run(CALLS).unwrap();
        })
    });
    let [corrected, raw] = [&corrected, &raw].map(|results| results.total(id, "instructions"));
    let (cost, noise) = (corrected.probe_cost.unwrap(), corrected.probe_noise.unwrap());
    tell(&format!("(cost {cost}, noise {noise}, raw {}) ", raw.per_call.unwrap()));
    assert!(cost > 100.0 && (0.0..=5.0).contains(&noise), "{corrected:?}");
    assert!(!corrected.has_status("uncalibrated"), "{corrected:?}");
    let read = corrected.raw_count.unwrap() as f64 / f64::from(CALLS);
    assert_near(corrected.per_call.unwrap(), read - cost, 0.1);

    assert!(raw.has_status("uncalibrated"), "{raw:?}");
    assert_eq!(raw.count.map(|count| count as u64), raw.raw_count);
    assert_near(raw.probe_cost.unwrap_or(0.0), 0.0, 0.0);
    assert_mean(raw.per_call.unwrap() - cost, jitted_instructions(id));
}

#[test]
fn a_tracer_that_was_there_first_is_flagged_on_its_targets_alone() {
    let [(_shared, shared), (_private, private)] = ["short", "short_plus_100"].map(load);
    let [shared_function, private_function] = ["getppid", "getpgid"].map(system_call);
    let _first = Running::start(&format!("--no-mem -b {shared} -k {shared_function} -a -e cs"));
    let second = stat(&format!(
        "--no-mem -b {shared},{private} -k {shared_function},{private_function} -a -e cs --timeout 10"
    ));
    assert_eq!([shared, private].map(|id| second.has_status(id, OTHER_PROBES)), [true, false]);
    let functions = [&*shared_function, &*private_function];
    assert_eq!(functions.map(|name| second.has_status(name, OTHER_PROBES)), [true, false]);
    assert_contains(&second.notes, "another tracer is on");
}

#[test]
fn a_tracer_that_comes_in_mid_run_is_flagged_from_then_on() {
    let (program, id) = load("short");
    let arguments = format!("--no-mem -b {id} -e instructions");
    let results = stat_during(&format!("{arguments} -I 1000"), |agent| {
        program.run(100).unwrap();
        agent.wait_for_intervals(2);
        let _second = Running::start(&arguments);
        agent.wait_for_intervals(2);
        program.run(100).unwrap();
        agent.wait_for_intervals(2);
    });
    let intervals = results.busy_intervals(id, "instructions");
    let flagged: Vec<_> = intervals.iter().map(|row| row.has_status(OTHER_PROBES)).collect();
    assert_eq!(flagged, [false, true]);
    assert_contains(&results.notes, "another tracer is on");
}
