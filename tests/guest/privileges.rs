//! The capabilities that docs/reference/install.md gives for each command, as a user other than root.

#![expect(unsafe_code, reason = "nix has no wrapper for the secure bits")]

use std::{
    process::{Command, Output},
    thread,
};

use caps::{
    CapSet,
    Capability::{
        self, CAP_BPF, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_IPC_LOCK, CAP_KILL, CAP_LEASE,
        CAP_PERFMON, CAP_SYS_ADMIN, CAP_SYS_NICE, CAP_SYS_PTRACE, CAP_SYSLOG,
    },
};
use nix::libc;
use vm_tests::standin;

use crate::{
    agent::{NO_BUDGET, Results, assert_contains, assert_one_line, load, succeed},
    doctor::{DOCTOR, Report, Setting, is_linux, known_failures},
    serve::Server,
    terminal::{Terminal, number, row},
    workload::{MARKS, Workload, functions, system_call},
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
    let (csv, notes) = works(capabilities, &format!("stat {NO_BUDGET} --format csv {arguments}"));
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

/// Linux 6.1 has no fentry here, and tells of skipped kprobes only in tracefs, which is root's.
fn assert_calls_without_tracefs(results: &Results, function: &str) {
    let (calls, are_unknown) = (results.total(function, "calls"), is_linux("6.1."));
    assert!(calls.raw_count >= Some(5), "{calls:?}");
    assert_eq!([calls.count.is_none(), calls.has_status("uncounted-skips")], [are_unknown; 2]);
    assert_eq!(results.notes.contains("only per-call figures are known"), are_unknown);
}

#[test]
fn cap_sys_admin_alone_counts_each_kind_of_target() {
    let ((_program, id), kernel) = (load("short"), system_call("getppid"));
    let user = functions("requests", &["work"]);
    let command = format!("sh -c 'spe-workload run {id} 7; requests 5 >&2'");
    for level in [DEBIAN, UPSTREAM] {
        let _paranoid = Setting::new(PARANOID, level);
        let results = counts(
            &[CAP_SYS_ADMIN],
            &format!("-b {id} -k {kernel} {user} --force -G / -- {command}"),
        );
        assert_eq!([results.calls(id), results.calls("work")], [(7, 0), (5, 0)]);
        assert_calls_without_tracefs(&results, &kernel);
        assert_contains(
            &results.notes,
            "no memory levels: the kernel hides its addresses; this needs CAP_SYSLOG",
        );
        fails(&[CAP_BPF, CAP_PERFMON], &format!("stat -b {id} true"), &["CAP_SYS_ADMIN"]);
    }
}

#[test]
fn cap_bpf_and_cap_perfmon_count_functions_wherever_the_kernel_lets_them() {
    let (kernel, user) = (system_call("getppid"), functions("requests", &["work"]));
    let (two, command) = ([CAP_BPF, CAP_PERFMON], "sh -c 'requests 5 >&2'");
    let paranoid = Setting::new(PARANOID, DEBIAN);
    fails(&two, &format!("stat -k {kernel} true"), &["CAP_SYS_ADMIN", "perf_event_paranoid"]);
    drop(paranoid);

    let _paranoid = Setting::new(PARANOID, UPSTREAM);
    let results = counts(&two, &format!("--no-mem -k {kernel} -- {command}"));
    assert_calls_without_tracefs(&results, &kernel);
    assert_contains(&results.notes, "other tracers");
    // Only a link needs no tracefs, which is root's.
    let forced = format!("--no-mem {user} --force -a -- {command}");
    if is_linux("6.1.") {
        fails(&two, &format!("stat {forced}"), &["CAP_DAC_OVERRIDE"]);
    } else {
        assert_eq!(counts(&two, &forced).calls("work"), (5, 0));
    }
    let guarded = [CAP_LEASE, CAP_KILL, CAP_SYS_NICE, CAP_SYS_PTRACE, CAP_DAC_OVERRIDE, CAP_SYSLOG];
    let guarded = [&two[..], &guarded].concat();
    assert_eq!(counts(&guarded, &format!("{user} --mem -- {command}")).calls("work"), (5, 0));
    Report::of(&as_user(&guarded, DOCTOR)).assert_verdict(3, "no yes yes yes yes");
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
fn what_belongs_to_root_takes_one_capability_more() {
    let server = Workload::serving("exec requests");
    let (pid, (_program, id)) = (server.pid(), load("short"));
    succeed(&format!(
        "bpftool prog pin id {id} /sys/fs/bpf/private; mkdir -m 700 /tmp/private; \
         cp /usr/local/bin/requests /tmp/private"
    ));
    counts(&[CAP_SYS_ADMIN], &format!("--no-mem -b {id} -p {pid} --timeout 10"));
    fails(&[CAP_SYS_ADMIN], "stat -u /app/server:work -G / true", &["CAP_SYS_PTRACE"]);
    let in_containers = "--no-mem --force -u requests:work -G / --timeout 10";
    assert_contains(&counts(&[CAP_SYS_ADMIN], in_containers).notes, "CAP_SYS_PTRACE");
    let notes = counts(&[CAP_SYS_ADMIN, CAP_SYS_PTRACE], in_containers).notes;
    assert!(!notes.contains("CAP_SYS_PTRACE"), "{notes}");
    for (arguments, more) in [
        (format!("-u requests:work -p {pid}"), CAP_SYS_PTRACE),
        ("-u /tmp/private/requests:work".to_owned(), CAP_DAC_READ_SEARCH),
        (format!("-b {id} -e {MARKS}"), CAP_DAC_READ_SEARCH),
        ("-b pinned:/sys/fs/bpf/private".to_owned(), CAP_DAC_OVERRIDE),
    ] {
        let stat = format!("stat --no-mem --force --timeout 10 {arguments}");
        fails(&[CAP_SYS_ADMIN], &stat, &[&more.to_string()]);
        works(&[CAP_SYS_ADMIN, more], &stat);
    }
    succeed("rm -r /sys/fs/bpf/private /tmp/private");
}

#[test]
fn keeping_uprobes_harmless_takes_five_more() {
    let stat = "stat --no-mem -u requests:work --timeout 10";
    let more = [CAP_LEASE, CAP_KILL, CAP_SYS_NICE, CAP_SYS_PTRACE, CAP_DAC_OVERRIDE];
    for lacking in more {
        let granted = more.into_iter().filter(|&it| it != lacking).chain([CAP_SYS_ADMIN]);
        fails(&granted.collect::<Vec<_>>(), stat, &[&lacking.to_string(), "--force"]);
    }
    let granted = [&more[..], &[CAP_SYS_ADMIN]].concat();
    works(&granted, stat);
    let mover = "stat --no-mem -a -u moves:hot -- moves back";
    assert_eq!(works(&granted, mover).0, "moved\nsurvived\n");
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

#[test]
fn serve_takes_cap_sys_admin() {
    let (program, id) = load("short");
    let serve = format!("serve -b {id} -I 200 --max-overhead 100");
    fails(&[CAP_BPF, CAP_PERFMON], &serve, &["CAP_SYS_ADMIN"]);
    let line = format!("exec {AS_USER} spe-agent {serve}");
    let server = granting(&[CAP_SYS_ADMIN], || Server::run(&line));
    program.run(9).unwrap();
    server.assert_calls("short", 9);
    server.stop();
}

#[test]
fn three_capabilities_pass_all_of_doctors_checks() {
    standin::plant("1", &[]).unwrap();
    let output = as_user(&[CAP_SYS_ADMIN, CAP_SYSLOG, CAP_DAC_OVERRIDE], DOCTOR);
    Report::of(&output).assert_failures(&known_failures());
}

#[test]
fn each_part_of_list() {
    let (_program, server) = (load("short"), Workload::serving("exec requests"));
    assert_contains(&works(&[], "list events").0, "cpu-clock");
    assert_contains(&works(&[], "list pmus").0, "arm_spe_0");
    fails(&[CAP_BPF, CAP_PERFMON], "list programs", &["CAP_SYS_ADMIN"]);
    assert_contains(&works(&[CAP_SYS_ADMIN], "list programs").0, "short");
    fails(&[CAP_SYSLOG], "list maps", &["CAP_SYS_ADMIN"]);
    fails(&[CAP_SYS_ADMIN], "list maps", &["CAP_SYSLOG"]);
    assert_contains(&works(&[CAP_SYS_ADMIN, CAP_SYSLOG], "list maps").0, "ADDRESS");

    let of_process = format!("list functions requests:work -p {}", server.pid());
    fails(&[], &of_process, &["CAP_SYS_PTRACE"]);
    assert_contains(&works(&[CAP_SYS_PTRACE], &of_process).0, "work");
    for (capability, words) in
        [(CAP_SYSLOG, ["0xffff", "unknown"]), (CAP_DAC_READ_SEARCH, ["hidden", "yes"])]
    {
        let (listing, _) = works(&[capability], "list functions vfs_readlink");
        for word in words {
            assert_contains(&listing, word);
        }
    }
}

#[test]
fn record_follows_the_paranoia_and_its_readers_take_nothing() {
    let server = Workload::serving("exec requests");
    standin::plant("1", &[]).unwrap();
    succeed("mkdir -m 777 /tmp/recorded");
    let file = "/tmp/recorded/data";
    let record = |arguments: &str| format!("record -N -o {file} {arguments}");
    let (everyone, theirs) = (record("-a true"), record(&format!("-p {} true", server.pid())));
    let own = record("-- loops alone");

    let paranoid = Setting::new(PARANOID, DEBIAN);
    fails(&[CAP_PERFMON], &own, &["CAP_SYS_ADMIN"]);
    let notes = works(&[CAP_SYS_ADMIN], &everyone).1;
    assert_contains(&notes, "CAP_SYSLOG");
    // Linux 7.3 shows any process's mappings to a profiler.
    assert_eq!(notes.contains("CAP_SYS_PTRACE"), !is_linux("7."), "{notes}");
    let notes = works(&[CAP_SYS_ADMIN, CAP_SYSLOG, CAP_SYS_PTRACE], &everyone).1;
    assert!(!notes.contains("no names"), "{notes}");
    drop(paranoid);

    let _paranoid = Setting::new(PARANOID, UPSTREAM);
    fails(&[], &everyone, &["CAP_PERFMON"]);
    fails(&[], &theirs, &["CAP_PERFMON"]);
    assert!(!works(&[CAP_PERFMON], &theirs).1.contains("only user code"));
    let notes = works(&[CAP_PERFMON, CAP_SYSLOG, CAP_SYS_PTRACE], &everyone).1;
    assert_eq!(notes.matches("no names").count(), 1, "{notes}");
    assert_contains(&notes, "BPF maps will have no names");
    assert_contains(&works(&[], &own).1, "only user code; the kernel needs root or CAP_PERFMON");

    assert_contains(&works(&[], &format!("report -i {file}")).0, "known_loop");
    assert_contains(&works(&[], &format!("dump -i {file}")).0, "PC 0x");
    assert_contains(&works(&[], &format!("export -i {file} --format csv")).0, "known_loop");
    succeed("rm -r /tmp/recorded");
}
