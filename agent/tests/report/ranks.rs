//! `--rank`, on the records of `scene::shop`.

use recording::{Event, Recording, Sample, SampleType};

use crate::scene::{APP, CODE, Scene, ms, shop};

#[test]
fn the_latency_lost_leaves_out_hits_in_l1() {
    let scene = shop();
    let report = scene.report_every_way("--sort sym --rank latency");
    assert_eq!(
        report.ranked("sym,lost_cycles"),
        ["copy_page 600", "compact 540", "search 12", "main 0"]
    );
    assert_eq!(report.totals("lost_cycles,rows/1/lost_pct"), "1152 46.875");
    assert_eq!(scene.run("--rank samples").text(), scene.run("").text());
    insta::assert_snapshot!(scene.run("--sort sym --rank Latency").text());
}

#[test]
fn each_interval_has_its_own_shares() {
    let report = shop().report("--sort pid --rank latency -I 60");
    assert_eq!(
        report.ranked("pid,lost_cycles,lost_pct"),
        ["100 12 100.0", "200 1140 100.0", "100 0 0.0"]
    );
}

#[test]
fn without_latencies_nothing_is_known_to_be_lost() {
    let event = Event::hardware("cycles", 0, SampleType::PER_CPU);
    let mut scene = Scene::of(Recording::new(1, vec![event]));
    scene.recording.sample(&Sample { stamp: APP.at(ms(1)), pc: CODE, ..Sample::default() });
    assert_eq!(scene.report("--sort line").ranked("samples,lost_cycles,lost_pct"), ["1 null null"]);
    assert!(scene.run("--rank latency").error().contains("perf mem record"));
    assert!(scene.run("--sort cacheline").error().contains("perf c2c record"));
}

#[test]
fn flags_that_contradict_each_other_are_refused() {
    let scene = shop();
    for (flags, named) in [
        ("-e llc-miss --rank latency", "leave one out"),
        ("--sort cacheline,comm", "split by comm"),
        ("--sort cacheline -I 10", "--time"),
        ("--sort cacheline -e llc-miss", "leave out -e"),
        ("--sort cacheline --format folded", "text, csv or json"),
        ("--format folded -I 10", "--time"),
    ] {
        assert!(scene.run(flags).error().contains(named), "{flags}");
    }
}
