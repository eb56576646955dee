//! Metrics, slow calls and groups of CPUs in each format.

use super::{parts_tests::block, tests::layout, *};
use crate::{
    base::Slot,
    event::{CallRanking, Formula, MetricObstacle, Operand, Operator},
    model::{
        CallCost, CallFacts, Coverage, EventId, LongestBlock, Metric, Profile, SlowCalls, Status,
        TargetStats, Waits, rows,
    },
};

fn event(id: usize) -> Formula<Operand> {
    Formula::Leaf(Operand::Event { id: EventId(id), is_never_zero: false })
}

fn metric(name: &str, formula: Result<Formula<Operand>, MetricObstacle>) -> Metric {
    let is_topdown = ["retiring", "backend_bound"].contains(&name);
    Metric {
        name: name.to_owned(),
        label: name.to_owned(),
        unit: if is_topdown { "%" } else { "" }.to_owned(),
        is_topdown,
        formula,
    }
}

pub(super) fn with_metrics(format: Format) -> OutputOptions {
    let percent = |factor| {
        Formula::of(
            Operator::Multiply,
            Formula::Number(factor),
            Formula::of(Operator::Divide, event(1), event(0)),
        )
    };
    let mut layout = layout(format);
    layout.typed = ["--topdown", "-b", "254", "--", "app", "--topdown"].map(str::to_owned).into();
    layout.selection.metrics = vec![
        metric("retiring", Ok(percent(60.0))),
        metric("backend_bound", Ok(percent(140.0))),
        metric("all", Ok(event(0))),
        metric("never", Ok(Formula::of(Operator::Divide, event(0), Formula::Number(0.0)))),
        metric("l2_mpki", Err(MetricObstacle::UnknownCpu(String::new()))),
    ];
    layout
}

fn print(layout: &OutputOptions, cpu: Option<Cpu>, block: TargetStats) -> String {
    let report =
        Report { blocks: Profile::from_iter([((Slot(0), cpu), block)]), ..Report::default() };
    let now = jiff::Timestamp::UNIX_EPOCH;
    layout.header(false, false, &now.to_zoned(jiff::tz::TimeZone::UTC))
        + &layout.render(&report, Period::Run, now).unwrap()
}

#[test]
fn metrics_reach_each_format_and_text_ends_with_the_bottleneck() {
    let groups = CpuGroups::new("socket", (0..4).map(|cpu| (Cpu(cpu), format!("S{}", cpu / 2))));
    let of_perf = Format::PerfCsv { separator: ",".to_owned() };
    let formats = [
        (Format::Text, false),
        (Format::Csv, true),
        (of_perf.clone(), false),
        (of_perf, true),
        (Format::PerfJson, true),
    ];
    let printed = formats.map(|(format, is_metric_only)| {
        print(
            &OutputOptions { is_metric_only, groups: groups.clone(), ..with_metrics(format) },
            Some(Cpu(2)),
            block(10, 4000),
        )
    });
    insta::assert_snapshot!(printed.join("\n"));
}

#[test]
fn a_metric_is_unknown_where_it_would_be_wrong() {
    let found = |block| {
        let rows = rows::metrics(&with_metrics(Format::Text).selection, &block);
        [&rows[0], &rows[2]].map(|row| row.count.ok_or(row.status))
    };
    assert_eq!(found(block(10, 4000)), [Ok(30.0), Ok(40_000.0)]);
    assert_eq!(found(block(10, 400)), [Err(Status::TOO_SHORT), Ok(4000.0)]);
    let second = Duration::from_secs(1);
    let detached = TargetStats { coverage: Some(Coverage::new(second, second)), ..block(10, 4000) };
    assert_eq!(found(detached), [Ok(30.0), Err(Status::DETACHED)]);
}

#[test]
fn slow_calls_reach_each_format() {
    let cost = |cycles, blocked| CallCost {
        ranked: cycles as f64,
        counts: block(1, cycles).counts,
        waits: Waits { nanoseconds: [0.0, 0.0, blocked], calls: 1.0 },
    };
    let facts = CallFacts {
        began: jiff::Timestamp::from_second(2).unwrap(),
        cpu: Cpu(1),
        pid: Some(7),
        tid: Some(8),
        comm: Some("=a\x1b[2J".to_owned()),
        cgroup: Some("/web".to_owned()),
        arguments: vec!["-1".to_owned(), "4096".to_owned()],
        retval: Some("0".to_owned()),
        keys: Vec::new(),
        stack: vec!["serve [app]".to_owned(), "main [app]".to_owned()],
        longest_block: Some(LongestBlock {
            after_ns: 1000,
            ns: 5000,
            stack: vec!["futex_wait".to_owned()],
        }),
    };
    let drawn = [(5, 90), (6, 300), (7, 100)].map(|(lot, cycles)| (lot, cost(cycles, 0.0))).into();
    let slow = SlowCalls { dearest: vec![(cost(9000, 6000.0), facts)], most: 1, drawn, dropped: 0 };
    let target = TargetStats {
        slow: Some(slow),
        waits: Some(Waits { nanoseconds: [500.0, 1500.0, 6000.0], calls: 10.0 }),
        ..block(10, 1000)
    };
    let printed = [Format::Text, Format::Csv, Format::Trace].map(|format| {
        let mut layout = layout(format);
        layout.selection.ranking = Some(CallRanking {
            by: vec![EventId(0)],
            wall: EventId(0),
            slowest: Some(1),
            above: None,
        });
        print(&layout, None, target.clone())
    });
    serde_json::from_str::<serde_json::Value>(&printed[2]).unwrap();
    insta::assert_snapshot!(printed.join("\n"));
}
