//! A guest at EL2, with 16 KiB pages, pointer authentication and BTI.

use std::fs;

use vm_tests::standin;

use crate::{
    agent::{assert_contains, stat_command, succeed},
    callers::calls_and_marks,
    workload::{MARKS, functions},
};

#[test]
fn the_guest_has_those_features_and_its_records_are_of_el2() {
    let features = fs::read_to_string("/proc/cpuinfo").unwrap();
    assert!(features.contains(" paca") && features.contains(" bti"), "{features}");
    assert_contains(&succeed("grep -m1 KernelPageSize /proc/self/smaps").0, " 16 kB");
    standin::plant("1", &[]).unwrap();
    succeed(
        "spe-agent record -q -N -o /tmp/el2.data -- dd if=/dev/zero of=/dev/null bs=1M count=50",
    );
    assert_contains(&succeed("spe-agent dump -i /tmp/el2.data").0, " el2 ");
    assert_contains(
        &succeed("spe-agent report -i /tmp/el2.data --kallsyms /proc/kallsyms").0,
        "clear_user",
    );
}

#[test]
fn functions_with_signed_return_addresses_have_their_calls_and_callers() {
    let targets = functions("callers-signed", &["callee", "recurse"]);
    let results =
        stat_command(&format!("{targets} --by caller -e {MARKS}"), "callers-signed", "done");
    let expected = [
        ("often [callers-signed]", (30, 30)),
        ("dearly [callers-signed]", (4, 80)),
        ("through_jumper [callers-signed]", (5, 15)),
    ];
    assert_eq!(calls_and_marks(&results, "callee"), expected.into());
    let expected = [("main [callers-signed]", (2, 2)), ("recurse [callers-signed]", (18, 18))];
    assert_eq!(calls_and_marks(&results, "recurse"), expected.into());
}
