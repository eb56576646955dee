//! The exact layout of what `--by` adds.

use super::{
    Format, Period,
    tests::{CALLS, layout, print, report},
};
use crate::{
    base::{Address, Cpu, Level, Process, Slot, Thread, Ticks},
    model::{
        Dimension, HistogramTotals, Report, Status, WindowsFor,
        drill::{AccessLabel, BreakdownKey, Contention, SampledAccess},
    },
    profile::{DetailSite, Joiner, PackedSample},
    spe::{self, Kind, Kinds, Operation, Record, SourceTable},
    symbol::{LivePlace, Location},
};

const CODE: u64 = 0xffff << 48;
const LINES: [&str; 2] = ["hot.c:1", "=cold.h:2 < \x1b[2J.c:3"];

/// 190 L1 loads on one line and 10 DRAM loads on another, at one record in 1,000. Two threads each
/// write a word of their own in one cache line.
fn drilled() -> Report {
    let mut joiner = Joiner::new([(Address(CODE)..Address(CODE + 2), Slot(0))], []);
    joiner.pick_samples();
    joiner.set_period(Cpu(0), Ticks(0), 1000.0);
    for (records, pc, source, latency) in [(190, CODE, 0, 4), (10, CODE + 1, 14, 300)] {
        let record = Record {
            pc: Some(Address(pc)),
            time: Some(Ticks(5)),
            operation: Some(Operation::Load(spe::Access::GeneralRegisters)),
            source: Some(source),
            total_latency: Some(latency),
            issue_latency: Some(1),
            translation_latency: Some(1),
            ..Record::default()
        };
        let sample = PackedSample::of_spe(&record, &Kinds::new(Some(SourceTable::Common))).unwrap();
        joiner.samples(Cpu(0)).extend(vec![sample; records]);
    }
    joiner.join(Ticks(u64::MAX));
    for details in joiner.details() {
        details
            .digest(|pick, _| DetailSite { code: LivePlace::Kernel(pick.sample.pc), datum: None });
    }
    let mut found = joiner.take().into_values().next().unwrap();
    let details = found.estimate_details(CALLS);
    let mut memory = found.estimate(1000.0, CALLS, WindowsFor::default(), |_| String::new());
    let line = |code| {
        let name = LINES[usize::from(code != LivePlace::Kernel(Address(CODE)))];
        BreakdownKey::Line(Location { function: Ok(name.into()), ..Location::UNMAPPED })
    };
    memory.breakdowns.insert(Dimension::Line, details.by(|spot| spot.code, line));

    let mut contention = Contention::default();
    for (thread, kind) in
        [0, 1].into_iter().flat_map(|it| [(it, Kind::STORE), (it, Kind::load(Level::Peer))])
    {
        let offset = 8 * u64::from(thread);
        let access = SampledAccess {
            space: Some(Process(10)),
            address: Address(0x1000 + offset),
            kind,
            is_atomic: false,
            latency: Some(140),
            stall: 130,
            thread: Some(Thread(10 + thread)),
            cpu: Some(Cpu(thread)),
            site: AccessLabel { data: "counters".into(), sym: "count".into(), line: None },
        };
        memory.lines.note(&access);
        contention.add(access);
    }
    Report { contention: Some(contention), ..report(Some(memory)) }
}

#[test]
fn text() {
    insta::assert_snapshot!(print(&layout(Format::Text), &drilled()));
}

#[test]
fn rows() {
    let [csv, json] = [Format::Csv, Format::Json].map(|format| print(&layout(format), &drilled()));
    let is_part = |row: &&str| row.contains("line") && row.contains("1.001");
    let rows = csv.lines().filter(is_part).chain(json.lines().filter(is_part));
    insta::assert_snapshot!(rows.collect::<Vec<_>>().join("\n"));
}

#[test]
fn the_margin_of_a_line_allows_for_a_cpu_that_favours_branch_targets() {
    let printed = |is_biased| {
        let mut report = drilled();
        let target = report.blocks.values_mut().next().unwrap();
        target.memory.as_mut().unwrap().favours_branch_targets = is_biased;
        let json = print(&layout(Format::Json), &report);
        let rows = json.lines().map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap());
        let rows = rows.filter(|row| row["event"] == "mem-l1" && row["scope"] == "total");
        let margins: Vec<_> = rows.take(2).map(|row| row["error"].as_f64().unwrap()).collect();
        (margins, print(&layout(Format::Text), &report).contains("branch targets"))
    };
    let ((plain, false), (biased, true)) = (printed(false), printed(true)) else { panic!() };
    // The target's own margin stays, and that of its line of 190,000 loads grows.
    assert_eq!(biased, [plain[0], plain[1] + 3.0 * 190_000.0]);
}

#[test]
fn a_page_has_the_contended_lines_and_the_callers() {
    let mut report = drilled();
    let target = report.blocks.values_mut().next().unwrap();
    let caller = target.clone();
    target.parts.add(super::parts_tests::caller("<main> [app]"), caller);
    let page = super::html::RunPage::default().render(&layout(Format::Html), &report, Period::Run);
    for words in ["Contended cache lines", "0x1000 in pid 10, counters: false sharing", ">0x08<"] {
        assert!(page.contains(words), "{words}");
    }
    assert!(page.contains("<h2>Callers</h2>") && page.contains("<code>&lt;main&gt; [app]</code>"));
}

#[test]
fn a_report_that_is_read_back_prints_and_adds_up_as_before() {
    let mut report = drilled();
    let target = report.blocks.values_mut().next().unwrap();
    let caller = target.clone();
    target.parts.add(super::parts_tests::caller("main [app]"), caller);
    target.histogram = Some(HistogramTotals::of_values(&[700, 900]).since(None, 500.0));
    target.caveats += Status::MAP_FULL | Status::OTHER_PROBES;

    let stored = serde_json::to_string(&report).unwrap();
    assert!(stored.contains(r#""caveats":"map-full+other-probes""#));
    assert!(serde_json::from_str::<Report>(&stored.replace("map-full", "unheard-of")).is_err());
    let mut read: Report = serde_json::from_str(&stored).unwrap();
    let printed =
        |report: &Report| [Format::Text, Format::Json].map(|it| print(&layout(it), report));
    assert_eq!(printed(&read), printed(&report));

    read += report.clone();
    report += report.clone();
    assert_eq!(read.blocks[&(Slot(0), None)].calls, 2 * CALLS);
    assert_eq!(printed(&read), printed(&report));
}
