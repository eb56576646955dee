//! Which records of `scene::shop` pass each filter.

use recording::{Metadata, Operation, Record, Recording, Ring};

use crate::scene::{Scene, shop};

#[track_caller]
fn assert_pass(cases: &[(&str, &str)]) {
    let scene = shop();
    for (flags, expected) in cases {
        let report = scene.report(&format!("--sort comm {flags}"));
        let rows = report.rows("comm,records");
        assert_eq!(rows.join(", "), *expected, "{flags}");
        let passed: u64 = report.rows("records").iter().map(|n| n.parse::<u64>().unwrap()).sum();
        assert_eq!((report.count("records"), report.count("filtered_out")), (passed, 12 - passed));
    }
}

#[test]
fn by_task_and_cpu() {
    assert_pass(&[
        ("--comm worker", "worker 4"),
        ("--comm shop,store", "shop 3, store 5"),
        ("--comm sho", ""),
        ("--pid 100", "shop 3, worker 4"),
        ("--pid 101", ""),
        ("--tid 101,200", "store 5, worker 4"),
        ("--cpu 1", "store 3, worker 3"),
        ("-C 0,2-3", "shop 3, store 2, worker 1"),
        ("-C 900", ""),
    ]);
}

#[test]
fn by_code_that_is_no_sort_key() {
    assert_pass(&[
        ("--dso shop", "shop 3, worker 4"),
        ("--dso [kernel.kallsyms]", "store 1"),
        ("--dso /bin/store", "store 4"),
        ("--symbol co*", "store 4"),
        ("--symbol main", "shop 2, store 1"),
        ("--symbol search,copy_page", "shop 1, store 1, worker 4"),
    ]);
}

#[test]
fn filters_must_all_pass() {
    assert_pass(&[
        ("--symbol main --dso store", "store 1"),
        ("--pid 100 --cpu 0 --symbol search --time 100.025,", "worker 1"),
    ]);
}

#[test]
fn by_time_with_both_ends_included() {
    assert_pass(&[
        ("--time 100.015,100.045", "shop 1, worker 2"),
        ("--time 100.02,100.04", "shop 1, worker 2"),
        ("--time 100.020000001,100.039999999", "worker 1"),
        ("--time ,100.015", "shop 2"),
        ("--time 100.095,", "store 2"),
        ("--time 99,100.005~100.105,101", "shop 1, store 1"),
        ("--time 5,6", ""),
    ]);
}

/// The records span 110 ms.
#[test]
fn by_share_of_the_time() {
    assert_pass(&[
        ("--time 0%-10%", "shop 2"),
        ("--time 10%/2", "shop 1"),
        ("--time 50%/2", "store 5, worker 1"),
        ("--time 10%/1,10%/10", "shop 2, store 2"),
        ("--time 0%-5%,30%-50%", "shop 1, worker 2"),
        ("--time 0%-100%", "shop 3, store 5, worker 4"),
    ]);
}

#[test]
fn a_share_of_the_time_works_from_a_pipe() {
    assert_eq!(shop().report_every_way("--time 50%/1").totals("records,filtered_out"), "6 6");
}

#[test]
fn the_totals_are_of_what_passes() {
    let report = shop().report("--comm worker");
    assert_eq!(
        report.totals("loads,stores,branches,levels/l2,levels/dram,events/memory"),
        "2 1 1 1 0 3"
    );
}

#[test]
fn a_range_that_cannot_be_is_a_usage_error() {
    let scene = shop();
    for range in ["2,1", "soon", "10%/11", "10%/0", "20%-10%", "0%-101%", "1,2,3", "nan,", "1e400,"]
    {
        let outcome = scene.run(&format!("--time {range}"));
        assert_eq!(outcome.status, Some(2), "{range}: {outcome:?}");
    }
}

#[test]
fn times_cannot_be_asked_of_an_untimed_recording() {
    let mut scene = Scene::of(Recording::of_spe(1, None, Metadata::V1));
    scene.recording.records(Ring::Thread(1), [Record::new(0x1000, Operation::Store)]);
    for flags in ["--time 0%-50%", "-I 10"] {
        assert!(scene.run(flags).error().contains("ts_enable"), "{flags}");
    }
    let report = scene.report("--time 1,2");
    assert!(report.warnings()[0].contains("without a time"), "{report:?}");
    let header =
        scene.report("--header").totals("header/first_sample_time,header/last_sample_time");
    assert_eq!(header, "null null");
}

#[test]
fn flags_as_perfs_users_type_them() {
    let scene = shop();
    let plain = scene.report("--sort sym,mem --symbol search").json;
    let habits =
        "--stdio -n -f --no-children -e instructions -s sym -s mem,sym -S operator<<,search";
    assert_eq!(scene.report(habits).json, plain);
}
