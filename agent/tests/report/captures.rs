//! Other people's recordings. Expected figures are perf 6.1's, and levels are those of Arm's
//! spe-parser.

use std::{collections::BTreeMap, process::Command};

use recording::captures;
use serde_json::json;

use crate::run::{Report, Via, report};

pub fn lines(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

/// The report, which must be the same from a pipe.
#[track_caller]
fn of(name: &str, flags: &str) -> Option<Report> {
    let bytes = captures::read(name)?;
    let [direct, piped] = Via::BOTH.map(|via| report(&bytes, via, flags));
    assert_eq!(direct.json, piped.json, "{name}");
    Some(direct)
}

#[test]
fn a_run_of_bc_on_neoverse_n1() {
    let Some(report) = of("bc-n1.perf.data", "--sort comm,pid") else { return };
    assert_eq!(report.totals("loads,stores,branches,samples"), "30546 8913 26942 0");
    assert_eq!(report.rows("comm,pid,records"), ["workload 1000 66401"]);
    assert_eq!(
        report["events"],
        json!({
            "l1d-access": 30_546, "l1d-miss": 62, "llc-access": 20, "llc-miss": 20, "tlb-access": 39_459,
            "tlb-miss": 5, "branch-miss": 222, "remote-access": 0, "memory": 39_459,
        })
    );
    assert_eq!(
        report["levels"],
        json!({
            "l1": 30_484, "l2": 42, "llc": 10, "peer": 3, "dram": 7, "remote": 0, "io": 0,
            "beyond-l1": 0, "unknown": 0,
        })
    );
    assert_eq!(report.warnings(), [""; 0]);
}

/// Has `perf script` print `fields`, and counts the lines by what `key` makes of their words.
fn counted_by_perf(name: &str, flags: &str, key: fn(&[&str]) -> String) -> Option<Vec<String>> {
    let mut perf = recording::installed("perf")?;
    perf.args(["script", "--force", "-i"]).arg(captures::path(name)?).args(flags.split(' '));
    let mut counts = BTreeMap::<String, u64>::new();
    for line in lines(&mut perf) {
        *counts.entry(key(&line.split_whitespace().collect::<Vec<_>>())).or_default() += 1;
    }
    let mut rows: Vec<_> = counts.iter().map(|(key, count)| format!("{key} {count}")).collect();
    rows.sort();
    Some(rows)
}

#[test]
fn every_address_of_bc_has_the_count_that_perf_gives() {
    let key = |words: &[&str]| {
        format!("{} 0x{}", words[0].trim_matches(['[', ']']).parse::<u32>().unwrap(), words[1])
    };
    let Some(expected) = counted_by_perf("bc-n1.perf.data", "--itrace=i1i -F cpu,ip", key) else {
        return;
    };
    assert_eq!(of("bc-n1.perf.data", "--sort cpu,pc").unwrap().rows("cpu,pc,records"), expected);
}

const SAMPLED: [(&str, u64); 5] = [
    ("perf.data.weight_struct", 14),
    ("perf.data.hybrid_topology", 7),
    ("perf.data.intel_pt-4.14", 15),
    ("perf.data.piped.header_features_aligned-6.12", 9),
    ("sleep.compressed.pipe.data", 8),
];

#[test]
fn ordinary_samples_are_all_there() {
    for (name, samples) in SAMPLED {
        let Some(report) = of(name, "") else { return };
        assert_eq!((report.count("samples"), report.count("records")), (samples, 0), "{name}");
    }
}

#[test]
fn ordinary_samples_have_the_task_and_address_that_perf_gives() {
    let key = |words: &[&str]| {
        let (last, names) = words.split_last().unwrap();
        format!("{} 0x{last}", names.join(" "))
    };
    for (name, _) in SAMPLED {
        let Some(expected) = counted_by_perf(name, "--no-itrace -G -F comm,tid,ip", key) else {
            return;
        };
        assert_eq!(
            of(name, "--sort comm,tid,pc").unwrap().rows("comm,tid,pc,samples"),
            expected,
            "{name}"
        );
    }
}

/// Five were served by a fill buffer, so they had missed L1.
#[test]
fn intel_loads_have_levels() {
    let Some(report) = of("perf.data.weight_struct", "--sort mem") else { return };
    assert_eq!(report.rows("mem,samples"), ["beyond-l1 5", "l1 4", "l2 1", "llc 4"]);
}

#[test]
fn intel_pt_is_skipped_with_a_note() {
    let Some(report) = of("perf.data.intel_pt-4.14", "") else { return };
    assert!(report.stderr.contains("Intel PT"), "{}", report.stderr);
    assert_eq!(report.totals("bad_bytes,sampled/cycles/samples"), "0 15");
}

/// It is too new for perf 6.1, so these are the records that libzstd gives. perf's own messages
/// were captured at its end.
#[test]
fn the_newer_compressed_record() {
    let Some(report) = of("sleep.compressed2.pipe.data", "--sort comm") else { return };
    assert_eq!(report.rows("comm,samples"), ["perf-exec 5", "sleep 2"]);
}

#[test]
fn raw_buffers() {
    for (name, expected) in [
        ("wperf-end.spe", "1 0 0"),
        ("wperf-ts.spe", "1 0 0"),
        ("quipper-2rec.spe", "2 0 0"),
        ("hiperf-4rec.spe", "4 0 0"),
    ] {
        let Some(report) = of(name, "--raw") else { return };
        assert_eq!(report.totals("records,bad_bytes,damaged_records"), expected, "{name}");
    }
    let report = of("quipper-2rec.spe", "--raw --sort tid,pc").unwrap();
    assert_eq!(report.rows("tid,pc"), ["14 0xffffba66edefb0e0", "24448 0xffffba66eda1c2d0"]);
}

#[test]
fn damaged_raw_buffers() {
    let Some(report) = of("hiperf-29rec.spe", "--raw") else { return };
    let (whole, damaged) = (report.count("records"), report.count("damaged_records"));
    assert_eq!((whole + damaged, report.count("bad_bytes")), (29, 2));
    assert!((1..=2).contains(&damaged));

    let report = of("hiperf-damaged.spe", "--raw").unwrap();
    assert_eq!(report.totals("records,damaged_records,rows"), "0 2 []");
}

#[test]
fn contention_is_unknown_on_a_cpu_whose_levels_are() {
    let Some(known) = of("bc-n1.perf.data", "--sort cacheline") else { return };
    assert_eq!(known.totals("contention/peer"), "3");
    let unknown = of("bc-n1.perf.data", "--sort cacheline --midr 0x481fd990").unwrap();
    assert_eq!(unknown.totals("contention/peer"), "null");
}

/// The expected sums are those of the capture's latency packets, added up by another program.
#[test]
fn most_of_the_stall_of_bc_is_in_loads_that_l1_served() {
    let Some(report) = of("bc-n1.perf.data", "--sort mem --rank stall") else { return };
    let figures = "stall_cycles,slow_l1_cycles,miss_cycles,tlb_walk_cycles,saturated";
    assert_eq!(report.totals(figures), "20823 14688 5534 601 0");
    let expected = ["l1 14760", "dram 3444", "llc 1514", "l2 756", "peer 349"];
    assert_eq!(report.ranked("mem,stall_cycles")[..5], expected);
}
