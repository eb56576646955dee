//! Records and sideband meet in order of time, whatever their order in the file.

use recording::{Clock, Layout, Ring, Sideband, Task, Wrap};

use crate::{
    run::Via,
    scene::{APP, CODE, OTHER, Scene, function, ms},
};

const MAIN: u64 = function(CODE, 0);

fn rename(scene: &mut Scene, at: u64, cpu: u32, name: &str) {
    scene.recording.push(APP.at(ms(at)).on(cpu), &Sideband::Name(name.as_bytes()));
}

fn app(clock: Clock) -> Scene {
    let mut scene = Scene::with_clock(clock);
    scene.running(APP, "first", &["main"]);
    scene
}

#[test]
fn sideband_of_several_cpus_is_merged() {
    let mut scene = app(Clock::TYPICAL);
    rename(&mut scene, 35, 0, "fourth");
    rename(&mut scene, 15, 1, "second");
    scene.recording.end_round();
    rename(&mut scene, 25, 2, "third");
    scene.loads_of(APP, 0, &[(10, MAIN), (30, MAIN)]);
    scene.loads_of(APP, 1, &[(20, MAIN), (40, MAIN)]);
    assert_eq!(scene.timeline("comm"), ["10 first", "20 second", "30 third", "40 fourth"]);
}

#[test]
fn sideband_may_come_a_round_after_its_payload() {
    let mut scene = app(Clock::TYPICAL);
    scene.loads_of(APP, 0, &[(10, MAIN), (20, MAIN)]);
    scene.recording.end_round();
    rename(&mut scene, 15, 1, "second");
    scene.recording.end_round();
    assert_eq!(scene.timeline("comm"), ["10 first", "20 second"]);
}

/// A quiet CPU's ring is written only when the recording ends.
#[test]
fn a_payload_may_come_many_rounds_late() {
    let mut scene = app(Clock::TYPICAL);
    scene.running(OTHER, "busy", &["spin"]);
    scene.switch(Task::IDLE.at(ms(5)).on(1), APP);
    let program = scene.install("/bin/second", &["second_main"], CODE);
    scene.tell(APP, 15, &Sideband::Exec(b"second"));
    scene.tell(APP, 16, &Sideband::Mmap2(program));
    scene.tell(APP, 25, &Sideband::Exit);
    scene.switch(APP.at(ms(26)).on(1), Task::IDLE);
    for round in 1..=200 {
        scene.loads_of(OTHER, 0, &[(round * 1000, MAIN)]);
        scene.tell(OTHER, round * 1000 + 1, &Sideband::Name(b"busy"));
        scene.recording.end_round();
    }
    scene.anonymous_loads(Ring::Cpu(1), &[10, 20]);
    assert_eq!(
        scene.timeline("comm,sym")[..3],
        ["10 first main", "20 second second_main", "1000 busy spin"]
    );
}

/// Whatever is forgotten to save memory must not be what a late payload needs.
#[test]
fn a_late_payload_outlasts_thousands_of_processes() {
    let mut scene = app(Clock::TYPICAL);
    scene.running(OTHER, "busy", &["spin"]);
    scene.switch(Task::IDLE.at(ms(5)).on(1), APP);
    scene.tell(APP, 15, &Sideband::Exit);
    scene.switch(APP.at(ms(16)).on(1), Task::IDLE);
    for at in (20..200_000).step_by(10) {
        scene.tell(OTHER, at, &Sideband::Fork { child: APP });
        scene.switch(OTHER.at(ms(at + 1)), APP);
        scene.loads_of(APP, 0, &[(at + 2, MAIN)]);
        scene.tell(APP, at + 3, &Sideband::Exit);
        scene.switch(APP.at(ms(at + 4)), OTHER);
        scene.recording.end_round();
    }
    scene.anonymous_loads(Ring::Cpu(1), &[10]);
    for delivery in [(Layout::FILE, Via::Path), (Layout::PIPE, Via::Stdin)] {
        let report = scene.run_as(delivery, "--format json").report();
        assert_eq!(report.rows("comm,sym,records"), ["busy spin 19998", "first main 1"]);
    }
}

#[test]
fn sideband_may_come_after_a_round_of_many_megabytes() {
    let mut scene = app(Clock::TYPICAL);
    for cpu in 0..4 {
        let records = [10, 20].map(|at| scene.load(at, MAIN).of(APP.tid).encode().repeat(50_000));
        scene.recording.payload(Ring::Cpu(cpu), records.concat());
    }
    scene.recording.end_round();
    rename(&mut scene, 15, 0, "second");
    for delivery in [(Layout::FILE, Via::Path), (Layout::PIPE, Via::Stdin)] {
        let report = scene.run_as(delivery, "--format json").report();
        assert_eq!(report.rows("comm,records"), ["first 200000", "second 200000"], "{delivery:?}");
    }
}

#[test]
fn a_file_without_rounds_is_sorted_whole() {
    let mut scene = app(Clock::TYPICAL);
    for at in 0..100 {
        scene.loads_of(APP, 0, &[(10 + 2 * at, MAIN)]);
    }
    rename(&mut scene, 11, 0, "second");
    assert_eq!(scene.timeline("comm")[..2], ["10 first", "12 second"]);
}

#[test]
fn one_tick_tells_before_from_after() {
    let mut scene = app(Clock::TYPICAL);
    rename(&mut scene, 15, 0, "second");
    let tick = scene.clock.ticks(ms(15));
    let records = [(1, tick - 1), (2, tick + 1)]
        .map(|(label, tick)| scene.load(label, MAIN).at_tick(tick).of(APP.tid));
    scene.recording.records(Ring::Cpu(0), records);
    assert_eq!(scene.timeline("comm"), ["1 first", "2 second"]);
}

#[track_caller]
fn assert_converted(clock: Clock) {
    let mut scene = app(clock);
    rename(&mut scene, 15, 0, "second");
    rename(&mut scene, 25, 0, "third");
    scene.loads_of(APP, 0, &[(10, MAIN), (20, MAIN), (30, MAIN)]);
    assert_eq!(scene.timeline("comm"), ["10 first", "20 second", "30 third"]);
    let times = scene.report("--header").totals("header/first_sample_time,header/last_sample_time");
    assert_eq!(times, "100.01 100.03");
}

#[test]
fn the_old_form_of_the_conversion() {
    assert_converted(Clock { wrap: None, ..Clock::TYPICAL });
}

#[test]
fn a_timer_that_started_after_the_kernel() {
    assert_converted(Clock { zero: 7_000_000_000, ..Clock::TYPICAL });
}

#[test]
fn a_product_of_more_than_64_bits() {
    assert_converted(Clock { tick: 1, zero: -(1 << 55), ..Clock::TYPICAL });
}

#[test]
fn a_short_timer_that_wraps_during_the_recording() {
    let (bits, wrapped_at) = (32, 3 << 32);
    let wrap = Some(Wrap { epoch: wrapped_at - 1_000_000, bits });
    let clock = Clock { tick: 40, zero: ms(18) as i64 - 40 * wrapped_at as i64, wrap };
    assert!(clock.ticks(ms(20)) < clock.ticks(ms(10)));
    assert_converted(clock);
}
