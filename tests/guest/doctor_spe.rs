//! `doctor` in a guest with the stand-in, where one thing after another is taken away.

use caps::Capability::{CAP_SYS_ADMIN, CAP_SYSLOG};
use vm_tests::standin;

use crate::{
    agent::{Running, load, shell, succeed},
    doctor::{DOCTOR, Report, Setting, is_linux, known_failures},
    privileges::as_user,
    recorder,
};

fn reload_standin() {
    succeed("rmmod spe_standin; insmod /spe_standin.ko");
}

#[track_caller]
fn assert_more_failures(report: &Report, more: &[&str]) {
    report.assert_failures(&[&known_failures(), more].concat());
}

#[test]
fn spe_is_sampled_and_has_context_packets() {
    reload_standin();
    standin::set("context", "1").unwrap();
    let report = Report::of(&shell(DOCTOR));
    assert_more_failures(&report, &[]);
    report.assert_verdict(0, "yes yes yes yes yes");
}

#[test]
fn a_service_without_context_packets_or_tracefs_fits_its_rings_in_the_lock_limit() {
    reload_standin();
    standin::set("context", "0").unwrap();
    let output = as_user(&[CAP_SYS_ADMIN, CAP_SYSLOG], &format!("ulimit -l 0; {DOCTOR}"));
    reload_standin();
    let report = Report::of(&output);
    assert_more_failures(&report, &["spe-context:kernel-build", "tracefs:not-mounted"]);
    report.assert_verdict(0, "yes yes yes yes yes");
}

#[test]
fn spe_and_all_counters_in_other_hands_and_hidden_addresses() {
    reload_standin();
    let (_program, id) = load("short");
    let _counter = Running::start(&format!("-b {id} --no-mem -e {}", ["cycles"; 7].join(",")));
    let holder = recorder::start("-a -e arm_spe//u -c 100000000 -o /tmp/held.data");
    let _hidden = Setting::new("kernel.kptr_restrict", 2);
    let report = Report::of(&shell(DOCTOR));
    recorder::interrupt(holder);
    let mut failures = known_failures();
    failures.retain(|failure| !failure.starts_with("pmu"));
    failures.extend([
        "pmu:another-user",
        "spe-sampling:another-user",
        "kptr-restrict:kptr-restrict",
    ]);
    report.assert_failures(&failures);
    report.assert_verdict(0, "yes yes yes no no");
    assert_eq!(report.check("spe-context")["needs"], "spe-sampling");
}

#[test]
fn a_container_without_btf_cgroups_or_spe() {
    succeed("rmmod spe_standin");
    let inside =
        format!("umount /sys/fs/cgroup && mount -t tmpfs none /sys/kernel/btf && {DOCTOR}");
    let output = shell(&format!("unshare -m -p -f --mount-proc sh -c '{inside}'"));
    succeed("insmod /spe_standin.ko");
    let report = Report::of(&output);
    let mut failures = known_failures();
    failures.retain(|failure| !failure.starts_with("fentry-kernel"));
    failures.extend([
        "btf:kernel-build",
        "cgroups:not-mounted",
        "pid-namespace:container",
        "spe:virtual-machine",
    ]);
    report.assert_failures(&failures);
    report.assert_verdict(3, "yes unknown no yes no");
}

#[test]
fn root_in_a_user_namespace_is_told_that_its_capabilities_do_not_count() {
    let report = Report::of(&shell(&format!("unshare -r {DOCTOR}")));
    let failures = ["capabilities", "perf-event-paranoid", "kptr-restrict"];
    report.assert_failures(
        &failures.map(|id| format!("{id}:user-namespace")).each_ref().map(|it| &**it),
    );
    report.assert_verdict(4, "no no no no no");
}

#[test]
fn too_few_descriptors() {
    let report = Report::of(&shell(&format!("ulimit -n 12; {DOCTOR}")));
    assert_eq!(report.check("open-files")["cause"], "open-files", "{:#}", report.0);
    report.assert_verdict(4, "no no no no no");
}

#[test]
fn hooks_that_attach_and_never_run_are_found_out() {
    // Linux 7.3 no longer lets ftrace be switched off.
    let _ftrace = (!is_linux("7.")).then(|| Setting::new("kernel.ftrace_enabled", 0));
    let loses_fentry = is_linux("6.12.");
    if loses_fentry {
        Report::of(&shell(DOCTOR)).assert_verdict(3, "yes no yes yes yes");
    }
    let switch = "/sys/kernel/debug/kprobes/enabled";
    let output = shell(&format!("echo 0 >{switch}; {DOCTOR}"));
    succeed(&format!("echo 1 >{switch}"));
    let report = Report::of(&output);
    let fentry = Vec::from_iter(loses_fentry.then_some("fentry-kernel:ftrace-off"));
    // Debian's 7.3 is preemptible, and then a kprobe holds the thread that moves its code.
    let moves = Vec::from_iter(is_linux("7.").then_some("moved-code:kprobes-off"));
    assert_more_failures(&report, &[&fentry[..], &["kprobes:kprobes-off"], &moves].concat());
    assert_eq!(report.0["stat"]["kernel_functions"], if is_linux("7.") { "yes" } else { "no" });
    assert_eq!(report.0["stat"]["programs"], "yes");
}

#[test]
fn without_the_jit_nothing_is_laid_to_lockdown() {
    let _jit = Setting::new("net.core.bpf_jit_enable", 0);
    let report = Report::of(&shell(DOCTOR));
    report.assert_failures(&["bpf:jit-off", "pmu-instructions:virtual-machine"]);
    report.assert_verdict(4, "no no no no no");
}
