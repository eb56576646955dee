//! Processes that move probed code to other memory, with default flags.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    agent::{Results, Running, assert_contains, assert_one_line, shell, succeed},
    running::wait_until,
    workload::{BIN, Workload, functions},
};

const WAYS: [&str; 7] = ["back", "heap", "remap", "file", "shared", "beside", "mirror"];

fn hot() -> String {
    functions("moves", &["hot"])
}

#[track_caller]
fn assert_unknown(results: &Results) {
    let row = results.total("hot", "calls");
    assert!(row.count.is_none() && row.has_status("moved"), "{row:?}");
    assert_contains(&results.notes, "has moved hot (moves) to other memory");
    assert!(!results.notes.contains("no call reached"), "{}", results.notes);
}

fn count(flags: &str, command: &str) -> (String, Results) {
    let line = format!("spe-agent stat --format csv -o /tmp/moved.csv {flags} -- {command}");
    let (output, notes) = succeed(&line);
    (output, Results::parse(&fs::read("/tmp/moved.csv").unwrap(), notes))
}

#[test]
fn a_command_survives_each_way_of_moving_and_its_calls_are_unknown() {
    let (output, results) =
        count(&hot(), &format!("sh -c 'for way in {}; do moves $way; done'", WAYS.join(" ")));
    assert_eq!(output, "moved\nsurvived\n".repeat(WAYS.len()), "{}", results.notes);
    assert_unknown(&results);
}

#[test]
fn a_process_that_the_agent_did_not_start_survives_and_its_parent_sees_no_stop() {
    let agent = Running::start_by_default(&format!("--format csv -a {}", hot()));
    for way in WAYS {
        assert_eq!(succeed(&format!("moves watched {way}")).0, "moved\nsurvived\n", "{way}");
    }
    assert_unknown(&agent.results());
}

/// Each run has more held threads than CPUs. The guard must still get to run.
#[test]
fn threads_that_hit_a_copied_breakpoint_together_survive_every_time() {
    let (output, _) = count(&hot(), "sh -c 'for _ in $(seq 100); do moves beside; done'");
    assert_eq!(output, "moved\nsurvived\n".repeat(100));
}

#[test]
fn a_process_gets_through_exec_while_its_threads_are_being_rescued() {
    assert_eq!(count(&hot(), "timeout -s KILL 120 moves exec 60").0, "survived\n");
}

#[test]
fn a_process_survives_beside_an_agent_in_a_pid_namespace() {
    let inside = format!(
        "sh -c 'until [ -s /tmp/inside ]; do sleep 0.1; done; moves back; moves remap' & \
         spe-agent stat -u {BIN}/moves:hot -p \\$! --tree -I 100 -o /tmp/inside"
    );
    let (output, notes) = succeed(&format!("unshare -p -f --mount-proc sh -c \"{inside}\""));
    assert_eq!(output, "moved\nsurvived\n".repeat(2), "{notes}");
    assert_contains(&notes, "has moved hot (moves) to other memory");
}

#[test]
fn a_copy_at_another_address_makes_the_calls_unknown() {
    assert_unknown(&count(&hot(), "moves beside").1);
}

/// Starts processes that make copies, and lets those run only after `end_agent`.
fn assert_copies_outlive(end_agent: impl FnOnce(Running)) {
    let agent = Running::start_by_default(&format!("--format csv -a {}", hot()));
    let mut movers = ["beside", "mirror", "parked", "parked-file"]
        .map(|way| Workload::start(&format!("exec moves {way}")));
    for mover in &mut movers {
        mover.expect("moved");
    }
    end_agent(agent);
    for mover in &mut movers {
        mover.send("");
        mover.expect("survived");
    }
}

fn guard_of(agent: &Running) -> i32 {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", agent.pid())).unwrap();
    let is_guard =
        |pid: &&str| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "spe-guard\n";
    children.split_whitespace().find(is_guard).unwrap().parse().unwrap()
}

#[test]
fn a_copy_that_first_runs_after_the_agents_end_has_no_breakpoint() {
    assert_copies_outlive(|agent| _ = agent.results());
}

#[test]
fn processes_survive_an_agent_that_is_stopped_or_killed() {
    assert_copies_outlive(|agent| {
        agent.while_stopped(|| {
            for way in WAYS {
                assert_eq!(
                    succeed(&format!("moves watched {way}")).0,
                    "moved\nsurvived\n",
                    "{way}"
                );
            }
        });
        let guard = format!("/proc/{}/exe", guard_of(&agent));
        agent.signal(Signal::SIGKILL);
        agent.wait();
        wait_until("the end of the guard", || fs::read_link(&guard).is_err());
    });
}

#[test]
fn the_agent_takes_its_uprobes_out_if_the_guard_is_killed() {
    let agent = Running::start_by_default(&format!("--format csv -I 100 -a {}", hot()));
    kill(Pid::from_raw(guard_of(&agent)), Signal::SIGKILL).unwrap();
    let (status, _, notes) = agent.wait();
    assert_eq!(status, Some(1));
    assert_contains(&notes, "spe-guard");
}

#[test]
fn a_programs_own_breakpoints_reach_its_handler() {
    assert_eq!(count(&hot(), "moves trap").0, "3\n");
}

#[test]
fn code_that_has_moved_already_does_not_read_as_no_calls() {
    for filter in ["-a", "-p"] {
        let mut mover = Workload::start("exec moves remap");
        mover.expect("moved");
        let pid = if filter == "-p" { mover.pid().to_string() } else { String::new() };
        let agent = Running::start_by_default(&format!("--format csv {} {filter} {pid}", hot()));
        mover.send("");
        mover.expect("survived");
        assert_unknown(&agent.results());
    }
}

#[test]
fn loading_and_unloading_a_library_is_no_move() {
    let flags = format!("{} -u /usr/local/lib/libwork.so:library_work -u libc:getppid", hot());
    let (_, results) = count(&flags, "moves library");
    assert_eq!([results.calls("hot"), results.calls("library_work")], [(1005, 0), (3, 0)]);
}

#[test]
fn a_process_that_reads_a_probed_file_through_a_mapping_sees_no_breakpoint() {
    let files = ["moves", "steps-1", "steps-100"].map(|name| format!("{BIN}/{name}"));
    let compare = files.each_ref().map(|file| {
        format!("moves watched read {file} | cmp - {file} && moves parts {file} | cmp - {file}")
    });
    let compare = compare.join(" && ");
    let flags = files.map(|file| format!("-u {file}:main")).join(" ");
    count(&flags, &format!("sh -c '{compare}'"));

    let agent = Running::start(&format!("--format csv -a {flags} {}", hot()));
    succeed(&format!("{compare} && moves library"));
    assert_eq!(agent.results().calls("hot"), (1005, 0));
}

#[test]
fn a_mapping_that_is_there_before_the_probes_never_shows_a_breakpoint() {
    let mut reader = Workload::start(&format!("exec moves later {BIN}/steps-1"));
    reader.expect("mapped");
    let agent = Running::start_by_default(&format!("--format csv -a -u {BIN}/steps-1:main"));
    reader.send("");
    reader.expect("same");
    succeed("steps-1");
    assert_eq!(agent.results().calls("main"), (1, 0));
}

#[test]
fn where_a_process_could_not_be_saved_its_code_is_refused() {
    let apart = format!("unshare -p -f --mount-proc spe-agent stat {}", hot());
    assert_one_line(
        &shell(&format!("{apart} --timeout 10")),
        &["would die", "PID namespace", "--force"],
    );
    assert_eq!(succeed(&format!("{apart} -- moves back")).0, "moved\nsurvived\n");
}
