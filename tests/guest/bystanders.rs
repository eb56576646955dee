//! A process that is not counted has no breakpoint, and one that is loses none. With default flags.

use std::{collections::BTreeSet, fs, thread, time::Duration};

use crate::{
    agent::{Results, Running, assert_contains, stat_by_default, succeed, tell},
    running::repeat_until,
    workload::{BIN, MARKS, Workload, functions, patched_bytes},
};

fn targets() -> String {
    format!("-u libc:malloc {}", functions("requests", &["work"]))
}

#[test]
fn a_command_has_the_breakpoints_and_nobody_else() {
    let mut earlier = Workload::serving("exec requests");
    let agent = Running::start_by_default(&format!("--format csv {}", targets()));
    let mut later = Workload::serving("exec requests");
    for bystander in [&mut earlier, &mut later] {
        bystander.request("main 3");
        assert_eq!(patched_bytes(bystander.pid()), 0);
    }
    assert_eq!(agent.results().calls("work"), (0, 0));

    let _agent = Running::start_by_default(&format!("-a {}", targets()));
    assert!(patched_bytes(earlier.pid()) > 0, "the test cannot see a breakpoint");
}

#[test]
fn a_child_of_a_counted_process_sheds_the_breakpoints_that_it_meets() {
    let mut server = Workload::serving("exec requests");
    let work = functions("requests", &["work"]);
    let agent = Running::start_by_default(&format!("--format csv {work} -p {}", server.pid()));
    server.request("main 2");
    server.send("fork");
    let child = server.read_line().parse().unwrap();
    server.expect("done");
    assert!(patched_bytes(child) > 0, "it has inherited none");
    server.request("main 5");
    assert_eq!(patched_bytes(child), 0);
    assert_eq!(agent.results().calls("work"), (2, 0));
    server.finish();
}

#[test]
fn every_call_of_three_generations_is_counted_and_measured_without_a_budget() {
    let flags = format!("{} -e {MARKS}", functions("generations", &["work"]));
    let results = stat_by_default(&format!("{flags} -- sh -c 'generations >/tmp/calls; true'"));
    let calls = fs::read_to_string("/tmp/calls").unwrap().trim().parse().unwrap();
    assert_eq!((results.calls("work"), results.count("work", MARKS)), ((calls, 0), calls));
    assert_eq!(results.total("work", MARKS).observed_pct, Some(100.0));
}

/// Counts `targets` while `work` is hot. Gives the calls of `hold` that the intervals show of five,
/// which are made once `work` has been detached, and whether any interval doubts them.
fn quiet_beside_hot(targets: &str, tree: &str) -> (u64, bool) {
    let [mut quiet, mut hot] = [(); 2].map(|()| Workload::serving("exec requests"));
    let filter = format!("-p {},{} {tree}", quiet.pid(), hot.pid());
    let agent = Running::start_by_default(&format!("--format csv -I 500 {targets} {filter}"));
    hot.send("main 1000000000");
    agent.wait_for("the probes to go", || agent.printed().has_status("work", "detached"));
    agent.wait_for_intervals(2);
    for _ in 0..5 {
        quiet.send("hold");
        quiet.expect("holding");
        thread::sleep(Duration::from_millis(300));
        quiet.request("go on");
    }
    let results = agent.results();
    let rows = || results.rows("hold", "calls", "total");
    let statuses: BTreeSet<_> = rows().map(|row| &row.status).collect();
    tell(&format!("({statuses:?}) "));
    (rows().filter_map(|row| row.count).sum::<f64>() as u64, rows().any(|row| row.count.is_none()))
}

#[test]
fn a_hot_function_of_a_process_is_detached_without_the_quiet_ones() {
    for tree in ["", "--tree"] {
        assert_eq!(quiet_beside_hot(&functions("requests", &["work", "hold"]), tree), (5, false));
    }
    // The ninth target begins in the set of the first, and misses a moment when that is split.
    let idle = ["getuid", "getgid", "geteuid", "getegid", "getpgrp", "umask", "sync"];
    let idle = idle.map(|name| format!("-u libc:{name}")).join(" ");
    let [work, hold] = ["work", "hold"].map(|name| functions("requests", &[name]));
    assert_eq!(quiet_beside_hot(&format!("{work} {idle} {hold}"), "").0, 5);
}

#[test]
fn a_daemon_of_the_command_gets_its_probes_back_after_a_pause() {
    succeed(&format!(
        "cp {BIN}/requests /tmp/daemon && cp /tmp/daemon /tmp/idle && rm -f /tmp/in && mkfifo /tmp/in"
    ));
    let command = "sh -c '(/tmp/daemon <>/tmp/in >&2 &); exec cat'";
    let flags = "--format csv -I 200 -u /tmp/daemon:work -u /tmp/idle:hold";
    let agent = Running::spawn_subcommand(&format!("stat {flags} -- {command}"));
    succeed("echo main 1 >/tmp/in");
    agent.wait_for_note("done\n");
    succeed(": >>/tmp/idle");
    agent.wait_for("the pause", || agent.printed().has_status("work", "detached"));
    agent.wait_for_intervals(3);
    succeed("echo main 20 >/tmp/in");
    agent.wait_for("the calls", || agent.notes().matches("done\n").count() == 2);
    let results = agent.results();
    succeed("killall daemon");
    let calls = results.rows("work", "calls", "total").filter_map(|row| row.raw_count);
    assert_eq!(calls.sum::<u64>(), 21);
}

#[test]
fn calls_are_unknown_when_the_kernel_takes_a_setuid_programs_probes() {
    succeed(&format!(
        "cp {BIN}/requests /tmp/setuid && chown 7 /tmp/setuid && chmod u+s /tmp/setuid"
    ));
    let results = stat_by_default("-u /tmp/setuid:work -- /tmp/setuid 9");
    let row = results.total("work", "calls");
    assert!(row.count.is_none() && row.has_status("unfollowed"), "{row:?}");
    assert_eq!(stat_by_default("-a -u /tmp/setuid:work -- /tmp/setuid 9").calls("work"), (9, 0));
}

#[test]
fn a_command_is_followed_where_tracefs_is_not_mounted() {
    let unmount = "umount /sys/kernel/tracing; umount -l /sys/kernel/debug";
    let stat =
        format!("spe-agent stat --format csv {} -- requests 4", functions("requests", &["work"]));
    let (csv, notes) = succeed(&format!("unshare -m sh -c \"{unmount}; {stat}\""));
    assert!(!notes.contains("every process"), "{notes}");
    assert_eq!(Results::parse(csv.as_bytes(), notes).calls("work"), (4, 0));
    assert_eq!(fs::read_to_string("/sys/kernel/tracing/uprobe_events").unwrap(), "");
}

#[test]
fn a_signal_during_the_set_up_ends_it_before_the_command_starts() {
    let agent = Running::spawn_subcommand("stat -k '__*_sys_f*t*' -- touch /tmp/started");
    let is_attaching = || {
        let files = fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().flatten();
        let links = files.filter_map(|file| fs::read_link(file.path()).ok());
        links.filter(|link| link.to_string_lossy().ends_with("link")).count() > 8
    };
    repeat_until("the first probes", || thread::sleep(Duration::from_millis(2)), is_attaching);
    agent.signal(nix::sys::signal::Signal::SIGTERM);
    let (status, _, notes) = agent.wait();
    assert_eq!((status, fs::exists("/tmp/started").unwrap()), (Some(143), false), "{notes}");
    assert_contains(&notes, "SIGTERM came before counting began");
}
