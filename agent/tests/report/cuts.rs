//! A recording that ends early yields what is intact.

use std::ops::RangeInclusive;

use recording::{Compression, Encoded, Layout, Mode, RECORD_BYTES, Sideband};

use crate::{
    run::{Report, Via, report, run},
    scene::{APP, CODE, Scene},
};

/// Three rounds, each of a rename and four records.
pub fn rounds() -> Scene {
    let mut scene = Scene::new();
    for (start, name) in [(10, "first"), (20, "second"), (30, "third")] {
        scene.tell(APP, start, &Sideband::Name(name.as_bytes()));
        scene.loads_of(APP, 0, &[1, 2, 3, 4].map(|offset| (start + offset, CODE)));
        scene.recording.end_round();
    }
    scene
}

pub fn records_before(file: &Encoded, cut: usize) -> u64 {
    let whole = file
        .payloads
        .iter()
        .map(|payload| (cut.clamp(payload.start, payload.end) - payload.start) / RECORD_BYTES);
    whole.sum::<usize>() as u64
}

#[track_caller]
pub fn assert_warns_of_offset(report: &Report, offsets: RangeInclusive<usize>) {
    let warnings = report.warnings().join(" ").replace(',', "");
    let mut numbers =
        warnings.split(|letter: char| !letter.is_ascii_alphanumeric()).filter_map(|word| {
            word.strip_prefix("0x")
                .map_or_else(|| word.parse(), |hex| usize::from_str_radix(hex, 16))
                .ok()
        });
    assert!(numbers.any(|number| offsets.contains(&number)), "none of {offsets:?} in {warnings:?}");
}

#[test]
fn a_cut_inside_any_record() {
    for layout in
        [Layout::FILE, Layout::PIPE, Layout { compression: Compression::Zstd, ..Layout::FILE }]
    {
        let file = rounds().recording.encode(layout);
        for record in &file.records {
            for cut in [record.start + 3, record.start.midpoint(record.end), record.end - 1] {
                for via in Via::BOTH {
                    let report = report(&file.bytes[..cut], via, "--sort mem");
                    let place = format!("{cut} in {record:?} of {layout:?} by {via:?}");
                    assert_eq!(report.count("records"), records_before(&file, cut), "{place}");
                    assert_warns_of_offset(&report, record.start..=cut);
                }
            }
        }
    }
}

/// A stream may end between any two records, but a file's header says how many bytes are due.
#[test]
fn a_cut_between_records() {
    for (layout, is_known) in [(Layout::FILE, true), (Layout::PIPE, false)] {
        let file = rounds().recording.encode(layout);
        let cut = file.payloads[1].end;
        for via in Via::BOTH {
            let report = report(&file.bytes[..cut], via, "--sort comm,mem");
            assert_eq!(report.rows("comm,mem,records"), ["first l1 4", "second l1 4"]);
            if is_known {
                assert_warns_of_offset(&report, cut..=cut);
            } else {
                assert_eq!(report.warnings(), [""; 0]);
            }
        }
    }
}

#[test]
fn a_cut_in_the_features_loses_no_record() {
    let file = rounds().recording.encode(Layout::FILE);
    let data_end = file.records.last().unwrap().end;
    for cut in [data_end, data_end + 20, data_end + 300, file.bytes.len() - 1] {
        for via in Via::BOTH {
            let report = report(&file.bytes[..cut], via, "--header");
            assert_eq!(report["records"], 12);
            assert_warns_of_offset(&report, data_end..=cut);
        }
    }
}

#[test]
fn a_cut_in_the_header_is_an_error() {
    let file = rounds().recording.encode(Layout::FILE);
    for cut in [8, 12, 16, 60, 103, 110, file.records[0].start - 1] {
        for via in Via::BOTH {
            let outcome = run(&file.bytes[..cut], via, "");
            let message = outcome.error();
            assert!(message.contains("cut") || message.contains("ends"), "{cut}: {message}");
        }
    }
}

#[test]
fn a_killed_recorder_left_all_that_it_had_written() {
    for compression in [Compression::None, Compression::Zstd] {
        let file = rounds().recording.encode(Layout {
            mode: Mode::Unfinished,
            compression,
            ..Layout::FILE
        });
        let last = &file.payloads[2];
        for (cut, third) in [(file.bytes.len(), "third 4"), (last.start + 100, "third 1")] {
            for via in Via::BOTH {
                let report = report(&file.bytes[..cut], via, "--sort comm");
                assert_eq!(report.rows("comm,records"), ["first 4", "second 4", third]);
                assert_warns_of_offset(&report, last.start - 48..=cut);
            }
        }
    }
}

/// After a crash, a file system may fill the last blocks with zeros.
#[test]
fn zeros_in_place_of_the_rest() {
    let mut file = rounds().recording.encode(Layout::FILE);
    let cut = file.payloads[1].end;
    file.bytes[cut..].fill(0);
    for via in Via::BOTH {
        let report = report(&file.bytes, via, "");
        assert_eq!(report["records"], 8);
        assert_warns_of_offset(&report, cut..=cut);
    }
}
