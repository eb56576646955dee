//! The probes' cost in callers' rows, in an arm64 guest where counts repeat exactly.

use crate::{
    agent::{assert_near, stat_command, tell},
    callers::by_caller,
    workload::functions,
};

#[test]
fn each_callers_calls_are_within_5_instructions() {
    // The loop in `spinner`, the shift before it and the return.
    let known = [("brief [callers]", 102.0), ("lengthy [callers]", 1002.0)];
    let arguments =
        format!("{} --no-mem --by caller -e instructions:u", functions("callers", &["spinner"]));
    let results = stat_command(&arguments, "callers spin", "done");
    let rows = by_caller(&results, "spinner", "instructions:u");
    for (caller, truth) in known {
        let read = rows[caller].per_call.unwrap();
        tell(&format!("(truth {truth}, read {read:.1}) "));
        assert_near(read, truth, 5.0);
    }
}
