//! What a file is told that begins in the middle of a run.

use perf_event_open_sys::bindings as abi;

use super::*;
use crate::{
    perfdata::Conversion,
    record::{encode::RecordView, history::History, snapshot::Trimmer},
};

/// A record as the kernel lays it out.
fn kernels(kind: u32, body: &[u64]) -> PerfRecord {
    let header = u64::from(kind) | (8 * (body.len() as u64 + 5)) << 48;
    RecordView(&[&[header], body, &[0; 4]].concat()).to_record()
}

/// Of a process's first thread.
fn lifetime(kind: u32, process: u64, parent: u64) -> PerfRecord {
    kernels(kind, &[process | parent << 32, process | parent << 32, 0])
}

fn settle(history: &mut History, records: impl IntoIterator<Item = (u64, PerfRecord)>) {
    for (time, record) in records {
        history.add(record.at(Time(time)).view());
    }
    history.end_round(0);
    history.end_round(0);
}

/// A line for each record, as the reader understands it.
fn retold(history: &mut History, has_past: bool) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = writer(file.path(), true, [N1, N1]);
    history.retell(has_past, |record| writer.record(record, None));
    writer.end_round().unwrap();
    let Read { sideband, trouble, .. } = read(file.path());
    let lines = sideband.into_iter().map(|(Time(time), change)| match change {
        Sideband::Comm { task, name, .. } => {
            format!("{time} {} is {}", task.process, name.escape_ascii())
        }
        Sideband::Mmap(task, it) => {
            let (range, name) = (it.range.start.0..it.range.end.0, it.name.escape_ascii());
            format!("{time} {} has {name}+{:x} at {range:x?}", task.process, it.file_offset)
        }
        other => format!("{time} {other:?}"),
    });
    lines.chain((trouble.lost > 0).then(|| format!("{} lost", trouble.lost))).collect()
}

fn with_shell() -> History {
    let mut history = History::default();
    history.found(records::name(task(1, 1), b"sh", false));
    history.found(code(task(1, 1), 0x1000..0x4000, "/sh").record());
    history
}

#[test]
fn forks_inherit_execs_clear_and_exits_remove_whatever_the_order_of_the_rings() {
    let mut history = with_shell();
    settle(
        &mut history,
        [
            (40, code(task(3, 3), 0x8000..0x9000, "/ls").record()),
            (30, records::name(task(3, 3), b"ls", true)),
            (20, code(task(2, 2), 0x2000..0x3000, "/patch").record()),
            (10, lifetime(abi::PERF_RECORD_FORK, 2, 1)),
            (11, lifetime(abi::PERF_RECORD_FORK, 3, 1)),
            (50, lifetime(abi::PERF_RECORD_EXIT, 1, 0)),
        ],
    );
    let expected = [
        "0 2 is sh",
        "0 2 has /sh+1000 at 1000..2000",
        "0 2 has /patch+1000 at 2000..3000",
        "0 2 has /sh+3000 at 3000..4000",
        "0 3 is ls",
        "0 3 has /ls+1000 at 8000..9000",
    ];
    assert_eq!(retold(&mut history, false), expected);
    assert_eq!(retold(&mut history, true)[0], "50 2 is sh");
}

#[test]
fn recent_records_keep_their_times_and_a_loss_is_told_once() {
    let mut history = with_shell();
    history.add(records::name(task(1, 1), b"ls", true).at(Time(70)).view());
    history.add(kernels(abi::PERF_RECORD_LOST, &[0, 12]).at(Time(80)).view());
    history.end_round(0);
    let expected = ["0 1 is sh", "0 1 has /sh+1000 at 1000..4000", "70 1 is ls", "12 lost"];
    assert_eq!(retold(&mut history, false), expected);
    assert_eq!(retold(&mut history, false), expected[..3]);
}

#[test]
fn what_does_not_fit_moves_the_horizon() {
    let mut history = History::default();
    let name = |time| records::name(task(1, 1), b"sh", false).at(Time(time));
    for time in 1..=100 {
        history.add(name(time).view());
        history.end_round(10 * name(0).bytes().len());
    }
    // The last is not yet known to be in order.
    assert_eq!(history.horizon(), Time(89));
}

#[test]
fn a_snapshot_has_nothing_twice_and_nothing_from_before_the_horizon() {
    let conversion = Conversion::of_record(&records::time_conversion(CONVERSION).bytes()[8..]);
    let mut trimmer = Trimmer::new(conversion);
    let mut trim = |cpu, ticks: std::ops::Range<u64>, horizon| {
        let ring = [vec![0; 4096], loads(ticks)].concat();
        let (position, bytes) = trimmer.trim(Cpu(cpu), &ring, Time(horizon));
        (position, bytes.to_vec())
    };
    assert_eq!(trim(0, 10..20, 0), (0, loads(10..20)));
    assert_eq!(trim(0, 15..30, 0), (640, loads(20..30)));
    assert_eq!(trim(0, 15..30, 0).1, [0; 0]);
    assert_eq!(trim(1, 10..30, 50), (0, loads(25..30)));
}

/// In the order of addresses, a reader would take the library for one whose code was moved.
#[test]
fn anonymous_code_is_retold_after_the_library_whose_place_it_took() {
    let mut history = with_shell();
    history.found(code(task(1, 1), 0x8000..0xb000, "/gone.so").record());
    settle(&mut history, [(10, code(task(1, 1), 0x9000..0xa000, "//anon").record())]);
    let lines = retold(&mut history, false);
    assert!(lines.len() == 5 && lines[4].contains("//anon"), "{lines:?}");
}
