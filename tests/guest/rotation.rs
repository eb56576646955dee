//! More events than the PMU's six general counters, in an arm64 guest where counts repeat exactly.

use std::{thread, time::Duration};

use crate::{
    agent::{Results, Row, Target, assert_near, load, stat_command, stat_during, tell},
    truth::jitted_instructions,
    workload::functions,
};

const EVENTS: usize = 9;

fn repeated(event: &str) -> String {
    format!("--no-mem -e {}", [event; EVENTS].join(","))
}

fn rows<'a>(results: &'a Results, target: impl Target, event: &str) -> Vec<&'a Row> {
    let rows: Vec<_> = results.rows(target, event, "total").collect();
    assert_eq!(rows.len(), EVENTS);
    let figures =
        rows.iter().map(|row| (row.per_call.unwrap().round(), row.running_pct.unwrap().round()));
    tell(&format!("{:?} ", figures.collect::<Vec<_>>()));
    rows
}

/// Its calls last for some twenty turns.
fn count_program(name: &str, flags: &str) -> (Results, u32, f64) {
    const CALLS: u32 = 60_000;
    let (program, id) = load(name);
    let arguments = format!("-b {id} {} {flags}", repeated("instructions"));
    let results = stat_during(&arguments, |_| program.run(CALLS).unwrap());
    assert_eq!(results.count(id, "calls"), u64::from(CALLS));
    (results, id, jitted_instructions(id))
}

#[test]
fn a_programs_figures_stay_exact() {
    for name in ["short", "short_plus_1000"] {
        let (results, id, truth) = count_program(name, "");
        for row in rows(&results, id, "instructions") {
            // Interrupts take under 0.2% of the time, and six readings give them long to land in.
            let interrupts = 0.002 * row.probe_cost.unwrap();
            assert_near(row.per_call.unwrap(), truth, 0.01 * truth + 5.0 + interrupts);
        }
    }
}

#[test]
fn each_of_two_turns_sees_half_of_a_steady_load() {
    let (program, id) = load("short_tc");
    let results = stat_during(&format!("-b {id} {}", repeated("instructions")), |_| {
        // Calls made back to back would favour the turn whose probes are cheaper. Turns have random
        // lengths, and it takes some 200 of them to bring the share's deviation under one point.
        for _ in 0..1600 {
            program.run(10).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    });
    for row in rows(&results, id, "instructions") {
        assert_near(row.running_pct.unwrap(), 50.0, 5.0);
    }
}

#[test]
fn unscaled_counts_cover_their_own_turns_alone() {
    let (results, id, truth) = count_program("short_plus_1000", "--no-scale");
    for row in rows(&results, id, "instructions") {
        assert_near(row.per_call.unwrap(), truth * row.running_pct.unwrap() / 100.0, 0.1 * truth);
    }
}

#[test]
fn the_kernel_multiplexes_a_functions_events() {
    const TRUTH: f64 = 10e6;
    let arguments =
        format!("{} {}", functions("loops", &["known_loop"]), repeated("instructions:u"));
    let results = stat_command(&arguments, "loops alone", "done");
    for row in rows(&results, "known_loop", "instructions:u") {
        assert_near(row.running_pct.unwrap(), 66.7, 10.0);
        assert_near(row.per_call.unwrap(), TRUTH, 0.02 * TRUTH);
    }
}
