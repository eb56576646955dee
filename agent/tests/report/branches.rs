//! `--sort branch_from,branch_to`, and `--calls`.

use std::iter::repeat_n;

use recording::{Event, Operation, Record, Recording, Ring, Sample, SampleType};

use crate::scene::{APP, CODE, FUNCTION_BYTES, Scene, ms};

const FUNCTIONS: [&str; 3] = ["main", "parse", "copy"];
const MAIN: u64 = CODE;
const PARSE: u64 = CODE + FUNCTION_BYTES;
const COPY: u64 = CODE + 2 * FUNCTION_BYTES;

/// `main` and `parse` call `copy`, which loops and returns.
fn copier() -> Scene {
    let mut scene = Scene::new();
    scene.running(APP, "app", &FUNCTIONS);
    for (count, from, to, missed) in [
        (300, PARSE + 8, Some(COPY), false),
        (100, MAIN + 4, Some(COPY), false),
        (1600, COPY + 16, Some(COPY + 4), false),
        (50, COPY + 16, Some(COPY + 4), true),
        (350, COPY + 20, Some(PARSE + 12), false),
    ] {
        let (operation, load) = (Operation::Branch { missed }, scene.load(10, from));
        let record = Record { operation, target: to, ..load }.of(APP.tid);
        scene.recording.records(Ring::Cpu(0), repeat_n(record, count));
    }
    scene.loads_of(APP, 0, &[(11, PARSE)]);
    scene
}

#[test]
fn spes_edges_rank_by_their_records_or_their_misses() {
    let scene = copier();
    let report = scene.report_every_way("--sort branch_from,branch_to");
    assert_eq!(
        report.ranked("branch_from,branch_to,records"),
        [
            "copy+0x10 copy+0x4 1650",
            "copy+0x14 parse+0xc 350",
            "parse+0x8 copy+0x0 300",
            "main+0x4 copy+0x0 100"
        ]
    );
    assert_eq!(report.count("filtered_out"), 1);
    assert_eq!(
        scene.report("--sort branch_to -e branch-miss").ranked("branch_to,events/branch-miss")[0],
        "copy+0x4 50"
    );
}

#[test]
fn each_entry_of_a_branch_stack_is_an_edge() {
    let fields = SampleType::PER_CPU | SampleType::BRANCH_STACK;
    let mut scene = Scene::of(Recording::new(1, vec![Event::hardware("cycles", 0, fields)]));
    scene.running(APP, "app", &FUNCTIONS);
    for branches in [[[PARSE + 8, COPY, 1], [MAIN + 4, PARSE, 2]], [[PARSE + 8, COPY, 2], [0; 3]]] {
        scene.recording.sample(&Sample {
            stamp: APP.at(ms(1)),
            pc: COPY,
            branches,
            ..Sample::default()
        });
    }
    assert_eq!(
        scene
            .report("--sort branch_from,branch_to")
            .ranked("branch_from,branch_to,samples,events/branch-miss"),
        ["parse+0x8 copy+0x0 2 1", "main+0x4 parse+0x0 1 0"]
    );
    assert!(scene.run("--calls").error().contains("needs SPE"));
}

#[test]
fn calls_are_the_branches_to_a_functions_start_times_the_period() {
    let rows =
        copier().report("--calls").ranked("sym,caller,calls,operations_per_call,call_records");
    // The recording's period is 4,096, and `copy` has 2,000 records of its own.
    assert_eq!(
        rows[..4],
        [
            "copy null 1638400.0 5.0 400",
            "copy parse 1228800.0 null 300",
            "copy main 409600.0 null 100",
            "parse null null null 0"
        ]
    );
    assert!(copier().run("--calls").text().contains("parse 75.0%, main 25.0%"));
}
