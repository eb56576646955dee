//! No change to a valid recording makes the program crash, hang or invent records.

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};
use recording::{Encoded, Event, Layout, ReadFormat, Sample, SampleType, Sideband};

use crate::{
    cuts::{records_before, rounds},
    run::{Folder, Outcome, Via, run},
    scene::{APP, CODE, KERNEL, OTHER, Scene, deliveries, ms, shop},
};

const RECORDS: u64 = 12;
const VIEWS: [&str; 7] = [
    "--header",
    "--sort comm,pid,tid,cpu,dso,sym,pc,mem,tlb,daddr,paddr",
    "-I 10 --sort mem",
    "--time 10%-90%",
    "--sort line,data,caller",
    "--sort cacheline",
    "--parent . --rank latency",
];
const EXTREMES: [u64; 7] = [0, 1, 0xffff_ffff, 1 << 40, 1 << 63, u64::MAX - 7, u64::MAX];

/// It has every kind of record.
fn varied() -> Scene {
    let mut scene = shop();
    let event = Event::hardware("cycles", 0, SampleType::all() - SampleType::WEIGHT);
    scene.recording.events.push(Event { read_format: ReadFormat::all(), ..event });
    let stamp = APP.at(ms(120));
    scene.recording.sample(&Sample {
        event: 2,
        stamp,
        pc: CODE,
        counts: vec![9],
        ..Sample::default()
    });
    scene.switch(stamp, OTHER);
    let program = KERNEL - 64..KERNEL;
    for sideband in [
        Sideband::BpfLoad(program.clone(), "bpf_prog_1"),
        Sideband::BpfUnload(program, "bpf_prog_1"),
        Sideband::Exec(b"next"),
        Sideband::Lost(1),
        Sideband::Exit,
    ] {
        scene.tell(APP, 50, &sideband);
    }
    scene
}

/// Either a report or an error will do.
#[track_caller]
fn records_of(outcome: Outcome) -> u64 {
    if outcome.status == Some(1) {
        outcome.error();
        return 0;
    }
    outcome.report().count("records")
}

fn survives(folder: &Folder, bytes: &[u8], via: Via, view: &str) -> u64 {
    records_of(folder.run(
        bytes,
        via,
        &format!("--format json --symfs . --kallsyms kallsyms {view}"),
    ))
}

/// Sizes, offsets and counts all lie on whole words, and the AUX payloads have none.
#[test]
fn any_word_of_a_file_may_be_huge() {
    let scene = rounds();
    let Encoded { bytes, records, .. } = scene.recording.encode(Layout::FILE);
    let data_end = records.last().unwrap().end;
    let places = (8..records[3].start + 48).chain(data_end..data_end + 160).step_by(8);
    for (place, via) in places.zip(Via::BOTH.into_iter().cycle()) {
        for value in [1_u64 << 40, u64::MAX] {
            let mut bytes = bytes.clone();
            bytes[place..][..8].copy_from_slice(&value.to_le_bytes());
            println!("{value:#x} at {place}");
            assert!(survives(&scene.folder, &bytes, via, "--header") <= RECORDS);
        }
    }
}

fn delivery() -> impl Strategy<Value = (Layout, Via)> {
    select(deliveries().collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    })]

    #[test]
    fn a_cut_anywhere_keeps_the_records_before_it((layout, via) in delivery(), cut: Index) {
        let file = varied().recording.encode(layout);
        let cut = cut.index(file.bytes.len());
        let records = records_of(run(&file.bytes[..cut], via, "--format json"));
        prop_assert_eq!(records, records_before(&file, cut));
    }

    #[test]
    fn changed_bytes(
        (layout, via) in delivery(),
        view in select(&VIEWS),
        changes in prop::collection::vec(any::<(Index, u8)>(), 1..12),
    ) {
        let scene = varied();
        let mut bytes = scene.recording.encode(layout).bytes;
        for (place, value) in changes {
            *place.get_mut(&mut bytes) = value;
        }
        prop_assert!(survives(&scene.folder, &bytes, via, view) <= RECORDS);
    }

    #[test]
    fn extreme_words(
        (layout, via) in delivery(),
        view in select(&VIEWS),
        changes in prop::collection::vec((any::<Index>(), select(&EXTREMES)), 1..4),
    ) {
        let scene = varied();
        let mut bytes = scene.recording.encode(layout).bytes;
        for (place, value) in changes {
            *place.get_mut(bytes.as_chunks_mut().0) = value.to_le_bytes();
        }
        prop_assert!(survives(&scene.folder, &bytes, via, view) <= RECORDS);
    }

    #[test]
    fn a_piece_that_is_missing((layout, via) in delivery(), start: Index, length in 1..200_usize) {
        let scene = varied();
        let mut bytes = scene.recording.encode(layout).bytes;
        let start = start.index(bytes.len() - length);
        bytes.drain(start..start + length);
        prop_assert!(survives(&scene.folder, &bytes, via, "") <= RECORDS);
    }
}
