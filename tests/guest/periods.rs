//! What SPE's real driver gives under a steered period, and the stalls and branches that it reports.

use vm_tests::standin;

use crate::{
    agent::{assert_near, load, stat_during, succeed, tell},
    running::{repeat_until, wait_until},
};

const LEAF: &str = "leaf_of_2000_instructions";

#[test]
fn the_period_shortens_on_a_quiet_host_and_estimates_hold_across_the_change() {
    const FIRST: u64 = 300_032;
    const CALLS: u32 = 40_000;
    let (program, id) = load(LEAF);
    standin::plant("o", &[(LEAF, "2")]).unwrap();
    let period = || standin::tally("period").unwrap();
    // One CPU with this budget has the first period of 50 with the default.
    let arguments = format!("-b {id} --mem --raw --spe-budget 10000");
    let mut calls = [0; 2];
    let results = stat_during(&arguments, |_| {
        let mut run = |stretch: usize| {
            program.run(500).unwrap();
            calls[stretch] += 500;
        };
        assert_eq!(period(), FIRST);
        repeat_until("a shorter period", || run(0), || period() < FIRST);
        (0..CALLS / 500).for_each(|_| run(1));
    });
    let row = results.scoped(id, "mem-l2", "self");
    let (truth, records) = (2000.0 * f64::from(calls[0] + calls[1]), row.raw_count.unwrap());
    tell(&format!(
        "({calls:?} calls, {records} samples, {:.3} of the truth) ",
        row.count.unwrap() / truth
    ));
    assert!(records as f64 > 1.5 * truth / FIRST as f64);
    // The way out of the stand-in's interrupt passes for up to 5% more operations.
    assert_near(row.count.unwrap(), truth, 2.0 * row.error.unwrap() + 0.05 * truth);
}

#[test]
fn a_burst_brings_a_longer_period_and_overflows_no_ring() {
    let (program, id) = load(LEAF);
    standin::plant("o", &[(LEAF, "2")]).unwrap();
    let [period, overflows] =
        ["period", "overflows"].map(|name| move || standin::tally(name).unwrap());
    let before = overflows();
    let results = stat_during(&format!("-b {id} --mem --raw --spe-budget 10000"), |_| {
        wait_until("the shortest period", || period() == 29_440);
        repeat_until("a longer period", || program.run(20_000).unwrap(), || period() > 29_440);
    });
    assert_eq!((overflows(), &*results.total(id, "mem-l2").status), (before, "ok"));
}

#[test]
fn the_stall_is_in_slow_l1_loads_and_walks_and_not_in_the_wait_for_operands() {
    let (program, id) = load(LEAF);
    let count = |pattern| {
        standin::plant("o", &[(LEAF, pattern)]).unwrap();
        stat_during(&format!("-b {id} --spe-period 65536 --raw --mem"), |_| {
            program.run(20_000).unwrap();
        })
    };
    // Beyond a hit's 6 cycles, these take 0, 200, 80 and 6.
    let results = count("1fTw");
    let loads = results.count(id, "mem-l2") as f64;
    for (event, each) in [
        ("stall-all", 286.0),
        ("stall-slow-l1", 200.0),
        ("stall-tlb-walks", 80.0),
        ("stall-misses", 6.0),
    ] {
        assert_near(results.count(id, event) as f64 / loads, each, 0.02 * each);
    }
    assert_near(results.total(id, "latency-l2").count.unwrap(), 512.0, 1e-6);
    assert_near(results.total(id, "issue-latency").count.unwrap(), 503.0 / 4.0, 2.0);

    let saturated = count("1x");
    let (stall, latency) = (saturated.total(id, "stall-all"), saturated.total(id, "latency-dram"));
    assert_eq!((stall.count, &*stall.status, &*latency.status), (None, "saturated", "saturated"));
}

#[test]
fn a_collision_while_the_hook_is_learnt_is_not_the_runs() {
    let (program, id) = load("caller");
    standin::plant("1", &[]).unwrap();
    standin::set("collide_under", "4096").unwrap();
    let arguments = format!("-b {id} --mem --spe-period 16384 --spe-buffer 32K");
    let results = stat_during(&arguments, |_| (0..20).for_each(|_| program.run(1000).unwrap()));
    standin::set("collide_under", "0").unwrap();
    assert!(!results.total(id, "mem-l1").has_status("collisions"));
}

#[test]
fn branch_records_have_the_real_targets() {
    standin::plant("i", &[]).unwrap();
    succeed(
        "spe-agent record -q -N -e arm_spe/jitter/u -c 65536 -o /tmp/branches.data -- loops odd",
    );
    let csv =
        succeed("spe-agent export -i /tmp/branches.data --format csv && rm /tmp/branches.data").0;
    let mut records = csv::Reader::from_reader(csv.as_bytes());
    let (mut branches, mut others) = (0.0, 0.0);
    for record in records.deserialize::<std::collections::HashMap<String, String>>() {
        let record = record.unwrap();
        let address = |name: &str| u64::from_str_radix(record[name].trim_start_matches("0x"), 16);
        if record["sym"] != "odd_loop" {
            continue;
        }
        // Its loop is two instructions, and a branch back to the first.
        match address("branch_target") {
            Ok(target) => {
                assert_eq!(target, address("pc").unwrap() - 8, "{record:?}");
                assert!(!record["event_names"].to_lowercase().contains("not-taken"));
                branches += 1.0;
            }
            Err(_) => others += 1.0,
        }
    }
    assert!(branches > 500.0);
    assert_near(branches / others, 0.5, 0.1);
}
