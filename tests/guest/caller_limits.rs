//! `--by caller` over time, with other flags, and with more callers than fit. See `callers.c`.

use crate::{
    agent::{assert_contains, assert_refused, stat_command},
    callers::{by_caller, counts},
    workload::{MARKS, functions},
};

#[test]
fn callers_add_up_in_each_interval_while_processes_come_and_go() {
    let targets =
        ["callers", "callers-fixed"].map(|program| functions(program, &["callee"])).join(" ");
    let arguments = format!("{targets} --by caller -e {MARKS} --every 2 -I 20 --summary");
    let command =
        "sh -c 'for _ in 1 2 3 4 5 6 7 8 9 10; do callers; done >/dev/null; callers-fixed'";
    let results = stat_command(&arguments, command, "done");
    let target = "callee (callers)";
    let expected =
        [("often [callers]", 300), ("dearly [callers]", 40), ("through_jumper [callers]", 50)];
    assert_eq!(counts(&results, target, "calls"), expected.into());
    assert_eq!(counts(&results, "callee (callers-fixed)", "calls")["often [callers-fixed]"], 30);
    // All calls of one caller are alike, so any that are drawn give the exact figure.
    let marks = by_caller(&results, target, MARKS);
    assert_eq!(expected.map(|(name, _)| marks[name].per_call.unwrap().round() as u64), [1, 20, 3]);
    for whole in results.rows(target, "calls", "total") {
        let parts = results
            .parts(target, "caller", "calls")
            .into_iter()
            .filter(|part| part.time == whole.time);
        assert_eq!(whole.count, Some(parts.filter_map(|part| part.count).sum()), "{whole:?}");
    }
}

#[test]
fn callers_that_do_not_fit_are_counted_together() {
    const ROOM: u64 = 8192;
    let arguments = format!("{} --by caller -e {MARKS}", functions("callers", &["callee"]));
    let results = stat_command(&arguments, "callers crowd", "done");
    // All are the calls of one function, whose own row therefore has only a lower bound.
    let calls = by_caller(&results, "callee", "calls");
    assert_eq!(
        (calls["crowd [callers]"].count, calls["crowd [callers]"].raw_count),
        (None, Some(ROOM))
    );
    assert_eq!(
        (calls["[other]"].raw_count, results.count("callee", MARKS)),
        (Some(9000 - ROOM), 9000)
    );
    assert_contains(&results.notes, "room for 8192");
}

#[test]
fn what_cannot_carry_callers_is_refused() {
    let target = functions("callers", &["callee"]);
    assert_refused(&format!("{target} --by caller -x,"), &["--format csv"]);
}
