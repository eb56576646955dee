//! `stat --by` against planted faults, in a guest where the stand-in samples single instructions.

use std::{fs::File, io::Read};

use vm_tests::{standin, two_maps::TwoMaps};

use crate::{
    agent::{Results, Row, Target, assert_near, assert_refused, stat_command, stat_during},
    workload::functions,
};

const FAULTS: &str = include_str!("../workloads/faults.c");
const BY: &str = "--spe-period 16384 --by sym,line,data";

fn line_with(text: &str) -> String {
    format!("faults.c:{}", FAULTS.lines().position(|line| line.contains(text)).unwrap() + 1)
}

pub fn totals<'a>(
    results: &'a Results,
    target: impl Target,
    by: &str,
    event: &str,
) -> Vec<&'a Row> {
    results.parts(target, by, event).into_iter().filter(|row| row.time.is_none()).collect()
}

fn names(rows: Vec<&Row>) -> Vec<&str> {
    rows.into_iter().map(|row| row.key.as_deref().unwrap()).collect()
}

fn ranked<'a>(results: &'a Results, target: impl Target, by: &str) -> Vec<&'a str> {
    names(totals(results, target, by, "latency-lost"))
}

/// Each key divides all of the target's records, in the intervals as in the totals.
#[track_caller]
fn assert_parts_add_up(results: &Results, target: impl Target) {
    for event in ["mem-l1", "mem-l2", "mem-llc", "mem-dram", "spe-stores"] {
        for whole in results.rows(target, event, "total").filter(|it| !it.has_status("in-flight")) {
            for by in ["sym", "line", "data"] {
                let mut parts = results.parts(target, by, event);
                parts.retain(|part| part.time == whole.time);
                let records: u64 = parts.iter().map(|part| part.raw_count.unwrap()).sum();
                assert_eq!(Some(records), whole.raw_count, "{event} by {by} at {:?}", whole.time);
                let estimate: f64 = parts.iter().map(|part| part.count.unwrap()).sum();
                assert_near(estimate, whole.count.unwrap(), 100.0);
            }
        }
    }
}

#[test]
fn a_pointer_chase_leads_though_another_function_has_more_samples() {
    standin::plant("o", &[]).unwrap();
    let target = "handle_request";
    let arguments = format!("{} {BY} -I 20 --summary", functions("faults", &[target]));
    let results = stat_command(&arguments, "faults chase", "done");

    assert_eq!(ranked(&results, target, "sym"), ["sum_orders [faults]", "checksum [faults]"]);
    assert_eq!(ranked(&results, target, "data"), ["[heap]", "request [faults]"]);
    let chase = format!("{} < {}", line_with("The chase."), line_with("order = next_order"));
    assert_eq!(ranked(&results, target, "line")[0], chase);
    assert_eq!(names(totals(&results, target, "line", "mem-dram")), [&chase]);
    let hits = totals(&results, target, "sym", "mem-l1");
    assert!(hits[1].raw_count > results.total(target, "mem-dram").raw_count, "{hits:?}");
    assert_parts_add_up(&results, target);
}

#[test]
fn a_program_misses_in_one_of_two_maps() {
    let maps = TwoMaps::load().unwrap();
    maps.plant().unwrap();
    let program = maps.program().unwrap();
    let id = program.id().unwrap();
    let results = stat_during(&format!("-b {id} {BY}"), |_| program.run(100_000).unwrap());

    let line = |map| format!("two_maps.rs:{}", TwoMaps::line_of(map));
    for (by, misses, hits) in [
        ("data", "map flows".to_owned(), "map hot".to_owned()),
        ("line", line("flows"), line("hot")),
    ] {
        assert_eq!(ranked(&results, id, by)[0], misses);
        assert_eq!(names(totals(&results, id, by, "mem-dram")), [&misses]);
        assert!(names(totals(&results, id, by, "mem-l1")).contains(&&*hits), "{:?}", results.rows);
    }
    assert_eq!(ranked(&results, id, "sym")[0], "two_maps [bpf]");
    assert_parts_add_up(&results, id);
}

#[test]
fn kernel_code_without_debug_information_says_why_it_has_no_line() {
    let target = "get_random_bytes_user";
    standin::plant("1", &[("chacha_permute", "d")]).unwrap();
    let results = stat_during(&format!("-k {target} {BY} -p {}", std::process::id()), |_| {
        File::open("/dev/urandom").unwrap().read_exact(&mut vec![0; 256 << 10]).unwrap();
    });
    assert_eq!(ranked(&results, target, "sym")[0], "chacha_permute");
    assert_eq!(ranked(&results, target, "line")[0], "chacha_permute (no-kernel-image)");
    // The stand-in gives the stack pointer.
    assert_eq!(ranked(&results, target, "data"), ["[kernel]"]);
    assert_parts_add_up(&results, target);
}

#[test]
fn what_cannot_be_shown_is_refused() {
    let target = functions("faults", &["checksum"]);
    assert_refused(&format!("{target} --by line --no-mem"), &["leave out --no-mem"]);
    assert_refused(&format!("{target} --by data -x,"), &["--format csv"]);
}
