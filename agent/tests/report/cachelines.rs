//! `--sort cacheline`.

use std::iter::repeat_n;

use recording::{
    Event, Level, Mapping, Operation, Record, Recording, Ring, Sample, SampleType, Sideband,
};

use crate::{
    captures,
    program::{Program, line_of},
    scene::{APP, CODE, Scene, function, ms, shop},
};

const STOLEN: Operation = Operation::load(Level::Peer);

/// Two threads count side by side, and two take one lock. Another line is busier, and uncontended.
fn sharers(counter_latency: u16, lock_latency: u16) -> Program {
    let mut program = Program::new();
    program.plant(
        APP,
        5000,
        program.record("at_sum", "weights", Operation::load(Level::Dram), 300),
    );
    for (thread, counter) in [(101, "left"), (102, "right")] {
        let task = APP.thread(thread);
        program.plant(task, 20, program.record("at_count", counter, STOLEN, counter_latency));
        program.plant(task, 7, program.record("at_count", counter, Operation::Store, 1));
    }
    for (thread, level) in [(103, Level::Peer), (104, Level::Remote)] {
        let add = program.record("at_lock", "lock", Operation::load(level), lock_latency);
        program.plant(APP.thread(thread), 30, Record { is_atomic: true, ..add });
    }
    program
}

#[test]
fn false_sharing_is_the_top_line() {
    let program = sharers(200, 100);
    let report = program.report("--sort cacheline");
    let [counters, lock] = ["left", "lock"].map(|name| program.address(name));
    let [count, take] = ["HERE(at_count)", "HERE(at_lock)"].map(line_of);
    assert_eq!(
        report.ranked(
            "cacheline,sharing,offset,data,sym,line,readers,writers,cpus,peer,remote,lost_cycles"
        ),
        [
            format!("{counters:#x} false 0 counters [app] count {count} 101 101 1 20 0 4000"),
            format!("{counters:#x} false 8 counters [app] count {count} 102 102 2 20 0 4000"),
            format!("{lock:#x} true 0 lock [app] take {take} 103,104 103,104 0,3 30 30 6000"),
        ]
    );
    assert_eq!(
        report.totals("records,contention/cachelines,contention/lost_cycles"),
        "5114 2 14000"
    );
    assert_eq!(program.report("--sort cacheline --rank samples").ranked("data")[0], "lock [app]");
}

#[test]
fn true_sharing_is_the_top_line() {
    let report = sharers(100, 200).report("--sort cacheline,sym --limit 1");
    assert_eq!(report.ranked("data,sharing,cacheline_contended"), ["lock [app] true 60"]);
}

#[test]
fn without_the_writer_the_sharing_is_unknown() {
    let report = sharers(200, 100).report("--sort cacheline --tid 101,103 -S count");
    assert_eq!(report.ranked("data,sharing,sharing_unknown"), ["counters [app] unknown no-writer"]);
}

/// Its names would steer a terminal and a spreadsheet.
fn fixed() -> Scene {
    let mut scene = Scene::new();
    scene.running(APP, "app", &["=write", "read\x1b[2J"]);
    scene.recording.synthesize(APP, &Sideband::Mmap2(Mapping::data(0x7000..0x8000, "[heap]")));
    for (thread, count, place, data_address, operation) in [
        (101, 1200, 0, 0x7040, Operation::Store),
        (102, 30, 1, 0x7078, STOLEN),
        (103, 9, 1, 0x7078, Operation::load(Level::L1)),
        (102, 10, 1, 0x7100, Operation::load(Level::Remote)),
    ] {
        scene.recording.synthesize(APP, &Sideband::Fork { child: APP.thread(thread) });
        let record = scene.load(10, function(CODE, place)).of(thread);
        let record = Record { operation, data_address, latency: 150, ..record };
        scene.recording.records(Ring::Cpu(thread % 4), repeat_n(record, count));
    }
    scene
}

#[test]
fn text() {
    insta::assert_snapshot!(fixed().run("--sort cacheline").text());
}

#[test]
fn csv() {
    insta::assert_snapshot!(fixed().run("--sort cacheline --format csv").text());
}

#[test]
fn no_contention_is_no_error() {
    let scene = shop();
    let flags = "--sort cacheline --pid 100 --format";
    assert!(scene.run(&format!("{flags} text")).text().contains("no sampled load"));
    assert_eq!(scene.run(&format!("{flags} csv")).text().lines().count(), 1);
    assert_eq!(scene.run(&format!("{flags} json")).report().totals("rows,loads"), "[] 4");
}

#[test]
fn what_there_was_no_room_for_is_told() {
    let mut scene = fixed();
    let record = scene.load(20, function(CODE, 0)).of(101);
    let sweep = (0..150_000).map(|line| Record { data_address: 0x1000_0000 + 64 * line, ..record });
    scene.recording.records(Ring::Cpu(1), sweep);
    let report = scene.report("--sort cacheline");
    assert_eq!(report.ranked("sharing,stores,peer"), ["false 1200 0", "false 0 30", "unknown 0 0"]);
    assert_eq!(report.totals("contention/dropped/contended"), "0");
    assert!(report.stderr.contains("too many cache lines"), "{}", report.stderr);
}

/// On x86 only a line that was modified counts, and not another socket's memory or a clean copy.
#[test]
fn ordinary_samples_rank_as_in_perf_c2c() {
    const LOAD_HIT: u64 = 2 | 2 << 5;
    const L3: u64 = 0x40 << 5;
    const MODIFIED: u64 = 0x10 << 19;
    let fields = SampleType::PER_CPU | SampleType::ADDR | SampleType::DATA_SRC | SampleType::WEIGHT;
    let event = Event::hardware("mem-loads", 0, fields | SampleType::PERIOD);
    // perf may die of SIGPIPE unless addr2line can read the file.
    let program = Program::built(Scene::of(Recording::new(2, vec![event])), "-g").mapped(|_| true);
    let (pc, mut scene) = (program.address("at_sum"), program.scene);
    scene.recording.describe_node();
    scene.recording.synthesize(APP, &Sideband::Mmap2(Mapping::data(0x7000..0x8000, "//anon")));
    for (count, data_address, source) in [
        (3, 0x7000, L3 | MODIFIED),
        (5, 0x7048, L3 | MODIFIED),
        (2, 0x7080, L3 | MODIFIED),
        (4, 0x7080, 0x400 << 5 | MODIFIED),
        (9, 0x70c0, 0x100 << 5),
        (9, 0x7100, L3 | 1 << 38),
    ] {
        let (stamp, data_source) = (APP.at(ms(1)), LOAD_HIT | source);
        let sample = Sample {
            stamp,
            pc,
            data_address,
            data_source,
            weight: 90,
            period: 1,
            ..Sample::default()
        };
        (0..count).for_each(|_| scene.recording.sample(&sample));
    }
    let ours = scene.report("--sort cacheline --rank samples").ranked("cacheline,peer,remote");
    assert_eq!(ours, ["0x7080 2 4", "0x7040 5 0", "0x7000 3 0"]);

    let Some(mut perf) = recording::installed("perf") else { return };
    let folder = scene.folder.path();
    perf.args("c2c report --stdio -d tot -i input".split(' '))
        .current_dir(folder)
        .env("HOME", folder);
    let lines = captures::lines(&mut perf);
    let table = lines.iter().take_while(|line| !line.contains("Pareto"));
    let rows = table.map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows = rows.filter(|words| words.get(1).is_some_and(|word| word.starts_with("0x")));
    let theirs: Vec<_> =
        rows.map(|words| format!("{} {} {}", words[1], words[6], words[7])).collect();
    assert_eq!(ours, theirs, "{}", lines.join("\n"));
}
