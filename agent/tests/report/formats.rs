//! What people and programs are shown.

use std::{fs, io, process::Stdio};

use insta::assert_snapshot;
use recording::{AuxFlags, Event, Feature, Layout, Mapping, Sample, SampleType, Sideband};

use crate::scene::{APP, CODE, Scene, deliveries, function, ms, shop};

#[test]
fn text() {
    assert_snapshot!(shop().run("").text());
}

#[test]
fn text_with_a_header_and_intervals() {
    assert_snapshot!(shop().run("--header -I 60 --sort comm,mem --limit 3").text());
}

#[test]
fn csv() {
    assert_snapshot!(shop().run("--format csv").text());
}

#[test]
fn json() {
    assert_snapshot!(shop().run("--format json --header --sort pid,sym --limit 2").text());
}

#[test]
fn the_header_alone() {
    let outcome = shop().run("--header-only");
    for fact in
        ["planted-host", "6.12.0-planted", "aarch64", "413fd0c1", "perf record -a", "arm_spe_0//"]
    {
        assert!(outcome.text().contains(fact), "{fact}: {}", outcome.stdout);
    }
    assert!(!outcome.stdout.contains("compact"), "{}", outcome.stdout);
}

#[test]
fn the_header_has_the_times_of_the_whole_recording() {
    let scene = shop();
    for delivery in deliveries() {
        let report = scene.run_as(delivery, "--format json --header --comm worker").report();
        let facts =
            report.totals("header/hostname,header/first_sample_time,header/last_sample_time");
        assert_eq!(facts, "planted-host 100.0 100.11", "{delivery:?}");
    }
}

fn lossy() -> Scene {
    let mut scene = shop();
    let aux = |flags| Sideband::Aux { stream: 0..0, flags };
    for loss in [
        Sideband::Lost(400),
        Sideband::Lost(31),
        Sideband::LostSamples(77),
        aux(AuxFlags::TRUNCATED),
        aux(AuxFlags::TRUNCATED | AuxFlags::COLLISION),
        aux(AuxFlags::COLLISION),
        aux(AuxFlags::COLLISION),
        aux(AuxFlags::empty()),
    ] {
        scene.tell(APP, 120, &loss);
    }
    scene
}

#[test]
fn losses_are_counted_whatever_the_filters() {
    let report = lossy().report_every_way("--comm nobody --time 1,2");
    assert_eq!(report.totals("lost,lost_samples,truncated,collisions"), "431 77 2 3");
}

#[test]
fn losses_are_shown_in_every_format() {
    let scene = lossy();
    for format in ["text", "csv", "json"] {
        let outcome = scene.run(&format!("--format {format}"));
        let shown = format!("{}{}", outcome.text(), outcome.stderr);
        for loss in ["431", "77", "truncat", "colli"] {
            assert!(shown.contains(loss), "{loss}: {shown}");
        }
    }
}

const HOSTILE: [&str; 8] = [
    "=1+1",
    "+SUM(A1)",
    "-2+3",
    "@cmd",
    "\tx\r=1",
    "a,\"b\"\nc",
    "\x1b[2J\x07",
    "\u{9b}2J\u{202e}x",
];

/// Each hostile name is that of a thread, a file, a function and a missing file.
fn hostile() -> Scene {
    let mut scene = Scene::new();
    for (at, name) in (1..).zip(HOSTILE) {
        let start = 2 * at * CODE;
        let mapping = scene.install(&format!("/lib/{name}"), &[name], start);
        let missing = Mapping::code(start + CODE..start + 2 * CODE, &format!("/gone/{name}"));
        for sideband in
            [Sideband::Name(name.as_bytes()), Sideband::Mmap2(mapping), Sideband::Mmap2(missing)]
        {
            scene.tell(APP, 10 * at, &sideband);
        }
        scene.loads_of(APP, 0, &[(10 * at + 1, function(start, 0)), (10 * at + 2, start + CODE)]);
    }
    let all = HOSTILE.concat();
    scene.recording.describe(Feature::Hostname, &all);
    scene.recording.events[1] = Event::hardware(&all, 0, SampleType::PER_CPU);
    let (stamp, pc) = (APP.at(ms(11)), function(2 * CODE, 0));
    scene.recording.sample(&Sample { event: 1, stamp, pc, ..Sample::default() });
    scene
}

#[test]
fn names_cannot_steer_a_terminal() {
    let scene = hostile();
    for flags in ["--header", "--format csv", "--header --format json", "-e nothing"] {
        let outcome = scene.run(flags);
        let shown = outcome.stdout.replace("\r\n", "\n") + &outcome.stderr;
        let steers = |letter: char| letter.is_control() && letter != '\n' || letter == '\u{202e}';
        assert!(!shown.is_empty() && !shown.contains(steers), "{flags}: {shown:?}");
    }
    let text = scene.run("").text().to_owned();
    assert!(!text.lines().any(|line| line.starts_with('c') && !line.starts_with("comm")), "{text}");
}

#[test]
fn names_are_no_formulas_and_stay_in_their_cells() {
    let outcome = hostile().run("--format csv");
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).from_reader(outcome.text().as_bytes());
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 1 + 2 * HOSTILE.len());
    for cell in rows.iter().flatten() {
        assert!(!cell.starts_with(['=', '+', '-', '@', '\t', '\r']), "{cell:?}");
    }
    assert!(outcome.stdout.contains("SUM(A1)"));
}

#[test]
fn json_keeps_names_as_they_are() {
    let mut expected = HOSTILE.map(|name| format!("{name} {name} {name}"));
    expected.sort();
    let mut rows = hostile().report("").rows("comm,dso,sym");
    rows.retain(|row| !row.ends_with("[unknown]"));
    assert_eq!(rows, expected);
}

/// The kernel cuts a name at 15 bytes, even inside a letter.
#[test]
fn a_name_need_not_be_utf8() {
    let mut scene = Scene::new();
    scene.tell(APP, 1, &Sideband::Name(b"caf\xc3"));
    scene.loads_of(APP, 0, &[(10, CODE)]);
    assert_eq!(scene.timeline("comm"), ["10 caf\u{fffd}"]);
}

/// The status and the messages of a run in each format, whose report goes where `sink` says.
fn written_to(sink: impl Fn() -> Stdio) -> [(Option<i32>, String); 3] {
    let scene = shop();
    let file = scene.recording.encode(Layout::FILE).bytes;
    fs::write(scene.folder.path().join("perf.data"), file).unwrap();
    ["text", "csv", "json"].map(|format| {
        let mut command = scene.folder.command();
        command.args(["-i", "perf.data", "--sort", "comm", "--format", format]);
        let output = command.stdout(sink()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    })
}

/// As with `| head`.
#[test]
fn a_reader_that_leaves_is_no_error() {
    for (_, messages) in written_to(|| io::pipe().unwrap().1.into()) {
        assert!(messages.lines().all(|line| line.starts_with("note: ")), "{messages}");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    for (status, messages) in written_to(|| fs::File::create("/dev/full").unwrap().into()) {
        assert!(status == Some(1) && messages.contains("No space left"), "{status:?} {messages}");
    }
}
