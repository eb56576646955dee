//! Others on the same target, or on SPE. `calibration.rs` has what another's probes cost.

use super::{SAMPLED, SPIN, l2_records, load_sampled, spin, work};
use crate::{
    agent::{
        Running, assert_contains, assert_one_line, assert_refused, load, shell, stat_during,
        succeed,
    },
    recorder,
    rings::run_for_records,
    serve::Server,
    workload::MARKS,
};

#[test]
fn two_agents_on_the_same_targets_both_count_exactly_and_one_outlives_the_other() {
    let (program, id) = load("short");
    let arguments = format!("--format csv --no-mem -a -b {id} {SPIN} {} -e {MARKS}", work());
    let call_each = |calls| {
        program.run(calls).unwrap();
        spin(calls);
        succeed(&format!("requests {calls}"));
    };
    let first = Running::start(&arguments);
    call_each(1);
    let second = Running::start(&arguments);
    call_each(20);
    let first = first.results();
    call_each(300);
    for (results, calls) in [(first, 21), (second.results(), 320)] {
        for target in ["short", "spin_in_module", "work"] {
            assert_eq!(results.calls(target), (calls, 0), "{target}");
        }
        assert_eq!(results.count("work", MARKS), 3 * calls);
    }
}

#[test]
fn whoever_needs_spe_is_refused_and_its_holder_loses_no_record() {
    let ((program, id), before) = (load_sampled(), l2_records());
    let results = stat_during(&format!("-b {id} --mem -e calls"), |_| {
        run_for_records(&program, 20);
        let words = ["another profiler holds that PMU", "stop it first"];
        assert_refused(&format!("-b {id} --mem"), &words);
        assert_one_line(&shell("spe-agent record -a -o /tmp/refused.data -- true"), &words);
        run_for_records(&program, 20);
    });
    assert_eq!(results.scoped(id, "mem-l2", "self").raw_count, Some(l2_records() - before));
}

#[test]
fn serve_counts_without_spe_and_takes_it_once_it_is_free() {
    let (program, id) = load_sampled();
    let holder = recorder::start("-a -e arm_spe//u -c 100000000 -o /tmp/held.data");
    let server = Server::start(&format!("-b {id} -I 200 --max-overhead 100"));
    program.run(10).unwrap();
    server.assert_calls(SAMPLED, 10);
    assert_eq!(server.scrape().get("loads_total", "level=l2,scope=self"), None);

    recorder::interrupt(holder);
    server.wait_for("attachments_total", "", 2.0);
    run_for_records(&program, 20);
    assert!(server.settled().get("loads_total", "level=l2,scope=self") > Some(0.0));
    assert_contains(&server.stop(), "another profiler holds that PMU");
}
