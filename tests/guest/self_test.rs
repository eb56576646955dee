//! `doctor --self-test` where instructions are exact, and memory levels are planted.

use std::fs;

use serde_json::Value;
use vm_tests::standin;

use crate::{
    agent::{shell, succeed},
    doctor::{DOCTOR, Report},
};

/// On arm64, a walker is 29 instructions.
const WALKER_BYTES: u64 = 29 * 4;

fn self_test(prefix: &str) -> Report {
    Report::of(&shell(&format!("{prefix} {DOCTOR} --self-test")))
}

/// The agent is linked for fixed addresses, so those of `-u` are the ones that it runs at.
fn plant(report: &Report, l1_loop: &str, chase: &str) {
    let arguments = report.0["self_test"]["arguments"].as_array().unwrap().iter();
    let targets = arguments.filter_map(|it| it.as_str()?.strip_prefix("/proc/self/exe:0x"));
    standin::plant("b", &[]).unwrap();
    for (start, pattern) in targets.skip(1).zip([l1_loop, chase]) {
        let start = u64::from_str_radix(start, 16).unwrap();
        standin::plant_between(&(start..start + WALKER_BYTES), pattern, &[]).unwrap();
    }
}

#[track_caller]
fn assert_outcome(report: &Report, status: u8, failed: &[&str], not_tried: usize) {
    assert_eq!(report.comparisons("failed"), failed, "{:#}", report.0);
    assert_eq!(report.comparisons("not-tried").len(), not_tried, "{:#}", report.0);
    assert_eq!(report.0["exit_status"], status);
}

/// The bundle's records must be those of the two walks, and of no other thread and not of the kernel.
fn assert_is_bundle_of(report: &Report, bundle: &str) {
    let json: Value = serde_json::from_str(bundle).unwrap();
    assert_eq!(
        (&json["doctor"], &json["pmus"]["arm_spe_0/caps/count_size"]),
        (&report.0, &"12".into())
    );
    for (recording, level) in json["recordings"].as_array().unwrap().iter().zip(["l1", "dram"]) {
        fs::write("/tmp/spe.base64", recording["spe"].as_str().unwrap()).unwrap();
        let midr = recording["midr"].as_str().unwrap();
        succeed("base64 -d /tmp/spe.base64 >/tmp/spe.raw");
        let read = format!(
            "spe-agent report --raw -i /tmp/spe.raw --midr {midr} --sort tid --format json"
        );
        let found: Value = serde_json::from_str(&succeed(&read).0).unwrap();
        assert!(found["levels"][level].as_u64() > Some(200), "{found}");
        assert_eq!(found["rows"].as_array().unwrap().len(), 1);
        assert!(!succeed("spe-agent dump --raw -i /tmp/spe.raw").0.contains(" el1 ns="));
    }
    assert_eq!(json["recordings"].as_array().unwrap().len(), 2);
}

#[test]
fn it_passes_on_the_right_levels_and_on_no_others() {
    // In a small cgroup, and with an SPE that sees no loads.
    standin::plant("b", &[]).unwrap();
    let small = self_test(
        "cd /sys/fs/cgroup && echo +memory >cgroup.subtree_control && mkdir small && \
         echo 200M >small/memory.max && echo $$ >small/cgroup.procs &&",
    );
    let loads = ["l1-loop load-samples", "l1-loop loads-per-call", "l1-loop l1-percent"];
    assert_outcome(&small, 5, &loads, 4);

    // 25 loads, a subtraction and a branch, and for the chase one load in five from the cache.
    plant(&small, "i", &format!("{}ob", "dddd3".repeat(5)));
    let right = Report::of(&shell(&format!("{DOCTOR} --self-test --bundle /tmp/bundle.json")));
    assert_is_bundle_of(&right, &fs::read_to_string("/tmp/bundle.json").unwrap());
    assert_outcome(&right, 0, &[], 0);
    assert_eq!(right.0["self_test"]["chase_bytes"], 256 << 20);

    plant(&small, "dob", "i");
    let failed = [
        "l1-loop loads-per-call",
        "l1-loop l1-percent",
        "chase l1-miss-percent",
        "chase memory-percent",
        "chase latency-over-l1-loop",
    ];
    assert_outcome(&self_test(""), 5, &failed, 0);
}
