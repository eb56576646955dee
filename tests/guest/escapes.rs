//! Programs that return probes would break. Each must print what it always does.

use nix::sys::signal::Signal;

use crate::{
    agent::{Results, Running, assert_contains, assert_near, assert_refused, stat_command},
    workload::{MARKS, Workload, functions},
};

fn count(program: &str, names: &[&str], mode: &str, usual_output: &str) -> Results {
    let arguments = format!("{} -e {MARKS}", functions(program, names));
    stat_command(&arguments, &format!("{program} {mode}"), usual_output)
}

/// Of 30 calls, 10 never return. The marks made after those must be charged to no call.
#[track_caller]
fn assert_a_third_is_lost(results: &Results, name: &str, marks_per_call: f64) {
    assert_eq!(results.calls(name), (30, 10));
    assert_eq!(results.count(name, "calls-in-flight"), 0);
    assert_near(results.per_call(name, MARKS), marks_per_call, 1e-6);
    let marks = results.total(name, MARKS);
    assert!(marks.count.is_none() && marks.has_status("many-lost"), "{marks:?}");
    assert_near(marks.raw_count.unwrap() as f64, 20.0 * marks_per_call, 0.0);
}

#[test]
fn a_cpp_exception_passes_through_two_targets() {
    let results =
        count("throws", &["shop::checkout", "shop::charge"], "", "10 caught, 30 unlocked");
    assert_a_third_is_lost(&results, "shop::checkout", 3.0);
    assert_a_third_is_lost(&results, "shop::charge", 2.0);
}

#[test]
fn a_rust_panic_is_caught() {
    let name = "spe_panics::may_panic";
    assert_a_third_is_lost(&count("spe-panics", &[name], "", "10 caught"), name, 2.0);
}

#[test]
fn calls_from_a_deeper_stack_after_a_longjmp_are_right() {
    let results = count("escapes", &["may_jump", "plain"], "longjmp", "10 jumps");
    assert_a_third_is_lost(&results, "may_jump", 2.0);
}

#[test]
fn swapcontext_ends_a_call_on_another_thread() {
    let results = count("escapes", &["change_thread", "plain"], "swapcontext", "10 moves");
    assert_eq!(results.calls("change_thread"), (10, 0));
    assert_eq!(results.count("change_thread", MARKS), 0);
    assert_eq!(results.count("change_thread", "calls-in-flight"), 0);
    assert_eq!((results.calls("plain"), results.count("plain", MARKS)), ((20, 0), 40));
}

#[test]
fn a_call_that_swapcontext_suspends_is_not_charged_for_another_stack() {
    let results = count("escapes", &["suspend"], "coroutine", "done");
    assert_eq!((results.calls("suspend"), results.count("suspend", MARKS)), ((20, 0), 40));
}

#[test]
fn a_call_that_a_programs_own_switch_suspends_is_lost_and_not_charged_for_another_stack() {
    for (mode, within) in [("assembly", 0), ("jumps", 10)] {
        let results = count("escapes", &["suspend_unseen", "jump_within"], mode, "done");
        assert_eq!(results.calls("suspend_unseen"), (20, 20), "{mode}");
        let marks = results.total("suspend_unseen", MARKS);
        assert_eq!((marks.count, marks.per_call), (None, None), "{mode}");
        assert_eq!(results.calls("jump_within"), (within, 0), "{mode}");
        assert_eq!(results.count("jump_within", MARKS), 3 * within, "{mode}");
    }
}

#[test]
fn a_go_call_belongs_to_its_goroutine_while_it_sleeps_or_is_preempted() {
    for program in ["parks", "parks-newest"] {
        let results = count(program, &["main.handle", "main.spin", "main.wait"], "", "done");
        let figures = |name| (results.calls(name), results.count(name, MARKS));
        assert_eq!(figures("main.handle"), ((400, 0), 4360), "{program}");
        assert_eq!(figures("main.spin"), ((1, 0), 2), "{program}");
        assert_eq!(results.calls("main.wait"), (3, 3), "{program}");
    }
}

#[test]
fn a_seccomp_allow_list_is_not_tripped() {
    let results = count("escapes", &["plain"], "seccomp", "survived");
    assert_eq!((results.calls("plain"), results.count("plain", MARKS)), ((20, 0), 40));
}

#[test]
fn go_grows_its_stacks_and_makes_no_more_calls_for_it() {
    for program in ["stacks", "stacks-newest"] {
        for mode in ["", "locked"] {
            let results = count(program, &["main.descend"], mode, "sum 20200");
            assert_eq!(results.calls("main.descend"), (400, 0), "{program} {mode}");
        }
    }
}

#[test]
fn a_loop_head_that_makes_calls_needs_force() {
    let target = functions("shapes", &["calling_loop_head"]);
    assert_refused(&target, &["calling_loop_head", "--force"]);
    let results = stat_command(&format!("{target} --force"), "shapes", "done");
    // 5 calls of 7 laps, and each lap may pass for a call.
    let (calls, _) = results.calls("calling_loop_head");
    assert!((5..=35).contains(&calls), "{calls}");
}

#[test]
fn the_target_outlives_an_agent_that_is_killed_in_mid_call() {
    let mut server = Workload::serving("exec requests");
    let targets = functions("requests", &["work", "hold"]);
    let agent = Running::start(&format!("{targets} -p {} --format csv -I 200", server.pid()));
    server.send("hold");
    server.expect("holding");
    agent.wait_for_intervals(3);
    assert_eq!(agent.printed().intervals("hold", "calls-in-flight").last(), Some(&1));
    agent.signal(Signal::SIGKILL);
    assert_eq!(agent.wait().0, None);

    server.request("go on");
    server.request("thread 10");
    server.finish();
}

#[test]
fn the_probes_log_only_under_debug_probes() {
    let notes = |flags| {
        let target = functions("requests", &["work"]);
        stat_command(&format!("{target} {flags}"), "requests 3", "").notes
    };
    let log = notes("--debug-probes");
    assert_contains(&log, "probe: target 0 is work (requests)");
    assert_eq!([" enters at ", " returns at "].map(|step| log.matches(step).count()), [3, 3]);
    assert!(!notes("").lines().any(|line| line.starts_with("probe: ")));
}
