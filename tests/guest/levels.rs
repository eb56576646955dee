//! Memory levels against what the stand-in for SPE was told to plant.
//!
//! The guest counts instructions as nanoseconds, so the stand-in samples as SPE would. Code outside
//! the target and its callee is planted as remote loads, so whatever leaks in shows as `remote`.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use vm_tests::{
    program::{Loaded, Program},
    standin,
};

use crate::agent::{Results, Running, assert_contains, assert_near, load, stat_during, succeed};

/// Unlike SPE, the stand-in samples by time and from an interrupt, so it would take the probes on that
/// interrupt for operations of the target. `--raw` leaves them out.
pub const PERIOD: &str = "--mem --spe-period 16384 --raw";
const CALLS: u32 = 40_000;
/// The way out of the stand-in's interrupt passes for operations too, and is up to 8% of [`PERIOD`].
/// Where the number of operations matters, the period is four times as long.
const LONG_PERIOD: &str = "--mem --spe-period 65536 --raw";
const MANY_CALLS: u32 = 4 * CALLS;

/// Of 20 operations: 8 L1 loads (one with a TLB miss), 2 L2 loads, 4 stores, 2 branches (one
/// missed), and 4 that SPE's filters drop.
const OWN: &str = "1111111t22ssssbmoooo";
const CALLEE: [(&str, &str); 2] = [("prandom_u32_state", "ddd3"), ("bpf_user_rnd_u32", "p")];

fn plant_for_caller() {
    standin::plant("r", &[("caller", OWN), CALLEE[0], CALLEE[1]]).unwrap();
}

fn estimate(results: &Results, id: u32, event: &str, scope: &str) -> f64 {
    results.scoped(id, event, scope).count.unwrap()
}

fn assert_own_mix(results: &Results, id: u32) {
    let own = |event| estimate(results, id, event, "self");
    let l1 = own("mem-l1");
    for (event, share) in
        [("mem-l2", 2.0), ("spe-stores", 4.0), ("spe-tlb-misses", 1.0), ("spe-branch-misses", 1.0)]
    {
        assert_near(own(event) / l1, share / 8.0, 0.01);
    }
    for level in ["llc", "peer", "dram", "remote", "io", "beyond-l1", "unknown"] {
        assert_eq!(
            results.scoped(id, &format!("mem-{level}"), "self").raw_count,
            Some(0),
            "{level}"
        );
    }
    assert_near(own("latency-l1"), 4.0, 1e-6);
    assert_near(own("latency-l2"), 12.0, 1e-6);
    assert_eq!(results.scoped(id, "mem-l1", "self").status, "ok");
}

#[test]
fn a_target_without_callees_has_its_planted_mix_and_a_total_equal_to_self() {
    let (program, id) = load("leaf_of_2000_instructions");
    standin::plant("r", &[("leaf_of_2000_instructions", OWN)]).unwrap();
    let results = stat_during(&format!("-b {id} {LONG_PERIOD} -I 50 --summary"), |_| {
        program.run(MANY_CALLS).unwrap();
    });
    assert_own_mix(&results, id);
    // 8 in 20 of its 2,000 instructions.
    assert_near(results.scoped(id, "mem-l1", "self").per_call.unwrap(), 800.0, 80.0);
    assert_eq!(results.intervals(id, "mem-l1").iter().sum::<u64>(), results.count(id, "mem-l1"));

    let figures = |scope| {
        let rows = results.rows.iter().filter(|row| {
            row.scope == scope
                && ["mem-", "lat", "spe-"].iter().any(|kind| row.event.starts_with(kind))
        });
        rows.map(|row| (&row.event, row.count, row.raw_count, row.error)).collect::<Vec<_>>()
    };
    assert_eq!(figures("self"), figures("total"));
}

#[test]
fn a_callee_has_its_planted_mix_and_a_busy_bystander_stays_out() {
    let ((program, id), (bystander, _)) = (load("caller"), load("bystander"));
    plant_for_caller();
    let count = |flags: &str| {
        stat_during(&format!("-b {id} {PERIOD} {flags}"), |_| program.run(CALLS).unwrap())
    };
    let alone = count("");

    // The bystander runs the same helper on the same CPU. Without context packets, only the
    // windows keep it out.
    let done = AtomicBool::new(false);
    standin::set("context", "0").unwrap();
    let crowded = stat_during(&format!("-b {id} {PERIOD} -e cpu-clock"), |_| {
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    bystander.run(100).unwrap();
                }
            });
            program.run(CALLS).unwrap();
            done.store(true, Ordering::Relaxed);
        });
    });
    standin::set("context", "1").unwrap();

    for results in [&alone, &crowded] {
        assert_own_mix(results, id);
        let total = |event| estimate(results, id, event, "total");
        assert_near(total("mem-l1"), estimate(results, id, "mem-l1", "self"), 0.0);
        assert_near(total("mem-llc") / total("mem-dram"), 1.0 / 3.0, 0.12);
        assert_near(total("latency-dram"), 300.0, 1e-6);
        assert!(total("mem-peer") > 0.0);
        let leak = total("mem-remote") / (total("mem-dram") + total("mem-llc") + total("mem-peer"));
        crate::agent::tell(&format!("(leak {:.1}%) ", 100.0 * leak));
        assert!(leak < 0.05, "the hook or the bystander leaked in");
    }
    let [alone, crowded] = [&alone, &crowded].map(|results| results.total(id, "mem-dram"));
    // Twice the 95% margin, which chance exceeds once in 10,000 runs.
    assert_near(
        crowded.count.unwrap(),
        alone.count.unwrap(),
        2.0 * alone.error.unwrap().hypot(crowded.error.unwrap()),
    );
    assert!(alone.error.unwrap() < 0.2 * alone.count.unwrap(), "{alone:?}");
}

#[test]
fn the_total_accounts_for_all_instructions_that_the_counter_saw() {
    let (program, id) = load("caller");
    standin::plant("1", &[]).unwrap();
    let count = |flags| {
        stat_during(&format!("-b {id} -e instructions {flags}"), |_| {
            program.run(MANY_CALLS).unwrap();
        })
    };
    let instructions = count("--no-mem").per_call(id, "instructions");
    let sampled = count(LONG_PERIOD);
    assert_near(sampled.per_call(id, "mem-l1"), instructions, 0.1 * instructions);
    assert!(
        sampled.total(id, "mem-l1").observed_pct.unwrap() < 100.0,
        "every call logged a window"
    );
}

#[test]
fn the_callee_behind_the_slowest_loads_is_named() {
    let (program, id) = load("caller");
    plant_for_caller();
    let agent = Running::start(&format!("-b {id} {PERIOD}"));
    program.run(CALLS).unwrap();
    assert_contains(&agent.finish().2, "slowest loads in  prandom_u32_state: ");
}

#[test]
fn a_trampoline_without_a_symbol_is_warned_of() {
    let (_program, id) = load("caller");
    let switch = "/proc/sys/net/core/bpf_jit_kallsyms";
    let (_, text) = succeed(&format!(
        "echo 0 >{switch}; spe-agent stat -b {id} --mem --timeout 10; echo 1 >{switch}"
    ));
    assert_contains(&text, "may have no total: net.core.bpf_jit_kallsyms is off");
}

#[test]
fn a_few_samples_are_marked() {
    let (program, id) = load("leaf_of_2000_instructions");
    standin::plant("1", &[]).unwrap();
    let results = stat_during(&format!("-b {id} {PERIOD}"), |_| program.run(100).unwrap());
    let row = results.scoped(id, "mem-l1", "self");
    assert!((1..100).contains(&row.raw_count.unwrap()), "{row:?}");
    assert_eq!(row.status, "few-samples");
}

#[test]
fn a_minimum_latency_drops_the_fast_loads_and_says_so() {
    let (program, id) = load("leaf_of_2000_instructions");
    standin::plant("1d", &[]).unwrap();
    let results = stat_during(&format!("-b {id} {PERIOD} --spe-min-latency 50"), |_| {
        program.run(5000).unwrap();
    });
    assert_eq!(results.count(id, "mem-l1"), 0);
    assert!(results.count(id, "mem-dram") > 0);
    assert_eq!(results.total(id, "mem-dram").status, "filtered");
}

#[test]
fn programs_that_probes_cannot_see_still_get_their_own_loads() {
    let dispatcher = Loaded::new("dispatcher").unwrap();
    let (first, bare) = (dispatcher.program().unwrap(), Program::without_btf(2000).unwrap());
    let (next, next_id) = load("caller");
    dispatcher.jump_to(&next).unwrap();
    let (first_id, bare_id) = (first.id().unwrap(), bare.id().unwrap());
    standin::plant("1", &[("caller", "2"), ("bare", "d")]).unwrap();

    let results = stat_during(&format!("-b {first_id},{next_id},{bare_id} {PERIOD}"), |_| {
        // In one long run, a call that takes a whole part of the period keeps step with the samples.
        for _ in 0..50 {
            first.run(200).unwrap();
            bare.run(200).unwrap();
        }
    });
    let operations = 2000.0 * 10_000.0;
    assert_near(estimate(&results, next_id, "mem-l2", "self"), operations, 0.2 * operations);
    assert_near(estimate(&results, bare_id, "mem-dram", "self"), operations, 0.2 * operations);
    assert_eq!(results.total(next_id, "mem-l2").count, None);
    assert_near(estimate(&results, first_id, "mem-l2", "total"), operations, 0.3 * operations);
}

#[test]
fn perfs_formats_have_memory_rows_only_on_request() {
    let (_program, id) = load("short");
    let rows = |flags| succeed(&format!("spe-agent stat -b {id} -x, --timeout 10 {flags}")).1;
    assert!(!rows("").contains("mem-l1"));
    assert_contains(&rows("--mem"), ",mem-l1:self,");
}
