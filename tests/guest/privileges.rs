//! The capabilities that docs/privileges.md gives for each command, as a user other than root.

#![expect(unsafe_code, reason = "nix has no wrapper for the secure bits")]

use std::{
    fs,
    process::{Command, Output},
    thread,
};

use caps::{
    CapSet,
    Capability::{self, CAP_BPF, CAP_IPC_LOCK, CAP_PERFMON, CAP_SYS_ADMIN, CAP_SYSLOG},
};
use nix::libc;
use vm_tests::standin;

use crate::{
    agent::{Results, assert_contains, assert_one_line, load},
    doctor::Setting,
    terminal::{Terminal, number, row},
    workload::{functions, system_call},
};

/// Changes the user, and nothing else.
const AS_USER: &str = "nsenter -F -S 1000 -G 1000";
const PARANOID: &str = "kernel.perf_event_paranoid";
const DEBIAN: u8 = 3;
const UPSTREAM: u8 = 2;

/// What `start` runs under [`AS_USER`] has these capabilities, and no others.
fn granting<T: Send>(capabilities: &[Capability], start: impl FnOnce() -> T + Send) -> T {
    // Capabilities belong to a thread, so the tests keep theirs.
    let run = || {
        let bits = libc::SECBIT_NO_SETUID_FIXUP as libc::c_ulong;
        // SAFETY: the argument is no pointer.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECUREBITS, bits) }, 0);
        for set in [CapSet::Inheritable, CapSet::Ambient] {
            caps::set(None, set, &capabilities.iter().copied().collect()).unwrap();
        }
        start()
    };
    thread::scope(|scope| scope.spawn(run).join().unwrap())
}

pub fn as_user(capabilities: &[Capability], line: &str) -> Output {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec {AS_USER} sh -c \"$0\""), line]).current_dir("/");
    granting(capabilities, || command.output().unwrap())
}

/// The standard output and error.
#[track_caller]
fn works(capabilities: &[Capability], arguments: &str) -> (String, String) {
    let output = as_user(capabilities, &format!("spe-agent {arguments}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{arguments} with {capabilities:?}: {stderr}");
    (stdout, stderr)
}

#[track_caller]
fn fails(capabilities: &[Capability], arguments: &str, words: &[&str]) {
    assert_one_line(&as_user(capabilities, &format!("spe-agent {arguments}")), words);
}

#[track_caller]
fn counts(capabilities: &[Capability], arguments: &str) -> Results {
    let (csv, notes) = works(capabilities, &format!("stat --format csv {arguments}"));
    Results::parse(csv.as_bytes(), notes)
}

#[test]
fn the_user_has_only_what_is_granted() {
    let status = as_user(&[CAP_SYSLOG], "cat /proc/self/status").stdout;
    let status = String::from_utf8(status).unwrap();
    for line in ["Uid:\t1000\t1000", "CapPrm:\t0000000400000000", "CapEff:\t0000000400000000"] {
        assert_contains(&status, line);
    }
}

#[test]
fn cap_sys_admin_alone_counts_each_kind_of_target_and_nothing_less_does() {
    let ((_program, id), kernel) = (load("short"), system_call("getppid"));
    let user = functions("requests", &["work"]);
    let command = format!("sh -c 'spe-workload run {id} 7; requests 5 >&2'");
    for level in [DEBIAN, UPSTREAM] {
        let _paranoid = Setting::new(PARANOID, level);
        let results =
            counts(&[CAP_SYS_ADMIN], &format!("-b {id} -k {kernel} {user} -G / -- {command}"));
        assert_eq!([results.calls(id), results.calls("work")], [(7, 0), (5, 0)]);
        assert!(results.count(&*kernel, "calls") >= 5);
        assert_contains(
            &results.notes,
            "no memory levels: the kernel hides its addresses; this needs CAP_SYSLOG",
        );
        // That kernel has no fentry, and tracefs is root's.
        let has_kprobes = fs::read_to_string("/proc/version").unwrap().contains(" 6.1.");
        assert_eq!(results.notes.contains("only about 10 calls at once"), has_kprobes);

        for target in [&format!("-b {id}"), &user] {
            fails(&[CAP_BPF, CAP_PERFMON], &format!("stat {target} true"), &["CAP_SYS_ADMIN"]);
        }
    }
    let _paranoid = Setting::new(PARANOID, UPSTREAM);
    fails(&[CAP_BPF, CAP_PERFMON], &format!("stat -k {kernel} true"), &["CAP_SYS_ADMIN"]);
}

#[test]
fn memory_levels_take_cap_syslog_and_large_rings_cap_ipc_lock() {
    let (_program, id) = load("leaf_of_2000_instructions");
    standin::plant("d", &[]).unwrap();
    let run = format!("-b {id} --spe-period 4096 -- spe-workload run {id} 50000");
    assert!(counts(&[CAP_SYS_ADMIN, CAP_SYSLOG], &run).count(id, "mem-dram") > 0);
    for flag in ["--mem", "--no-mem --by caller"] {
        fails(&[CAP_SYS_ADMIN], &format!("stat -b {id} {flag} true"), &["CAP_SYSLOG"]);
    }

    let large = format!("-b {id} --spe-buffer 16M true");
    assert_contains(&counts(&[CAP_SYS_ADMIN, CAP_SYSLOG], &large).notes, "ulimit -l");
    counts(&[CAP_SYS_ADMIN, CAP_SYSLOG, CAP_IPC_LOCK], &format!("--mem {large}"));
}

#[test]
fn top_takes_cap_sys_admin() {
    let (program, id) = load("short_tc");
    let line = format!("{AS_USER} spe-agent top -I 200");
    let start = |capabilities| granting(capabilities, || Terminal::run(&line, 120, 20));
    assert_contains(&start(&[CAP_BPF, CAP_PERFMON]).expect_shell(1), "CAP_SYS_ADMIN");
    let has_calls = |screen: &str| row(screen, id).get(1).and_then(|it| number(it)) > Some(0.0);
    let mut top = start(&[CAP_SYS_ADMIN]);
    top.work_until(|| program.run(10).unwrap(), has_calls);
    top.quit();
}
