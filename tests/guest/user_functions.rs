//! User functions. The expected counts follow from `shapes.c` and `threads.c`.

use crate::{
    agent::{assert_contains, assert_refused, stat_command},
    workload::{MARKS, functions, total_and_self},
};

#[test]
fn nested_and_recursive_calls_have_their_total_and_self() {
    let expected = [
        ("outer", 10, (80, 20)),
        ("inner", 25, (75, 75)),
        ("recurse", 300, (300, 300)),
        ("ping", 15, (30, 15)),
        ("pong", 15, (27, 15)),
    ];
    let targets = functions("shapes", &expected.map(|(name, ..)| name));
    let results = stat_command(&format!("{targets} -e {MARKS}"), "shapes", "done");
    for (name, calls, marks) in expected {
        assert_eq!(results.calls(name), (calls, 0), "{name}");
        assert_eq!(results.count(name, "calls-in-flight"), 0, "{name}");
        assert_eq!(total_and_self(&results, name, MARKS), marks, "{name}");
    }
    assert_eq!(results.total("outer", "calls").target, "outer (shapes)");
}

#[test]
fn tail_calls_cold_parts_loop_heads_and_inlined_copies() {
    let expected = [
        ("tail_caller", 10, 30),
        ("pointer_jumper", 10, 30),
        ("with_cold_part", 10, 30),
        ("loop_head", 5, 0),
        ("partly_inlined", 5, 25),
    ];
    let targets = functions("shapes", &expected.map(|(name, ..)| name));
    assert_refused(&targets, &["loop_head", "head of a loop", "name a caller"]);
    let results = stat_command(&format!("{targets} --force -e {MARKS}"), "shapes", "done");
    for (name, calls, marks) in expected {
        assert_eq!(results.calls(name), (calls, 0), "{name}");
        assert_eq!(results.count(name, MARKS), marks, "{name}");
        assert!(!results.has_status(name, "jumps-away"), "{name}");
        assert_eq!(results.has_status(name, "inlined"), name == "partly_inlined", "{name}");
    }
    assert_contains(&results.notes.replace("partly_inlined", ""), "inlined");
}

#[test]
fn a_tail_call_to_unknown_code_is_followed_or_else_unknown() {
    let targets = functions("jumps", &["to_library", "to_pointer", "relay", "by_pointer"]);
    let results = stat_command(&format!("{targets} -e {MARKS}"), "jumps", "done");
    for (name, calls, marks) in
        [("to_library", 10, (30, 30)), ("to_pointer", 20, (80, 80)), ("relay", 10, (60, 20))]
    {
        assert_eq!(
            (results.calls(name), total_and_self(&results, name, MARKS)),
            ((calls, 0), marks),
            "{name}"
        );
    }
    let row = results.total("by_pointer", MARKS);
    assert_eq!(results.calls("by_pointer"), (10, 5));
    assert!(row.count.is_none() && row.has_status("jumps-away"), "{row:?}");
}

#[test]
fn calls_that_share_cpus_move_or_end_with_their_thread() {
    let targets = functions("threads", &["take_turns", "change_cpu", "last_call"]);
    let command = "sh -c 'threads crowd && threads migrate && threads churn 100'";
    let results = stat_command(&format!("{targets} -e {MARKS}"), command, "done\ndone\ndone");
    for (name, calls, marks) in
        [("take_turns", (800, 0), 1600), ("change_cpu", (20, 0), 60), ("last_call", (100, 10), 90)]
    {
        assert_eq!(results.calls(name), calls, "{name}");
        assert_eq!(results.count(name, "calls-in-flight"), 0, "{name}");
        let row = results.total(name, MARKS);
        assert_eq!((row.raw_count, row.count.is_some()), (Some(marks), calls.1 == 0), "{name}");
    }
}

#[test]
fn a_probe_that_is_preempted_and_runs_again_on_its_cpu_disturbs_nothing() {
    let arguments = format!("{} -e {MARKS}", functions("threads", &["take_turns"]));
    let command = "sh -c 'for _ in 1 2 3 4; do threads crowd & done; wait'";
    let results = stat_command(&arguments, command, "done\ndone\ndone\ndone");
    assert_eq!(
        (results.calls("take_turns"), results.count("take_turns", MARKS)),
        ((3200, 0), 6400)
    );
}
