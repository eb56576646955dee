//! `--by caller` with each kind of hook. The expected counts follow from `callers.c`.

use std::collections::BTreeMap;

use crate::{
    agent::{Results, Row, Target, load, stat_command, tell},
    workload::{MARKS, functions},
};

/// The rows of an event in the totals, by caller.
pub fn by_caller<'a>(
    results: &'a Results,
    target: impl Target,
    event: &str,
) -> BTreeMap<&'a str, &'a Row> {
    let rows = results
        .parts(target, "caller", event)
        .into_iter()
        .filter(|row| row.time.is_none() && row.scope == "total");
    rows.map(|row| (row.key.as_deref().unwrap(), row)).collect()
}

/// Each caller's count, once they are seen to add up to the target's.
#[track_caller]
pub fn counts<'a>(
    results: &'a Results,
    target: impl Target,
    event: &str,
) -> BTreeMap<&'a str, u64> {
    let rows = by_caller(results, target, event).into_iter();
    let counts: BTreeMap<_, _> =
        rows.map(|(name, row)| (name, row.count.unwrap() as u64)).collect();
    assert_eq!(counts.values().sum::<u64>(), results.count(target, event), "{counts:?}");
    counts
}

#[track_caller]
pub fn calls_and_marks(results: &Results, target: impl Target) -> BTreeMap<&str, (u64, u64)> {
    let [calls, marks] = ["calls", MARKS].map(|event| counts(results, target, event));
    calls.into_iter().map(|(name, calls)| (name, (calls, marks[name]))).collect()
}

#[test]
fn user_functions_kernel_functions_and_programs_have_their_callers() {
    let (_program, id) = load("draws_thrice");
    // One takes three arguments and one takes two, which moves the caller in a trampoline's frame.
    let kernel = "-k __task_pid_nr_ns,security_task_setpgid";
    let user = functions("callers", &["callee", "recurse", "at_exit"]);
    let arguments = format!("{user} {kernel} -b {id},{id}:draw_one --by caller -e {MARKS}");
    let command = format!("sh -c 'callers && spe-workload run {id} 100'");
    let results = stat_command(&arguments, &command, "done");

    let expected = [
        ("often [callers]", (30, 30)),
        ("dearly [callers]", (4, 80)),
        ("through_jumper [callers]", (5, 15)),
    ];
    assert_eq!(calls_and_marks(&results, "callee"), expected.into());
    let expected = [("main [callers]", (2, 2)), ("recurse [callers]", (18, 18))];
    assert_eq!(calls_and_marks(&results, "recurse"), expected.into());
    let in_library = calls_and_marks(&results, "at_exit").into_iter().collect::<Vec<_>>();
    assert!(
        matches!(in_library[..], [(name, (1, 2))] if name.ends_with("[libc.so.6]")),
        "{in_library:?}"
    );

    // A system call has several names, which differ at the start. The shell, or Rust's runtime,
    // may make one more. Whether XDP's dispatcher is a call depends on the kernel.
    for (target, callers, expected) in [
        ("__task_pid_nr_ns", &["sys_getppid"][..], 162..=163),
        ("__task_pid_nr_ns", &["sys_gettid"], 25..=26),
        ("security_task_setpgid", &["sys_setpgid"], 7..=7),
        ("draws_thrice", &["bpf_test_run", "bpf_dispatcher_xdp_func"], 100..=100),
        ("draw_one", &["draws_thrice [bpf]"], 300..=300),
    ] {
        let calls = counts(&results, target, "calls");
        let is_wanted = |name: &str| callers.iter().any(|caller| name.ends_with(caller));
        let found: u64 =
            calls.iter().filter(|(name, _)| is_wanted(name)).map(|(_, calls)| calls).sum();
        let (_, lost) = results.calls(target);
        if lost > 0 {
            tell("(the kernel skipped probes, whose callers are unknown) ");
        }
        let is_right = (found..=found + lost).any(|calls| expected.contains(&calls));
        assert!(is_right, "{callers:?} of {target}: {calls:?}");
    }
}
