//! Agents that are killed at any moment leave nothing in the kernel.

use std::{fs, thread, time::Duration};

use nix::sys::signal::Signal;

use super::{SPIN, descriptors, work};
use crate::{
    agent::{Running, load, stat, succeed, tell},
    running::{repeat_until, wait_until},
    workload::{Workload, patched_bytes},
};

const STARTS: usize = 200;

/// The ids of what BPF has loaded, and the files that the whole host has open.
fn kernel_objects() -> (Vec<String>, u64) {
    let ids = ["prog", "link", "map"].map(|kind| {
        let listing = succeed(&format!("bpftool {kind}")).0;
        // bpftool loads some of its own, which have new ids each time.
        let is_its_own = |line: &&str| ["libbpf_", "pid_iter"].iter().any(|it| line.contains(it));
        let heads = listing.lines().filter(|line| !line.starts_with('\t') && !is_its_own(line));
        heads.map(|line| format!("{kind} {line}")).collect::<Vec<_>>()
    });
    let files = fs::read_to_string("/proc/sys/fs/file-nr").unwrap();
    (ids.concat(), files.split_whitespace().next().unwrap().parse().unwrap())
}

fn kprobes() -> String {
    fs::read_to_string("/sys/kernel/tracing/kprobe_events").unwrap()
}

#[test]
fn two_hundred_starts_and_kills_leave_nothing_behind() {
    let (_program, id) = load("caller");
    let mut server = Workload::serving("exec requests");
    let before = kernel_objects();
    let mut in_mid_run = 0;
    // Reading the kernel's symbols takes seconds here, so fewer runs do.
    for (flags, starts) in [
        (format!("--no-mem -b {id}"), STARTS - 50),
        (format!("--no-mem {}", work()), 34),
        (format!("--no-mem {SPIN} -k __arm64_sys_getpgid"), 10),
        (format!("--mem -b {id}"), 6),
    ] {
        // The descriptors that an agent has so far tell how far its start has come.
        let mut most = 0;
        for start in 0..starts {
            let agent = Running::spawn(&format!("--format csv -I 20 {flags}"));
            let is_counting = || agent.bytes_printed() > 0;
            let moment = if start % 5 == 0 { usize::MAX } else { most * start / starts };
            let has_come = || is_counting() || descriptors(agent.pid()) > moment;
            repeat_until("the moment", || thread::sleep(Duration::from_millis(2)), has_come);
            most = most.max(descriptors(agent.pid()));
            in_mid_run += usize::from(is_counting());
            agent.signal(Signal::SIGKILL);
            assert_eq!(agent.wait().0, None, "it ended before it was killed");
            assert!(kprobes().lines().count() <= 2, "they pile up:\n{}", kprobes());
        }
    }
    tell(&format!("({in_mid_run} in mid-run) "));
    assert!((STARTS / 5..STARTS).contains(&in_mid_run));
    wait_until("all to be freed", || {
        let (objects, files) = kernel_objects();
        objects == before.0 && files <= before.1
    });
    assert_eq!(patched_bytes(server.pid()), 0, "a breakpoint is left");
    server.request("main 10");

    // Only the definition of a return probe outlives its agent, unarmed, until any other starts.
    let agent = Running::start(&format!("--no-mem {SPIN}"));
    agent.signal(Signal::SIGKILL);
    drop(agent);
    let armed = || fs::read_to_string("/sys/kernel/debug/kprobes/list").unwrap();
    wait_until("kprobes to be disarmed", || armed().lines().all(|it| it.contains("[DISABLED]")));
    wait_until("its programs to go", || kernel_objects().0 == before.0);
    let results = stat(&format!("--no-mem -b {id} -- spe-workload run {id} 100"));
    assert_eq!((results.calls(id), &*kprobes()), ((100, 0), ""));
    assert_eq!(fs::read_to_string("/sys/kernel/tracing/uprobe_events").unwrap(), "");
}
