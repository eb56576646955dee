//! How a run ends, and that it leaves nothing behind.

use nix::sys::signal::Signal;

use crate::{
    agent::{Results, Running, assert_contains, load, shell, stat, succeed},
    running::wait_until,
};

/// The kernel frees programs a little after their last descriptor is closed.
fn assert_nothing_is_left() {
    wait_until("the agent's links, programs and maps to go", || {
        let (listing, _) = succeed("bpftool link; bpftool prog; bpftool map");
        !["spe_", "tracing", "TOTALS", "COUNTERS"].iter().any(|ours| listing.contains(ours))
    });
}

#[test]
fn a_signal_prints_the_last_interval_and_the_totals() {
    let (program, id) = load("short");
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let agent = Running::start(&format!("-b {id} --format csv -I 600000"));
        program.run(123).unwrap();
        agent.signal(signal);
        let (status, csv, notes) = agent.wait();
        let results = Results::parse(csv.as_bytes(), notes);
        assert_eq!((results.intervals(id, "calls"), results.count(id, "calls")), (vec![123], 123));
        assert_eq!(status, Some(128 + signal as i32), "the command got the signal too");
    }
    assert_nothing_is_left();
}

#[test]
fn without_a_command_a_signal_is_the_normal_end() {
    let (_program, id) = load("short");
    let (_, text) = succeed(&format!(
        "spe-agent stat -b {id} -I 100 -o intervals & until [ -s intervals ]; do sleep 0.1; done; \
         kill -INT $!; wait $! && cat intervals >&2"
    ));
    assert_contains(&text, "total  short");
}

#[test]
fn sigkill_detaches_the_probes_though_the_command_lives_on() {
    let (_program, id) = load("short");
    let agent = Running::start(&format!("-b {id}"));
    assert_contains(&succeed("bpftool link").0, "tracing");
    agent.signal(Signal::SIGKILL);
    assert_nothing_is_left();
}

#[test]
fn a_commands_status_is_passed_on() {
    let (_program, id) = load("short");
    for (rest, status) in [
        ("-- sh -c 'exit 42'", 42),
        ("-I 50 sh -c 'sleep 0.2; exit 3'", 3),
        ("-- sh -c 'kill -USR1 $$'", 138),
        ("-- no-such-command", 127),
        ("--timeout 100 -- sleep 600", 0),
    ] {
        assert_eq!(
            shell(&format!("spe-agent stat -b {id} {rest}")).status.code(),
            Some(status),
            "{rest}"
        );
    }
    assert_nothing_is_left();
}

#[test]
fn the_command_inherits_no_affinity_mask_or_descriptor() {
    let (_program, id) = load("short");
    let look = "sh -c 'grep -E \"^(Cpus_allowed|SigBlk):\" /proc/self/status; ls /proc/self/fd'";
    assert_eq!(succeed(&format!("spe-agent stat -b {id} -- {look}")).0, succeed(look).0);
}

#[test]
fn an_interval_count_ends_the_run() {
    let (_program, id) = load("short");
    assert_eq!(
        stat(&format!("-b {id} -I 20 --interval-count 3")).intervals(id, "calls"),
        [0, 0, 0]
    );
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let (_program, id) = load("short");
    let (_, stderr) =
        succeed(&format!("set -o pipefail; spe-agent stat -b {id} -I 20 --format csv | head -n 2"));
    assert!(stderr.lines().all(|line| line.starts_with("note: ")), "{stderr}");
    succeed(&format!(
        "set -o pipefail; spe-agent stat -b {id} -I 20 -- sleep 600 2>&1 | head -n 5"
    ));
}
