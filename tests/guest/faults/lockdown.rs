//! A kernel in lockdown, which cannot be undone, so this has a guest of its own.

use std::fs;

use serde_json::Value;

use super::{SPIN, l2_records, load_sampled, spin, work};
use crate::{
    agent::{assert_contains, assert_refused, shell, stat, stat_during, succeed},
    rings::run_for_records,
    workload::{MARKS, system_call},
};

/// securityfs is left unmounted, as it is in a container.
fn lock_down(mode: &str) {
    succeed("mount -t securityfs securityfs /sys/kernel/security");
    fs::write("/sys/kernel/security/lockdown", mode).unwrap();
    succeed("umount /sys/kernel/security");
}

fn doctors_check() -> Value {
    let report: Value =
        serde_json::from_slice(&shell("spe-agent doctor --format json").stdout).unwrap();
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|check| check["id"] == "lockdown").unwrap().clone()
}

fn assert_all_but_kprobes_count() {
    let ((program, id), before) = (load_sampled(), l2_records());
    let results = stat_during(&format!("-b {id} --mem"), |_| run_for_records(&program, 20));
    assert_eq!(results.scoped(id, "mem-l2", "self").raw_count, Some(l2_records() - before));
    assert!(results.total(id, "cycles").raw_count > Some(0));

    let in_kernel = system_call("getpgid");
    let targets = format!("-b {id} -k {in_kernel} {}", work());
    let command = format!("sh -c 'requests 100; spe-workload run {id} 100 >/dev/null'");
    let results = stat(&format!("--no-mem {targets} -e {MARKS} -- {command}"));
    let calls = [results.calls(id), results.calls(&*in_kernel), results.calls("work")];
    assert_eq!((calls, results.count("work", MARKS)), ([(100, 0); 3], 300));
}

#[test]
fn counting_goes_on_or_is_refused_with_the_remedy() {
    lock_down("integrity");
    assert_all_but_kprobes_count();
    let results = stat_during(&format!("--no-mem -a {SPIN}"), |_| spin(10));
    assert_eq!(results.calls("spin_in_module"), (10, 0));
    assert_eq!(doctors_check()["status"], "ok");

    lock_down("confidentiality");
    let check = doctors_check();
    assert_eq!([&check["status"], &check["cause"]], ["failed", "lockdown"], "{check}");
    assert_all_but_kprobes_count();
    assert_refused(SPIN, &["cannot set a kprobe", "boot with lockdown=integrity"]);
    let in_kernel = system_call("getpgid");
    let results = stat(&format!("--no-mem -k {in_kernel} --by caller -- requests 100"));
    let callers = results.parts(&*in_kernel, "caller", "calls");
    assert_eq!((callers[0].key.as_deref(), callers[0].count), (Some("[unknown]"), Some(100.0)));
    assert_contains(&results.notes, "lockdown hides callers");
}
