//! Ordinary samples.

use std::fs;

use recording::{Event, Layout, ReadFormat, Recording, Sample, SampleType, Sideband};

use crate::{
    captures,
    scene::{APP, CODE, OTHER, Scene, function, ms, shop},
};

const MEMORY: SampleType = SampleType::PER_CPU
    .union(SampleType::PERIOD)
    .union(SampleType::ADDR)
    .union(SampleType::DATA_SRC)
    .union(SampleType::PHYS_ADDR);

/// The fields of `perf_mem_data_src`.
const LOAD: u64 = 2;
const STORE: u64 = 4;
const HIT: u64 = 2 << 5;
const MISS: u64 = 4 << 5;
const L1: u64 = 8 << 5;
const L2: u64 = 0x20 << 5;
const L3: u64 = 0x40 << 5;
const LOCAL_RAM: u64 = 0x80 << 5;
const REMOTE_RAM: u64 = 0x100 << 5;
const IO: u64 = 0x1000 << 5;
const NO_LEVEL: u64 = 1 << 5;
const SNOOP_HIT_MODIFIED: u64 = 0x10 << 19;
const TLB_MISS: u64 = 4 << 26;
const REMOTE: u64 = 1 << 37;
const PEER: u64 = 2 << 38;

const fn level_number(number: u64) -> u64 {
    number << 33
}

fn app(events: Vec<Event>) -> Scene {
    let mut scene = Scene::of(Recording::new(2, events));
    scene.running(APP, "app", &["main", "work"]);
    scene
}

fn sample(at: u64, place: u64) -> Sample {
    let (stamp, pc) = (APP.at(ms(at)), function(CODE, place));
    Sample { stamp, pc, period: 1000, data_address: at, ..Sample::default() }
}

#[test]
fn samples_meet_the_sideband_in_order_of_time() {
    let mut scene = app(vec![Event::hardware("cycles", 0, MEMORY)]);
    let program = scene.install("/bin/next", &["next_main"], CODE);
    scene.recording.sample(&Sample { data_source: LOAD, ..sample(20, 0) });
    scene.recording.end_round();
    scene.tell(APP, 15, &Sideband::Exec(b"next"));
    scene.tell(APP, 16, &Sideband::Mmap2(program));
    scene.recording.sample(&Sample { data_source: LOAD, ..sample(10, 0) });
    let report = scene.report_every_way("--sort daddr,comm,sym");
    assert_eq!(report.rows("daddr,comm,sym"), ["0x14 next next_main", "0xa app main"]);
}

#[test]
fn a_data_source_gives_a_level() {
    let sources = [
        (LOAD | HIT | L1, "l1"),
        (LOAD | HIT | L2, "l2"),
        (LOAD | HIT | L3, "llc"),
        (LOAD | HIT | L3 | SNOOP_HIT_MODIFIED, "peer"),
        (LOAD | HIT | L2 | level_number(2) | PEER, "peer"),
        (LOAD | HIT | LOCAL_RAM, "dram"),
        (LOAD | HIT | REMOTE_RAM, "remote"),
        (LOAD | HIT | IO, "io"),
        (LOAD | MISS | L1, "beyond-l1"),
        (LOAD | MISS | L3, "beyond-l1"),
        (LOAD | NO_LEVEL | level_number(15), "unknown"),
        (LOAD | HIT | level_number(2), "l2"),
        (LOAD | HIT | level_number(13), "dram"),
        (LOAD | HIT | level_number(13) | REMOTE, "remote"),
        (STORE | HIT | L1, "store"),
    ];
    let mut scene = app(vec![Event::hardware("mem-loads", 0, MEMORY)]);
    let mut expected = Vec::new();
    for (at, (data_source, level)) in (0x10..).zip(sources) {
        scene.recording.sample(&Sample { data_source, ..sample(at, 0) });
        expected.push(format!("{at:#x} {level}"));
    }
    let report = scene.report("--sort daddr,mem");
    assert_eq!(report.rows("daddr,mem"), expected);
    assert_eq!(report.totals("records,samples,loads,stores,levels/peer"), "0 15 14 1 2");
}

/// The report of two samples, whose event has these fields besides those of `MEMORY`.
#[track_caller]
fn assert_read_past(event: Event) {
    let description = format!("{event:?}");
    let mut scene = app(vec![event]);
    for (at, total) in [(10, 1000), (20, 2000)] {
        scene.recording.sample(&Sample {
            stamp: APP.at(ms(at)).on(1),
            data_address: 0x7000,
            physical_address: 0x9000,
            data_source: LOAD | HIT | L2 | TLB_MISS,
            weight: 33,
            counts: vec![total],
            ..sample(at, 1)
        });
    }
    // It shows that the fields that end a record of the sideband are found too.
    scene.tell(APP, 15, &Sideband::Name(b"later"));
    let keys = "comm,tid,cpu,sym,mem,tlb,daddr,paddr";
    let report = scene.report(&format!("--sort {keys}"));
    let row = |name| format!("{name} 100 1 work l2 miss 0x7000 0x9000 33.0 1000");
    let rows = report.rows(&format!("{keys},mean_latency,sampled/loads/period"));
    assert_eq!(rows, ["app", "later"].map(row), "{description}");
}

fn loads(fields: SampleType) -> Event {
    let weight =
        if fields.contains(SampleType::WEIGHT_STRUCT) { fields } else { SampleType::WEIGHT };
    Event::hardware("loads", 0, MEMORY | fields | weight)
}

#[test]
fn each_field_of_a_sample_is_stepped_over() {
    for field in (SampleType::all() - MEMORY).iter() {
        assert_read_past(loads(field));
    }
}

#[test]
fn all_fields_at_once() {
    for weight in [SampleType::WEIGHT, SampleType::WEIGHT_STRUCT] {
        assert_read_past(Event { branch_index: true, ..loads(SampleType::all() - weight) });
    }
}

/// This checks the writer's order of fields.
#[test]
fn perf_reads_all_fields_as_they_were_meant() {
    let Some(mut perf) = recording::installed("perf") else { return };
    let event = loads(SampleType::all() - SampleType::WEIGHT);
    let mut scene =
        app(vec![Event { branch_index: true, read_format: ReadFormat::all(), ..event }]);
    let planted =
        Sample { physical_address: 0x9000, weight: 33, counts: vec![700], ..sample(10, 1) };
    scene.recording.sample(&planted);
    let path = scene.folder.path().join("pipe.data");
    fs::write(&path, scene.recording.encode(Layout::PIPE).bytes).unwrap();
    perf.args([
        "script",
        "-G",
        "-F",
        "comm,time,period,addr,weight,phys_addr,code_page_size",
        "-i",
    ]);
    let text = captures::lines(perf.arg(path)).join(" ");
    let fields: Vec<_> = text.split_whitespace().collect();
    assert_eq!(fields, ["app", "100.010000:", "700", "a", "33", "9000", "4K"]);
}

#[test]
fn counter_values_in_every_format() {
    for bits in 0..=ReadFormat::all().bits() {
        let read_format = ReadFormat::from_bits_retain(bits) | ReadFormat::ID;
        assert_read_past(Event { read_format, ..loads(SampleType::READ) });
    }
}

#[test]
fn fields_that_a_sample_lacks_are_unknown() {
    let event = Event::hardware("cycles", 0, SampleType::IP | SampleType::TID);
    let mut scene = app(vec![Event { sample_id_all: false, period: 50, ..event }]);
    scene.recording.sample(&sample(10, 1));
    let keys = "sym,cpu,mem,tlb,daddr,paddr";
    let report = scene.report_every_way(&format!("--sort {keys}"));
    assert_eq!(
        report.rows(&format!("{keys},loads,mean_latency,sampled/cycles/period")),
        ["work null other none null null 0 null 50"]
    );
}

#[test]
fn events_are_told_apart_by_either_kind_of_id() {
    let plain = (SampleType::PER_CPU | SampleType::PERIOD) - SampleType::IDENTIFIER;
    let identified = plain | SampleType::IDENTIFIER;
    for fields in [[plain | SampleType::ID; 2], [identified, identified | MEMORY | SampleType::ID]]
    {
        let events = vec![
            Event::hardware("cycles", 0, fields[0]),
            Event::hardware("instructions", 1, fields[1]),
        ];
        let mut scene = app(events);
        for (event, place, period) in [(0, 0, 900), (1, 0, 5), (0, 1, 10), (0, 1, 20), (1, 1, 70)] {
            scene.recording.sample(&Sample { event, period, ..sample(10, place) });
        }
        let columns =
            "sym,sampled/cycles/samples,sampled/cycles/period,sampled/instructions/period";
        let ranked = |flags| scene.report_every_way(flags).ranked(columns);
        assert_eq!(ranked("-e cycles"), ["main 1 900 5", "work 2 30 70"]);
        assert_eq!(ranked("-e instructions"), ["work 2 30 70", "main 1 900 5"]);
    }
}

/// `perf record -e '{cycles,instructions}:S'`: the leader's samples carry both running totals.
#[test]
fn a_group_that_is_read_gives_each_member_its_increase_on_that_cpu() {
    let member = |(config, name)| Event {
        read_format: ReadFormat::ID | ReadFormat::GROUP,
        ..Event::hardware(name, config, SampleType::PER_CPU | SampleType::PERIOD | SampleType::READ)
    };
    let mut scene = app([(0, "cycles"), (1, "instructions")].map(member).into());
    scene.recording.group();
    for (at, cpu, place, counts) in [
        (10, 0, 0, [1000, 300]),
        (30, 0, 1, [2100, 2300]),
        (20, 1, 1, [900, 50]),
        (40, 1, 0, [1900, 57]),
    ] {
        let stamp = APP.at(ms(at)).on(cpu);
        scene.recording.sample(&Sample { stamp, counts: counts.into(), ..sample(at, place) });
    }
    let columns = "sym,sampled/cycles/period,sampled/instructions/period";
    assert_eq!(scene.report_every_way("").rows(columns), ["main 2000 307", "work 2000 2050"]);
    // What a filter leaves out must not be added to the next sample.
    assert_eq!(scene.report("--symbol work").rows(columns), ["work 2000 2050"]);
    let text = scene.run("").text().to_owned();
    assert!(
        text.lines().any(|line| line.contains("cycles") && line.contains("instructions")),
        "{text}"
    );
}

#[test]
fn samples_and_spe_records_share_rows() {
    let mut scene = shop();
    scene.recording.events[1] = Event::hardware("cycles", 0, SampleType::PER_CPU);
    let stamp = OTHER.at(ms(120));
    scene.recording.sample(&Sample { event: 1, stamp, ..sample(0, 1) });
    let report = scene.report_every_way("--sort comm");
    assert_eq!(report.rows("comm,records,samples"), ["shop 3 0", "store 5 1", "worker 4 0"]);
}
