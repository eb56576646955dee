use std::fs;

use super::{judge::compare, *};
use crate::doctor::own_stat::StatRow;

const ALL: Conditions = Conditions {
    counts: Ok(()),
    cycles: Ok(()),
    instructions: Ok(()),
    levels: Ok(()),
    knows_sources: true,
    outgrows_caches: true,
};

/// Each level with its percentage and its latency.
type Levels<'a> = &'a [(&'a str, f64, f64)];

/// As a Neoverse core might read, but for the chase's levels.
fn rows(chase: Levels) -> Vec<StatRow> {
    let mut rows = Vec::new();
    let near = &[("l1", 99.5, 170.0), ("l2", 0.5, 180.0)][..];
    for (target, calls, length, levels) in
        [("a", 2000.0, 101.0, &[][..]), ("b", 200.0, 54_003.0, near), ("c", 200.0, 54_003.0, chase)]
    {
        let mut add = |event: &str, count, records: f64| {
            let (target, event, scope) = (target.into(), event.into(), "total".into());
            rows.push(StatRow {
                target,
                event,
                scope,
                count: Some(count),
                raw_count: Some(records as u64),
            });
        };
        add("calls", calls, 0.0);
        add("lost-calls", 0.0, 0.0);
        add("cycles:u", calls * 200_000.0, 0.0);
        add("cpu_core/instructions/u", calls * length, 0.0);
        add("cpu_atom/instructions/u", 0.0, 0.0);
        for &(level, percent, latency) in levels {
            add(&format!("mem-{level}"), percent * 100_000.0, percent * 6.0);
            add(&format!("latency-{level}"), latency, percent * 6.0);
        }
    }
    rows
}

fn failures(rows: &[StatRow], conditions: Conditions) -> Vec<String> {
    let failed = compare(&WorkloadRows::new(rows), conditions)
        .into_iter()
        .filter(SelfTestFigure::has_failed);
    failed.map(|it| format!("{} {}", it.workload, it.figure)).collect()
}

#[test]
fn a_chase_may_find_a_quarter_of_its_lines_in_the_caches_and_no_half() {
    let stats = |cached| [("llc", cached, 2000.0), ("dram", 100.0 - cached, 4095.0)];
    assert_eq!(failures(&rows(&stats(25.0)), ALL), [""; 0]);
    assert_eq!(failures(&rows(&stats(50.0)), ALL), ["chase memory-percent"]);
}

#[test]
fn beyond_l1_will_do_only_where_the_data_sources_are_unknown() {
    let vague = rows(&[("beyond-l1", 100.0, 4095.0)]);
    let unknown = Conditions { knows_sources: false, ..ALL };
    assert_eq!(failures(&vague, unknown), [""; 0]);
    assert_eq!(failures(&vague, ALL), ["chase memory-percent"]);
    assert_eq!(failures(&rows(&[("l2", 100.0, 4095.0)]), unknown), ["chase beyond-l1-percent"]);
}

#[test]
fn a_wrong_count_fails_and_so_does_a_missing_one() {
    let mut rows = rows(&[("dram", 100.0, 4095.0)]);
    rows[0].count = Some(1999.0);
    rows[3].count = Some(2000.0 * 120.0);
    assert_eq!(failures(&rows, ALL), ["short calls", "short instructions-per-call"]);
    assert!(compare(&WorkloadRows::new(&[]), ALL).iter().all(SelfTestFigure::has_failed));
}

#[test]
fn neoverse_n1s_bias_passes_whichever_instruction_of_the_loop_it_favours() {
    // A recording from an r3p1 has 12,573 samples of a branch's target, and 3,122 of the next load.
    let (bias, loads) = (12_573.0 / 3122.0, workloads::LOADS_IN_A_ROUND as f64);
    let sampled_share = |extra_loads| (loads + extra_loads) / (loads + 1.0 + bias);
    for share in [sampled_share(bias - 1.0), sampled_share(0.0)] {
        let mut rows = rows(&[("dram", 100.0, 4095.0)]);
        for row in rows.iter_mut().filter(|row| row.event.starts_with("mem-")) {
            row.count = row.count.map(|count| count * share * (loads + 2.0) / loads);
        }
        assert_eq!(failures(&rows, ALL), [""; 0]);
    }
}

#[test]
fn what_cannot_be_tried_neither_passes_nor_fails() {
    let conditions = Conditions { instructions: Err(Id::Pmu), outgrows_caches: false, ..ALL };
    let comparisons = compare(&WorkloadRows::new(&rows(&[("dram", 100.0, 4095.0)])), conditions);
    let untried: Vec<_> =
        comparisons.iter().filter(|it| it.agreement != Agreement::Passed).collect();
    assert_eq!(untried.len(), 3 + 4);
    assert!(untried.iter().all(|it| !it.has_failed() && it.measured.is_none()));
}

#[test]
fn the_chase_follows_the_last_cache_within_half_of_the_free_memory() {
    let root = tempfile::tempdir().unwrap();
    for (file, content, mebibytes, is_enough) in [
        ("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    8388608 kB\n", 256, true),
        ("sys/devices/system/cpu/cpu0/cache/index2/size", "1024K\n", 256, true),
        ("sys/devices/system/cpu/cpu9/cache/index3/size", "102400K\n", 800, true),
        ("proc/self/cgroup", "0::/pod/agent\n", 800, true),
        ("sys/fs/cgroup/pod/memory.current", "104857600\n", 800, true),
        ("sys/fs/cgroup/pod/memory.max", "max\n", 800, true),
        ("sys/fs/cgroup/pod/memory.max", "1048576000\n", 450, true),
        ("sys/fs/cgroup/pod/memory.high", "524288000\n", 200, false),
    ] {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        let memory = WorkloadMemory::read(root.path());
        assert_eq!(
            (memory.chase_bytes() >> 20, memory.outgrows_caches()),
            (mebibytes, is_enough),
            "{file}"
        );
    }
}
