//! `doctor` against what is known of each guest, and the means to read its report.

use std::{fs, process::Output};

use serde_json::Value;

use crate::{
    agent::{assert_contains, shell, succeed},
    privileges::as_user,
    running::wait_until,
};

pub const DOCTOR: &str = "spe-agent doctor --format json";

pub struct Report(pub Value);

impl Report {
    #[track_caller]
    pub fn of(output: &Output) -> Self {
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["exit_status"], output.status.code().unwrap());
        Self(report)
    }

    fn checks(&self) -> impl Iterator<Item = &Value> {
        self.0["checks"].as_array().unwrap().iter()
    }

    pub fn check(&self, id: &str) -> &Value {
        self.checks().find(|check| check["id"] == id).unwrap()
    }

    /// `expected` has `ID:CAUSE` for each failure. No other check may have failed.
    #[track_caller]
    pub fn assert_failures(&self, expected: &[&str]) {
        let failed = self.checks().filter(|check| check["status"] == "failed");
        let word = |check: &Value, key: &str| check[key].as_str().unwrap().to_owned();
        let mut failed: Vec<_> =
            failed.map(|check| format!("{}:{}", word(check, "id"), word(check, "cause"))).collect();
        let mut expected = expected.to_vec();
        failed.sort();
        expected.sort_unstable();
        assert_eq!(failed, expected, "{:#}", self.0);
    }

    /// For each kind of target, for hardware events and for memory levels, in this order.
    #[track_caller]
    pub fn assert_verdict(&self, status: u8, answers: &str) {
        let keys =
            ["programs", "kernel_functions", "user_functions", "hardware_events", "memory_levels"];
        let given = keys.map(|key| self.0["stat"][key].as_str().unwrap()).join(" ");
        assert_eq!((&self.0["exit_status"], &*given), (&status.into(), answers), "{:#}", self.0);
    }

    /// `WORKLOAD FIGURE` for each of the self-test's comparisons that has this status.
    pub fn comparisons(&self, status: &str) -> Vec<String> {
        let all = self.0["self_test"]["comparisons"].as_array().unwrap().iter();
        let name =
            |it: &Value| ["workload", "figure"].map(|key| it[key].as_str().unwrap()).join(" ");
        all.filter(|it| it["status"] == status).map(name).collect()
    }
}

/// A sysctl that has another value until this is dropped.
pub struct Setting(String, String);

impl Setting {
    pub fn new(name: &str, value: u8) -> Self {
        let path = format!("/proc/sys/{}", name.replace('.', "/"));
        let before = fs::read_to_string(&path).unwrap();
        fs::write(&path, value.to_string()).unwrap();
        Self(path, before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.0, &self.1).unwrap();
    }
}

/// Whether the kernel's release starts like this.
pub fn is_linux(release: &str) -> bool {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with(release)
}

/// What this guest's kernel and emulated CPU lack, SPE apart.
pub fn known_failures() -> Vec<&'static str> {
    let (is_arm, is_old) = (cfg!(target_arch = "aarch64"), is_linux("6.1."));
    let failures = [
        (!is_arm, "pmu:virtual-machine"),
        (is_arm, "pmu-instructions:virtual-machine"),
        (is_arm && is_old, "fentry-kernel:kernel-build"),
        (is_old, "uprobe-sets:kernel-build"),
        (is_linux("6.12.122"), "counter-read-value:kernel-build"),
    ];
    failures.into_iter().filter_map(|(applies, failure)| applies.then_some(failure)).collect()
}

const NO_SPE: &str =
    if cfg!(target_arch = "aarch64") { "spe:virtual-machine" } else { "spe:not-arm" };

/// All that `doctor` touches or reads, and might have changed.
fn state() -> String {
    let line = "cd /proc/sys; grep . kernel/perf_event_[mp][la][or]* kernel/kptr_restrict kernel/bpf_stats_enabled \
                kernel/ftrace_enabled net/core/bpf_jit_enable; cd /sys/kernel/tracing; cat kprobe_events \
                uprobe_events /proc/mounts /proc/modules; ls /tmp /root /sys/fs/bpf /sys/fs/cgroup";
    succeed(line).0
}

#[test]
fn it_finds_what_this_guest_lacks_and_leaves_nothing_behind() {
    let before = state();
    let report = Report::of(&shell(&format!("{DOCTOR} --self-test")));
    report.assert_failures(&[&known_failures()[..], &[NO_SPE]].concat());
    let has_pmu = cfg!(target_arch = "aarch64");
    report.assert_verdict(0, if has_pmu { "yes yes yes yes no" } else { "yes yes yes no no" });
    let context = report.check("spe-context");
    assert_eq!([&context["status"], &context["needs"]], ["not-tried", "spe"]);

    let passed = report.comparisons("ok");
    let (calls, others): (Vec<_>, Vec<_>) = passed.iter().partition(|it| it.ends_with("calls"));
    assert_eq!(calls.len(), 6);
    assert_eq!(others, Vec::from_iter(has_pmu.then_some("l1-loop cycles-per-load")));

    assert_eq!(state(), before);
    wait_until("its links, programs, maps and processes to go", || {
        let (listing, _) =
            succeed("bpftool link; bpftool prog; bpftool map; cat /proc/[0-9]*/comm || true");
        !["spe_", "TOTALS", "COUNTERS", "\nexe\n"].iter().any(|ours| listing.contains(ours))
    });
}

#[test]
fn a_user_without_privileges_learns_what_to_ask_for() {
    let report = Report::of(&as_user(&[], &format!("{DOCTOR} --self-test")));
    report.assert_failures(&[
        "capabilities:capability",
        "perf-event-paranoid:perf-event-paranoid",
        "kptr-restrict:capability",
        NO_SPE,
    ]);
    report.assert_verdict(4, "no no no no no");
    assert_contains(report.check("capabilities")["remedy"].as_str().unwrap(), "CAP_SYS_ADMIN");
    assert_eq!(report.check("btf")["status"], "ok");
    assert_eq!(report.check("uprobes")["status"], "not-tried");
    assert_eq!([report.comparisons("ok"), report.comparisons("failed")].concat(), [""; 0]);
}
