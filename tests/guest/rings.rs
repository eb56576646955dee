//! The AUX rings, in a guest with two CPUs and the stand-in for SPE.

use vm_tests::{program::Program, standin};

use crate::{
    agent::{Results, Running, assert_contains, load, on_cpu, stat, stat_during, succeed},
    running::repeat_until,
};

/// Many times the records that the smallest ring holds.
const LAPS: u64 = 3 * (8 << 10) / 64;

/// A fresh driver, and a program in which every sample is an L2 load.
fn set_up(options: &str) -> (Program, u32) {
    succeed(&format!("rmmod spe_standin && insmod /spe_standin.ko {options}"));
    let (program, id) = load("leaf_of_2000_instructions");
    standin::plant("r", &[("leaf_of_2000_instructions", "2")]).unwrap();
    (program, id)
}

/// Keeps the program busy until one of the driver's tallies has reached `goal`.
fn run_until(program: &Program, tally: &str, goal: u64) {
    repeat_until(tally, || program.run(2000).unwrap(), || standin::tally(tally).unwrap() >= goal);
}

/// Keeps the program busy until the driver has written this many more records of it.
pub fn run_for_records(program: &Program, records: u64) {
    run_until(program, "l2_records", standin::tally("l2_records").unwrap() + records);
}

/// For each interval, its records in the program and its status.
fn timeline(results: &Results, id: u32) -> Vec<(u64, &str)> {
    let rows = results.rows(id, "mem-l2", "self").filter(|row| row.time.is_some());
    rows.map(|row| (row.raw_count.unwrap(), &*row.status)).collect()
}

/// Bytes that were decoded out of step would show as other levels.
pub fn assert_only_l2(results: &Results) {
    let is_stray = |event: &str| event.starts_with("mem-") && event != "mem-l2";
    let stray = results.rows.iter().find(|row| is_stray(&row.event) && row.raw_count != Some(0));
    assert!(stray.is_none(), "{stray:?}");
}

#[test]
fn every_spe_pmu_is_opened_on_its_own_cpus() {
    let (program, id) = set_up("pmus=2");
    assert_contains(&succeed("spe-agent list pmus").0, "arm_spe_1");
    let results = stat_during(&format!("-b {id} -e calls -A"), |_| {
        (0..2).for_each(|cpu| on_cpu(cpu, || run_for_records(&program, 20)));
    });
    let sampled = results.rows(id, "mem-l2", "self").filter(|row| row.raw_count > Some(0));
    assert_eq!(sampled.map(|row| row.cpu).collect::<Vec<_>>(), [Some(0), Some(1)]);
}

#[test]
fn each_interval_is_flushed_long_before_the_watermark() {
    let (program, id) = set_up("");
    let results = stat_during(&format!("-b {id} -e calls -I 100 --spe-buffer 16M"), |agent| {
        run_for_records(&program, 20);
        agent.wait_for_intervals(5);
    });
    let timeline = timeline(&results, id);
    assert!(timeline.iter().any(|(records, _)| *records > 0));
    assert!(timeline.ends_with(&[(0, "ok"), (0, "ok")]), "{timeline:?}");
}

#[test]
fn a_small_ring_wraps_overflows_and_recovers() {
    let (program, id) = set_up("floor_ns=300000");
    let results = stat_during(&format!("-b {id} -e calls -I 200 --spe-buffer 8K"), |agent| {
        agent.while_stopped(|| run_until(&program, "overflows", 1));
        agent.wait_for("the overflow's report", || {
            agent.printed().rows.iter().any(|row| row.status.contains("truncated"))
        });
        run_for_records(&program, LAPS + LAPS / 4);
    });
    let timeline = timeline(&results, id);
    let overflow = timeline.iter().position(|(_, status)| status.contains("truncated")).unwrap();
    let later: u64 = timeline[overflow + 1..].iter().map(|(records, _)| records).sum();
    assert!(later > LAPS, "{timeline:?}");
    assert_contains(&results.notes, "truncations");
    assert!(!results.notes.contains("damaged"), "{}", results.notes);
    assert_only_l2(&results);
}

#[test]
fn a_wild_head_is_a_truncation_and_sampling_goes_on() {
    let (program, id) = set_up("");
    let results = stat_during(&format!("-b {id} -e calls -I 100"), |agent| {
        standin::set("lose_pointer", "1").unwrap();
        agent.wait_for("the truncation", || agent.printed().has_status(id, "truncated"));
        run_for_records(&program, 50);
    });
    let records: u64 = timeline(&results, id).iter().map(|(records, _)| records).sum();
    assert_eq!(records, standin::tally("l2_records").unwrap());
    assert_only_l2(&results);
}

#[test]
fn records_cut_short_and_collisions_are_reported() {
    let (program, id) = set_up("damage_every=301 collide_under=4000000000");
    let results = stat_during(&format!("-b {id} -e calls --spe-buffer 16K"), |_| {
        run_for_records(&program, 3 * 301);
    });
    let row = results.scoped(id, "mem-l2", "self");
    assert_eq!(row.status, "truncated+collisions");
    assert!(row.raw_count.unwrap() > 2 * 301, "{row:?}");
    assert_contains(&results.notes, "damaged records");
    assert_only_l2(&results);
}

#[test]
fn counting_goes_on_when_someone_else_holds_spe() {
    let (_program, id) = set_up("");
    let _holder = Running::start(&format!("-b {id} --mem"));
    let results = stat(&format!("-b {id} -- spe-workload run {id} 100"));
    assert_eq!(results.count(id, "calls"), 100);
    assert_contains(&results.notes, "another profiler holds that PMU");
    assert!(results.rows.iter().all(|row| !row.event.starts_with("mem-")));
}

#[test]
fn the_default_period_follows_the_budget() {
    let (_program, id) = set_up("");
    // Two CPUs, taken to run at 3 GHz, and half of the jitter's 255.
    for (flags, interval) in
        [("", 12_160), ("--spe-budget 6000", 1_000_320), ("--spe-period 1", 1152)]
    {
        let (_, text) = succeed(&format!("spe-agent stat -v -b {id} --timeout 10 {flags}"));
        assert_contains(&text, &format!("one in {interval} operations on CPUs 0-1"));
    }
}
