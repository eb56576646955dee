//! Input that is damaged, hostile or of another kind.

use std::{fs, io::Write};

use recording::{AuxFlags, Compression, Kind, Layout, Mapping, Ring, Sideband, record};

use crate::{
    cuts::{assert_warns_of_offset, rounds},
    run::{Folder, Via, report, run},
    scene::{APP, CODE, Scene, image},
};

/// Gives the report of three records, of which `damage` has had the second.
fn with_second_record(damage: impl Fn(&mut Vec<u8>)) -> String {
    let mut scene = Scene::new();
    let mut records = [1, 2, 3].map(|at| scene.load(at, at * CODE).encode().to_vec());
    damage(&mut records[1]);
    scene.recording.payload(Ring::Cpu(0), records.concat());
    let report = scene.report_every_way("--sort pc");
    assert_eq!(report.rows("pc,records"), ["0x400000 1", "0xc00000 1"]);
    assert!(!report.warnings().is_empty());
    report.totals("bad_bytes,damaged_records")
}

#[test]
fn a_bad_byte_costs_its_record_and_makes_none() {
    assert_eq!(with_second_record(|record| record[10] = 0xff), "1 1");
}

#[test]
fn a_record_without_a_pc_is_damaged() {
    assert_eq!(with_second_record(|record| record[..9].fill(0)), "0 1");
}

#[test]
fn an_unfinished_record_does_not_run_into_the_next_payload() {
    let mut scene = Scene::new();
    let [first, second, third] = [1, 2, 3].map(|at| scene.load(at, at * CODE).encode());
    scene.recording.payload(Ring::Cpu(0), [&first, &second[..32]].concat());
    scene.recording.payload(Ring::Cpu(0), third.into());
    let report = scene.report_every_way("--sort pc");
    assert_eq!(report.rows("pc,records"), ["0x400000 1", "0xc00000 1"]);
    assert_eq!(report["damaged_records"], 1);
}

/// The kernel says where the hardware stopped, which may be in the middle of a payload.
#[test]
fn a_record_that_the_hardware_left_partial_joins_no_other() {
    let mut scene = Scene::new();
    let [first, second, third] = [1, 2, 3].map(|at| scene.load(at, at * CODE).encode());
    let flags = AuxFlags::TRUNCATED | AuxFlags::PARTIAL;
    scene.tell(APP, 2, &Sideband::Aux { stream: 64..160, flags });
    scene.recording.payload(Ring::Cpu(0), first.into());
    scene.recording.payload(Ring::Cpu(0), [&first, &second[..32], &third].concat());
    let report = scene.report_every_way("--sort pc");
    assert_eq!(report.rows("pc,records"), ["0x400000 2", "0xc00000 1"]);
    assert_eq!(report.totals("damaged_records,truncated"), "1 1");
}

#[test]
fn padding_is_no_damage() {
    let mut scene = Scene::new();
    let record = scene.load(1, CODE).encode();
    scene.recording.payload(Ring::Cpu(0), [&[0; 2048][..], &record, &[0; 5], &record].concat());
    scene.recording.payload(Ring::Cpu(0), vec![0; 4096]);
    scene.recording.payload(Ring::Cpu(0), Vec::new());
    assert_eq!(scene.report_every_way("").totals("records,bad_bytes,damaged_records"), "2 0 0");
}

#[test]
fn a_wrong_kind_of_file_is_named() {
    let recording = rounds().recording.encode(Layout::FILE);
    for (bytes, named) in [
        (Vec::new(), "empty"),
        (image("/bin/app", &["main"]).elf(), "ELF"),
        ([&b"\x1f\x8b\x08"[..], &[0; 200]].concat(), "gzip"),
        (b"# Samples: 12 of event 'memory'\n".repeat(9), "text"),
        (recording.bytes[recording.payloads[0].clone()].to_vec(), "--raw"),
    ] {
        for via in Via::BOTH {
            let outcome = run(&bytes, via, "");
            assert!(outcome.error().contains(named), "{named}: {outcome:?}");
        }
    }
}

#[test]
fn a_recording_is_no_raw_buffer() {
    let outcome = run(&rounds().recording.encode(Layout::FILE).bytes, Via::Path, "--raw");
    assert!(outcome.error().contains("--raw"), "{outcome:?}");
}

#[test]
fn a_path_that_leads_to_no_file_is_named() {
    let folder = Folder::new();
    fs::create_dir(folder.path().join("folder")).unwrap();
    for (path, cause) in [("absent", "No such file"), ("folder", "directory")] {
        let outcome = folder.run_with(["-i", path], &[]);
        assert!(outcome.error().contains(path) && outcome.error().contains(cause), "{outcome:?}");
    }
}

const HUGE: [u64; 4] = [1 << 32, 1 << 47, u64::MAX - 7, u64::MAX];

#[test]
fn a_huge_payload_is_a_cut() {
    for layout in [Layout::FILE, Layout::PIPE] {
        let mut file = rounds().recording.encode(layout);
        let (header, end) = (file.payloads[2].start - 48, file.bytes.len());
        for size in HUGE {
            file.bytes[header + 8..][..8].copy_from_slice(&size.to_le_bytes());
            for via in Via::BOTH {
                let report = report(&file.bytes, via, "");
                assert!((8..=12).contains(&report.count("records")), "{report:?}");
                assert_warns_of_offset(&report, header..=end);
            }
        }
    }
}

#[test]
fn huge_numbers_of_cpus_and_rings_take_no_memory() {
    let mut scene = rounds();
    scene.anonymous_loads(Ring::Cpu(u32::MAX - 1), &[50]);
    scene.switch(APP.at(1).on(u32::MAX - 2), APP.thread(u32::MAX - 1));
    scene.tell(APP, 60, &Sideband::Mmap2(Mapping::code(1..u64::MAX, "/all")));
    scene.tell(APP, 60, &Sideband::Mmap2(Mapping::code(CODE..CODE, "/nothing")));
    for _ in 0..2 {
        scene.tell(APP, 70, &Sideband::Lost(u64::MAX));
    }
    assert!((12..=13).contains(&scene.report_every_way("--sort cpu,dso").count("records")));
}

#[test]
fn a_record_too_short_for_its_kind_costs_only_itself() {
    use Kind::*;
    for kind in [Mmap, Lost, Comm, Exit, Fork, Sample, Mmap2, Aux, SwitchCpuWide, Ksymbol] {
        let mut scene = rounds();
        scene.recording.raw_from_kernel(record(kind, 0, &[]));
        scene.loads_of(APP, 0, &[(50, CODE)]);
        let report = scene.report("");
        assert_eq!(report.totals("records,samples"), "13 0", "{kind:?}");
        assert!(!report.warnings().is_empty(), "{kind:?}");
    }
}

/// Adds a compressed record to the end of a stream.
fn with_compressed(stream: &[u8]) -> (Vec<u8>, usize) {
    let mut bytes = rounds().recording.encode(Layout::PIPE).bytes;
    let start = bytes.len();
    bytes.extend(stream.chunks(60_000).flat_map(|piece| Compression::Zstd.record(piece)));
    (bytes, start)
}

#[test]
fn a_damaged_zstd_stream_keeps_what_came_before() {
    let (bytes, start) = with_compressed(b"this is not zstd");
    let report = report(&bytes, Via::Path, "");
    assert_eq!(report["records"], 12);
    assert_warns_of_offset(&report, start..=start + 8);
}

/// A few hundred kilobytes stand for 4 GiB of valid records, which is more than a run may take.
#[test]
fn a_zstd_bomb_is_refused() {
    let mut name = rounds();
    name.tell(APP, 50, &Sideband::Name(&[b'x'; 4000]));
    let file = name.recording.encode(Layout::PIPE);
    let rename = &file.bytes[file.records.last().unwrap().clone()];
    let mut frame = zstd::Encoder::new(Vec::new(), 1).unwrap();
    frame.write_all(&rename.repeat((32 << 20) / rename.len())).unwrap();
    let (bytes, start) = with_compressed(&frame.finish().unwrap().repeat(128));
    for via in Via::BOTH {
        let report = report(&bytes, via, "");
        assert_eq!(report["records"], 12);
        assert_warns_of_offset(&report, start..=bytes.len());
    }
}
