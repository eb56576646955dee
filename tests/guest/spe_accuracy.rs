//! Instruction counts while memory levels are sampled, and calls log their windows.

use vm_tests::standin;

use crate::{
    agent::{Results, Target},
    nesting::check_program_with_subprogram,
    program_accuracy::Known,
};

/// Unlike SPE, the stand-in interrupts the call that it samples. This is rarer than the tick.
const MEM: &str = "--mem --spe-period 8388608";

#[track_caller]
fn assert_windows_were_logged(results: &Results, target: impl Target) {
    let row = results.total(target, "mem-l1");
    assert!(row.observed_pct.unwrap() > 1.0, "{row:?}");
}

#[test]
fn programs_without_callees_read_their_length() {
    standin::plant("1", &[]).unwrap();
    let known = Known::three_lengths();
    known.check(&format!("{MEM} -e instructions"));
    known.check(&format!("{MEM} -e cycles,instructions --hist instructions"));
}

#[test]
fn a_program_whose_calls_log_windows_reads_its_length() {
    standin::plant("1", &[]).unwrap();
    let known = Known::with_helper_calls("draws_thrice");
    for flags in ["-e instructions", "-e cs,cycles,instructions,cpu-clock --hist instructions"] {
        let results = known.check(&format!("{MEM} {flags}"));
        known.ids().for_each(|id| assert_windows_were_logged(&results, id));
    }
}

#[test]
fn the_windows_of_a_subprogram_are_taken_out_of_its_caller() {
    standin::plant("1", &[]).unwrap();
    let results = check_program_with_subprogram(MEM);
    assert_windows_were_logged(&results, "draw_one");
}
