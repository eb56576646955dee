//! Events, overhead and intervals, in an arm64 guest where instruction counts repeat exactly.

use crate::{
    agent::{assert_contains, assert_near, load, stat_during, succeed},
    bursts::{count_bursts, typical},
    truth::jitted_instructions,
};

#[test]
fn many_events_and_other_names_for_one_read_the_same_instructions() {
    let (program, id) = load("short_plus_100");
    let truth = jitted_instructions(id);
    for (events, names) in [
        ("", &["instructions"][..]),
        (
            "-e '{cycles,instructions}:k',cs,faults,cycles,cpu-clock,r8,migrations",
            &["instructions", "r8"],
        ),
        ("-e inst_retired,armv8_pmuv3/event=0x08,name=mine/", &["inst_retired", "mine"]),
    ] {
        let results =
            count_bursts(&format!("--no-mem -b {id} {events}"), || program.run(50).unwrap());
        for name in names {
            assert_near(typical(&results, id, name), truth, 5.0);
        }
    }
}

#[test]
fn a_bpf_program_runs_no_user_instructions() {
    let (program, id) = load("short");
    let results = stat_during(&format!("--no-mem -b {id} -e instructions:u"), |_| {
        program.run(100).unwrap();
    });
    assert_eq!((results.calls(id), results.count(id, "instructions:u")), ((100, 0), 0));
}

#[test]
fn spes_own_events_are_not_passed_off_as_calibrated() {
    let (program, id) = load("short");
    // QEMU opens any event number, and counts none that it does not know.
    let results = stat_during(&format!("--no-mem -b {id} -e r4001"), |_| program.run(100).unwrap());
    assert_eq!(results.total(id, "r4001").status, "uncalibrated");
    assert_contains(&results.notes, "could not be calibrated");
}

#[test]
fn a_group_that_cannot_fit_is_refused_unless_it_is_weak() {
    let (_program, id) = load("short");
    let group = format!(
        "spe-agent stat --no-mem -b {id} --timeout 10 -e '{{{}}}'",
        "instructions,".repeat(9)
    );
    assert_contains(&succeed(&format!("! {group}")).1, "does not fit");
    succeed(&format!("{group}:W"));
}

#[test]
fn the_overhead_shown_is_the_slowdown_that_the_workload_sees() {
    let (program, id) = load("leaf_of_2000_instructions");
    let time = || {
        let start = std::time::Instant::now();
        program.run(50_000).unwrap();
        start.elapsed().as_secs_f64()
    };
    let bare = time();
    let agent = crate::agent::Running::start(&format!("--no-mem -b {id}"));
    let probed = time();
    let (_, _, text) = agent.finish();
    let number_before = |words: &str| {
        text.split(words).next().unwrap().rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let shown = number_before("% of 1 CPU") / 100.0 * number_before(" seconds elapsed");
    assert_near(shown, probed - bare, 0.05 * probed);
    assert_contains(&text, "warning: probes took");
    // An emulated cycle is one instruction.
    assert_near(number_before(" insn per cycle"), 1.0, 0.01);

    let (_, quiet) = succeed(&format!(
        "spe-agent stat --no-mem -b {id} -- sh -c 'spe-workload run {id} 100; sleep 1'"
    ));
    assert!(quiet.contains("probes took") && !quiet.contains("warning"), "{quiet}");
}

#[test]
fn intervals_do_not_drift() {
    let (_program, id) = load("short");
    let results = crate::agent::stat(&format!("--no-mem -b {id} -I 10 --interval-count 300"));
    let times: Vec<_> = results.rows(id, "calls", "total").map(|row| row.time.unwrap()).collect();
    assert_eq!(times.len(), 300);
    assert_near(times[299], 3.0, 0.005);
}
