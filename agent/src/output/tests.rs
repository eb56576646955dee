//! The exact layout of each format. These are released: a change here can break users' programs.

use agent_common::{Odds, Reading, Window};

use super::*;
use crate::{
    base::{Address, Cpu, CpuSet, Monotonic, ProgramId, Slot, Ticks},
    event::{Event, EventCode, EventId, Modifiers, Selected, Unit},
    model::{
        Bias, BlindSpot, Count, Coverage, HistogramTotals, Measured, Memory, Method, Profile,
        Sampling, Status, TargetOwner, TargetStats, WindowsFor,
    },
    profile::{ClockMap, ClockPair, Joiner, PackedSample},
    spe::{Access, Operation, Record, SourceTable},
};

pub(super) const CALLS: u64 = 1000;
const METHOD: Method = Method { scale: true, raw: false };

pub(super) fn layout(format: Format) -> OutputOptions {
    let event = |label: &str, code: EventCode| Event {
        label: label.to_owned(),
        kind: code.kind,
        config: [code.config, 0, 0, 0, 0],
        modifiers: Modifiers::empty(),
        cpus: CpuSet::default(),
        unit: if code.is_clock() { Unit::Clock } else { Unit::Count },
        meaning: Some(code),
        group: None,
    };
    let events = vec![
        event("cycles", EventCode::CYCLES),
        event("instructions", EventCode::INSTRUCTIONS),
        event("cpu-clock", EventCode::CPU_CLOCK),
        event("cpu/event=1,umask=2/", EventCode::BRANCHES),
    ];
    let order =
        [Selected::Calls].into_iter().chain((0..4).map(EventId).map(Selected::Event)).collect();
    let targets = [("xdp_lb", 254), ("bare", 7)]
        .map(|(name, id)| Label::new(name, TargetOwner::Program(ProgramId(id))));
    OutputOptions {
        is_ranked: false,
        is_metric_only: false,
        per_thread: false,
        groups: crate::base::CpuGroups::default(),
        typed: Vec::new(),
        model: None,
        started: jiff::Timestamp::UNIX_EPOCH,
        format,
        per_target: false,
        cgroup: None,
        targets: targets.into(),
        selection: Selection {
            events,
            order,
            histogram: vec![EventId(0)],
            keys: vec!["caller".to_owned()],
            ..Selection::default()
        },
    }
}

/// 190 L1 and 10 L2 loads of its own, and 40 DRAM loads in a callee, at one record in 1,000.
pub(super) fn memory() -> Memory {
    let (own, callee) = (Address(0xffff << 48), Address(u64::MAX));
    let mut joiner = Joiner::new([(own..Address(own.0 + 4), Slot(0))], []);
    let mut clock = ClockMap::new(ClockPair { time: Monotonic(0), ticks: Ticks(0) });
    clock.push(ClockPair { time: Monotonic(10_000), ticks: Ticks(10_000) });
    for start in 0..CALLS {
        joiner.add_window(
            &Window { start, end: start + 1, odds: Odds::ALWAYS, ..Window::default() },
            &clock,
        );
    }
    for (records, pc, source, latency) in
        [(190, own, 0, 4), (10, own, 8, 12), (40, callee, 14, 300)]
    {
        let record = Record {
            pc: Some(pc),
            time: Some(Ticks(5)),
            operation: Some(Operation::Load(Access::GeneralRegisters)),
            source: Some(source),
            total_latency: Some(latency),
            issue_latency: Some(1),
            translation_latency: Some(1),
            ..Record::default()
        };
        joiner.samples(Cpu(0)).extend(vec![
            PackedSample::of_spe(
                &record,
                &crate::spe::Kinds::new(Some(SourceTable::Common))
            )
            .unwrap();
            records
        ]);
    }
    joiner.set_period(Cpu(0), Ticks(0), 1000.0);
    joiner.join(Ticks(u64::MAX));
    let found = joiner.take().into_values().next().unwrap();
    found.estimate(1000.0, CALLS, WindowsFor { own: false, callees: true }, |_| {
        "lookup\x1b[2J [mod]".to_owned()
    })
}

/// Per call: 800 cycles, 400 instructions (counted half of the time) and 250 ns, besides the
/// probes' 100 of each, and 20 that were read in interrupts.
pub(super) fn report(memory: Option<Memory>) -> Report {
    let measured = |count, running| {
        let bias = Some(Bias { per_call: 100.0, noise: 1.0 }.times(CALLS as f64));
        let raw = Reading { count, enabled: 350_000, running };
        Count::measured(
            Measured {
                raw,
                observed: CALLS,
                due: CALLS,
                interrupts: 20_000,
                bias,
                ..Measured::default()
            },
            METHOD,
        )
    };
    let counts = [
        measured(900_000, 350_000),
        measured(250_000, 175_000),
        measured(350_000, 350_000),
        Count::missed(CALLS, Status::NOT_SUPPORTED),
    ];
    let sampling = memory.is_some().then(|| Sampling {
        records: 5000,
        truncations: 1,
        clock_error: 40.0,
        ..Sampling::default()
    });
    let mut probed = TargetStats {
        calls: CALLS,
        counts: (0..).map(EventId).zip(counts).collect(),
        memory,
        shows_interrupts: true,
        ..TargetStats::default()
    };
    probed.finish(0.0, true);
    probed.memory.iter_mut().for_each(Memory::round);
    let counts = Profile::from_iter([(EventId(0), Count::default())]);
    let unseen =
        TargetStats { blind_spot: Some(BlindSpot::NoBtf), counts, ..TargetStats::default() };
    Report {
        duration: Duration::from_secs(1),
        blocks: Profile::from_iter([((Slot(0), None), probed), ((Slot(1), None), unseen)]),
        probe_time: Profile::from_iter([(Cpu(0), 18e6), (Cpu(1), 0.0)]),
        lacks_probe_time: false,
        sampling,
        contention: None,
    }
}

/// An interval, and then the totals.
pub(super) fn print(layout: &OutputOptions, report: &Report) -> String {
    let now = "2026-01-02T03:04:05.678Z".parse().unwrap();
    let periods = [Period::Interval(Duration::from_millis(1001)), Period::Summary];
    layout.header(false, false, &jiff::Zoned::now())
        + &periods.map(|period| layout.render(report, period, now).unwrap()).concat()
}

#[test]
fn text() {
    insta::assert_snapshot!(print(&layout(Format::Text), &report(Some(memory()))));
}

#[test]
fn csv() {
    let text = print(&layout(Format::Csv), &report(Some(memory())));
    assert_eq!(text.matches("\r\n").count(), text.lines().count());
    insta::assert_snapshot!(text);
}

#[test]
fn json() {
    insta::assert_snapshot!(print(&layout(Format::Json), &report(None)));
}

/// Without the program that probes cannot see, beside which a sum of targets is unknown.
fn visible() -> Report {
    let mut report = report(None);
    report.blocks.retain(|_, block| block.blind_spot.is_none());
    report
}

#[test]
fn a_sum_that_lacks_a_target_is_unknown() {
    let csv = print(&layout(Format::PerfCsv { separator: ";".to_owned() }), &report(None));
    assert!(csv.contains(";<not counted>;;calls;0;100.00;;(no btf)"), "{csv}");
}

#[test]
fn perf_csv() {
    let layout = layout(Format::PerfCsv { separator: ";".to_owned() });
    let summed = print(&layout, &visible());
    insta::assert_snapshot!(
        summed + "\n" + &print(&OutputOptions { per_target: true, ..layout }, &report(None))
    );
}

#[test]
fn a_targets_name_stays_text_in_every_format() {
    for format in [Format::Text, Format::Csv, Format::Json, Format::PerfJson] {
        let mut layout = OutputOptions { per_target: true, ..layout(format) };
        layout.targets[0].name = "=cmd\x1b[2J\u{9b}\u{202e}".to_owned();
        let printed = print(&layout, &report(None));
        assert!(printed.contains("=cmd") && !printed.contains(",=cmd"), "{printed}");
        assert!(!printed.contains(['\x1b', '\u{9b}', '\u{202e}']), "{printed:?}");
    }
}

#[test]
fn perf_json() {
    insta::assert_snapshot!(print(&layout(Format::PerfJson), &visible()));
}

fn flush(mut printer: Printer) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(printer.flush()).unwrap();
}

/// The words of the page after two such intervals, with `|` for the markup between them.
fn page(interval: &Report) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut printer =
        Printer::open(layout(Format::Html), Some(Sink::open(file.path(), false, &[]).unwrap()))
            .unwrap();
    let mut totals = Report::default();
    for _ in 0..2 {
        totals += interval.clone();
        printer.print(interval, Period::Interval(totals.duration)).unwrap();
    }
    printer.print(&totals, Period::Summary).unwrap();
    flush(printer);
    let page = std::fs::read_to_string(&file).unwrap();
    assert_eq!(page.matches("<!DOCTYPE").count(), 1);
    let words = page.split('<').filter_map(|tag| Some(tag.split_once('>')?.1.trim()));
    words.filter(|words| !words.is_empty()).collect::<Vec<_>>().join("|")
}

#[test]
fn a_page_has_the_totals_and_shows_nothing_unknown_as_zero() {
    let mut truncated = memory();
    truncated.status = Status::TRUNCATED;
    let detailed = page(&report(Some(truncated)));
    for words in [
        "0 lost calls, 2 truncations, 0 collisions",
        "|xdp_lb (prog 254)|2,000|0|800|400|250 ns|unknown|",
        "|bare (prog 7)|unknown|unknown|unknown|",
        "|Missed L1|20.8%|of 480,000 estimated loads|",
        "|1 s|2 s|≥ 190,000|≥ 10,000|≥ 40,000|",
        "probes cannot see this program",
    ] {
        assert!(detailed.contains(words), "no {words} in {detailed}");
    }
    let counted = page(&sampled(None));
    for words in
        ["p50 800 · p90 800 · p99 5,000", "|800|832|1,960|4,864|5,120|40|", "SPE was left off"]
    {
        assert!(counted.contains(words), "no {words} in {counted}");
    }
}

/// One call in 10 is measured. One in 50 of those takes 5,000 cycles, and the others 800.
fn sampled(coverage: Option<Coverage>) -> Report {
    let values = [vec![800; 98], vec![5000; 2]].concat();
    let measured = Measured {
        raw: Reading { count: values.iter().sum(), enabled: 1000, running: 1000 },
        observed: 100,
        passed_over: CALLS - 100,
        due: CALLS,
        bias: Some(Bias::default()),
        squares: Some(values.iter().map(|value| value.pow(2) as f64).sum()),
        ..Measured::default()
    };
    let block = TargetStats {
        calls: CALLS,
        coverage,
        counts: Profile::from_iter([(
            EventId(0),
            Count::measured(measured, METHOD).finish(0.0, true),
        )]),
        histogram: Some(HistogramTotals::of_values(&values).since(None, 10.0)),
        ..TargetStats::default()
    };
    Report { blocks: Profile::from_iter([((Slot(0), None), block)]), ..report(None) }
}

#[test]
fn estimates_and_histograms() {
    let now = "2026-01-02T03:04:05.678Z".parse().unwrap();
    let second = Duration::from_secs(1);
    let unseen = TargetStats {
        coverage: Some(Coverage::new(Duration::ZERO, second)),
        ..TargetStats::default()
    };
    let unseen = Report { blocks: Profile::from_iter([((Slot(0), None), unseen)]), ..report(None) };
    let mut half_seen = sampled(Some(Coverage::new(second, Duration::ZERO)));
    half_seen += unseen.clone();
    let separator = ";".to_owned();
    let formats = [Format::Text, Format::Csv, Format::PerfCsv { separator }].map(|format| {
        let reports = [sampled(None), unseen.clone(), half_seen.clone()];
        reports
            .map(|report| layout(format.clone()).render(&report, Period::Run, now).unwrap())
            .concat()
    });
    insta::assert_snapshot!(formats.concat());
}

#[test]
fn appending_keeps_to_the_columns_that_the_file_has() {
    const FIRST_HEADER: &str = "timestamp,time,target,cpu,event,scope,count,unit,per_call,\
                                raw_count,running_pct,observed_pct,error,status\r\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, FIRST_HEADER).unwrap();
    let mut printer =
        Printer::open(layout(Format::Csv), Some(Sink::open(file.path(), true, &[]).unwrap()))
            .unwrap();
    printer.print(&report(None), Period::Run).unwrap();
    flush(printer);
    let rows = csv::Reader::from_path(&file).unwrap().into_records();
    assert_eq!(rows.map(|row| row.unwrap().len()).collect::<Vec<_>>(), [14; 13]);
}

#[test]
fn perfs_formats_name_the_cgroup_after_the_event_and_tell_each_doubt() {
    let mut report = report(None);
    report.blocks.values_mut().for_each(|block| block.caveats += Status::OTHER_PROBES);
    let first_line = |format| {
        let layout =
            OutputOptions { cgroup: Some("a,b".to_owned()), per_target: true, ..layout(format) };
        print(&layout, &report).lines().next().unwrap().to_owned()
    };
    let csv = first_line(Format::PerfCsv { separator: ",".to_owned() });
    assert!(csv.ends_with(",1000,,calls,a_b,0,100.00,,(other probes)"), "{csv}");
    let json = first_line(Format::PerfJson);
    assert!(json.contains(r#""event" : "calls", "cgroup" : "a,b", "#), "{json}");
    assert!(json.ends_with(r#""status" : "other-probes"}"#), "{json}");
}

/// The count, the figure per call and the status of the first target's first event in CSV, and its
/// line in text.
fn first_event(change: impl Fn(&mut TargetStats)) -> (String, String) {
    let mut report = report(None);
    report.blocks.values_mut().for_each(change);
    let csv = print(&layout(Format::Csv), &report);
    let row: Vec<_> = csv.lines().find(|it| it.contains(",cycles,")).unwrap().split(',').collect();
    let text = print(&layout(Format::Text), &report);
    let line = text.lines().find(|line| line.contains("cycles")).unwrap();
    let words: Vec<_> = line.split_whitespace().skip(1).take_while(|&it| it != "/call").collect();
    ([row[6], row[8], row[12], row[13]].join(","), words.join(" "))
}

#[test]
fn a_count_that_is_too_low_or_too_high_is_only_a_bound() {
    let check = |change: &dyn Fn(&mut TargetStats), csv: &str, text: &str| {
        assert_eq!(first_event(change), (csv.to_owned(), text.to_owned()));
    };
    let second = Duration::from_secs(1);
    check(&|_| {}, "800000,800,,ok", "800,000 800.0");
    check(&|it| it.caveats += Status::RELOADED, ",800,,reloaded", ">= 800,000 800.0");
    check(
        &|it| it.coverage = Some(Coverage::new(second, second)),
        ",800,,detached",
        ">= 800,000 800.0",
    );
    check(
        &|it| {
            it.caveats += Status::OTHER_PROBES;
            it.update_counts(&|_, count| count.add_excess(Status::OTHER_PROBES));
        },
        ",,,other-probes",
        "<not counted> <= 800.0",
    );
    let unread = Count::missed(CALLS, Status::empty()).finish(0.0, true);
    check(
        &|it| it.update_counts(&|_, sum| *sum += unread),
        ",800,,not-counted",
        ">= 800,000 800.0",
    );
}

#[test]
fn lost_calls_get_a_margin_unless_too_many_were_abandoned() {
    let csv = |lost, can_abandon_calls| {
        first_event(|it| (it.lost, it.can_abandon_calls) = (lost, can_abandon_calls))
    };
    assert_eq!(csv(10, true).0, "800000,800,8000,ok");
    assert_eq!(csv(250, false).0, "800000,800,200000,ok");
    assert_eq!(csv(250, true), (",800,,many-lost".to_owned(), ">= 600,000 800.0".to_owned()));
}

#[test]
fn a_percentile_below_the_noise_is_only_a_bound() {
    let mut report = sampled(None);
    let measured = Measured {
        raw: Reading { count: 2_000_000, enabled: 1, running: 1 },
        observed: CALLS,
        due: CALLS,
        bias: Some(Bias { per_call: 1e6, noise: 9e5 }),
        ..Measured::default()
    };
    for block in report.blocks.values_mut() {
        block.counts.insert(EventId(0), Count::measured(measured, METHOD).finish(0.0, true));
    }
    let csv = print(&layout(Format::Csv), &report);
    assert!(csv.contains(",p50-cycles,total,,,,,,100,,below-noise,"), "{csv}");
    assert!(csv.contains(",p99-cycles,total,5000,"), "{csv}");
    assert!(print(&layout(Format::Text), &report).contains("p50 <= 1,700"));
}

#[test]
fn a_counter_that_stood_still_has_no_histogram() {
    let mut report = sampled(None);
    report.blocks.values_mut().for_each(|it| it.update_counts(&|_, count| count.discard()));
    assert!(!print(&layout(Format::Csv), &report).contains("p50"));
}

#[test]
fn many_targets_are_one_ranked_table() {
    let layout = OutputOptions { is_ranked: true, ..layout(Format::Text) };
    insta::assert_snapshot!(print(&layout, &report(None)));
}

#[test]
fn go_reads_the_profile_of_a_run() {
    if !recording::can_run("go version") {
        return;
    }
    let mut go = std::process::Command::new("go");
    let (file, report) = (tempfile::NamedTempFile::new().unwrap(), report(None));
    std::fs::write(&file, super::pprof_run::render(&layout(Format::Pprof), &report).unwrap())
        .unwrap();
    let output = go
        .args(["tool", "pprof", "-top", "-symbolize=none", "-sample_index=calls"])
        .arg(file.path())
        .output()
        .unwrap();
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
}
