//! The exact page, which is released, and the promises that it keeps.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::{
    base::Slot,
    event::EventId,
    model::{Count, Coverage, HistogramTotals, KeyValue, PartKey, Profile, Status},
    output::{
        Format, metrics_tests, parts_tests,
        tests::{CALLS, layout, memory, report},
    },
};

fn identity(name: &str) -> TargetLabels {
    TargetLabels { kind: "bpf", object: LabelValue::of(name), name: LabelValue::of(name) }
}

fn begin(metrics: &mut Metrics, names: &[&str]) {
    let targets = Slot::each(names.iter().map(|name| (identity(name), true))).collect();
    metrics.begin_session(targets, layout(Format::Text).selection, Some(0.01));
}

fn counting(names: &[&str]) -> Metrics {
    let mut metrics = Metrics::new(jiff::Timestamp::from_second(1_800_000_000).unwrap());
    begin(&mut metrics, names);
    metrics
}

fn samples(metrics: &Metrics) -> BTreeMap<String, f64> {
    let page = metrics.clone().into_page().unwrap();
    let lines = page.lines().filter(|line| !line.starts_with('#'));
    let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
    pairs.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

/// The one sample of a metric whose labels have these words.
#[track_caller]
fn sample(metrics: &Metrics, name: &str, words: &str) -> Option<f64> {
    let mut all = samples(metrics);
    all.retain(|series, _| {
        series.starts_with(&format!("spe_agent_{name}{{")) && series.contains(words)
    });
    assert!(all.len() < 2, "{all:?}");
    all.into_values().next()
}

fn first_block(report: &mut Report) -> &mut TargetStats {
    report.blocks.values_mut().next().unwrap()
}

fn full_page() -> String {
    let (mut metrics, mut interval) = (counting(&["xdp_lb", "bare"]), report(Some(memory())));
    let values = [vec![715; 980], vec![4965; 20]].concat();
    first_block(&mut interval).histogram =
        Some(HistogramTotals::of_values(&values).since(None, 1.0));
    first_block(&mut interval).in_flight = Some(2);
    metrics.add(interval);
    metrics.set_selectors(
        &[("-b name:xdp_lb".to_owned(), true), ("-k nft_do_chain".to_owned(), false)].into(),
    );
    metrics
        .set_usage(Usage { cpu_time: Duration::from_millis(250), resident_bytes: Some(1 << 23) });
    metrics.into_page().unwrap().replace(env!("CARGO_PKG_VERSION"), "VERSION")
}

#[test]
fn page() {
    insta::assert_snapshot!(full_page());
}

/// The metrics that only `-M` and `--by` add.
fn page_of_formulas_and_keys() -> String {
    let mut metrics = counting(&["xdp_lb"]);
    metrics.selection = metrics_tests::with_metrics(Format::Text).selection;
    metrics.selection.keys = vec!["comm".to_owned()];
    let mut target = parts_tests::block(10, 4000);
    let key = PartKey::Values([KeyValue::Text("nginx".to_owned())].into());
    target.parts.insert(key, parts_tests::block(10, 4000));
    let blocks = Profile::from_iter([((Slot(0), None), target)]);
    metrics.add(Report { duration: Duration::from_secs(1), blocks, ..Report::default() });
    metrics.into_page().unwrap()
}

#[test]
fn the_manual_has_every_metric() {
    let page = full_page() + &page_of_formulas_and_keys();
    let manual = include_str!("../../../../docs/reference/serve.md");
    let names: BTreeSet<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(names.len(), MetricFamily::ProcessStart as usize + 1);
    for name in names {
        assert!(manual.contains(&format!("`{}`", name.trim_start_matches("spe_agent_"))), "{name}");
    }
}

#[test]
fn the_time_without_probes_is_in_neither_the_calls_nor_their_seconds() {
    let (mut metrics, mut interval) = (counting(&["xdp_lb", "bare"]), report(None));
    let coverage = Some(Coverage::new(Duration::from_millis(100), Duration::from_millis(900)));
    *first_block(&mut interval) =
        TargetStats { calls: 50, unseen_calls: 450, lost: 5, coverage, ..TargetStats::default() };
    metrics.add(interval);
    let figures = ["calls_total", "lost_calls_total", "counted_seconds_total"]
        .map(|name| sample(&metrics, name, "xdp_lb"));
    assert_eq!(figures, [50.0, 5.0, 0.1].map(Some));
}

#[test]
fn an_unknown_cost_of_the_probes_is_no_overhead_of_zero() {
    let mut metrics = counting(&["xdp_lb", "bare"]);
    metrics.add(report(None));
    metrics.add(Report { lacks_probe_time: true, ..report(None) });
    assert_eq!(samples(&metrics).get("spe_agent_capacity_seconds_total"), Some(&2.0));
}

#[test]
fn what_is_unknown_adds_to_neither_side_of_a_ratio() {
    let mut metrics = counting(&["xdp_lb", "bare"]);
    let [known, mut unread, mut detached] = [(); 3].map(|()| report(None));
    let missed = Count::missed(CALLS, Status::empty()).finish(0.0, true);
    first_block(&mut unread).counts.insert(EventId(0), missed);
    let coverage = Some(Coverage::new(Duration::ZERO, Duration::from_secs(1)));
    *first_block(&mut detached) = TargetStats {
        coverage,
        counts: Profile::from_iter([(EventId(0), Count::default())]),
        ..TargetStats::default()
    };
    for interval in [known, unread, detached] {
        metrics.add(interval);
    }

    let of = |name, words| sample(&metrics, name, words);
    assert_eq!(
        [of("calls_total", "xdp_lb"), of("counted_seconds_total", "xdp_lb")],
        [Some(2000.0), Some(2.0)]
    );
    assert_eq!(
        [of("events_total", "\"cycles"), of("event_calls_total", "\"cycles")],
        [Some(800_000.0), Some(1000.0)]
    );
    assert_eq!(of("doubt_seconds_total", "\"cycles\",status=\"not-counted"), Some(1.0));
    assert_eq!(of("doubt_seconds_total", "detached"), Some(1.0));
    assert_eq!([of("calls_total", "bare"), of("events_total", "umask")], [None, None]);
}

#[test]
fn namesakes_share_their_series_and_no_label_has_an_address() {
    let mut metrics = counting(&["lb", "lb"]);
    let mut interval = report(None);
    let block = first_block(&mut interval).clone();
    interval.blocks.insert((Slot(1), None), block);
    metrics.add(interval);
    let of = |name| sample(&metrics, name, "lb");
    assert_eq!([of("calls_total"), of("counted_seconds_total")], [Some(2000.0), Some(1.0)]);
}

#[test]
fn a_name_stays_one_short_label() {
    let long = ["a", "b"].map(|end| "é".repeat(5000) + end);
    let metrics = counting(&["x\"} 1\nup{a=\"\\\x1b[2J", &long[0], &long[1]]);
    let mut series: Vec<_> = samples(&metrics).into_keys().collect();
    series.retain(|series| !series.contains("_total") && series.contains("kind="));
    assert_eq!(series.len(), 3);
    assert!(series[0].ends_with(r#",target="x\"} 1\\nup{a=\"\\\\u{1b}[2J"}"#), "{}", series[0]);
    assert!(series.iter().all(|series| series.len() < 600));
}

#[test]
fn those_that_have_been_gone_for_longest_are_forgotten() {
    let mut metrics = counting(&["steady"]);
    for round in 0..12 {
        metrics.end_session();
        let names: Vec<_> = (0..100).map(|number| format!("r{round}_{number}")).collect();
        begin(
            &mut metrics,
            &names.iter().map(String::as_str).chain(["steady"]).collect::<Vec<_>>(),
        );
    }
    let attached = |name| sample(&metrics, "target_attached", &format!("\"{name}\""));
    assert_eq!(
        ["r0_1", "r1_1", "r11_1", "steady"].map(attached),
        [Some(0.0), Some(0.0), Some(1.0), Some(1.0)]
    );
    metrics.end_session();
    assert_eq!(metrics.places.len(), MOST_RETIRED_PLACES + 101);
    assert_eq!(sample(&metrics, "target_attached", "\"r0_1\""), None);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    #[test]
    fn no_counter_falls_or_vanishes(
        steps in prop::collection::vec((any::<[bool; 3]>(), prop::collection::vec(0..1u64 << 41, 0..5), 0.1..9.0), 1..12),
    ) {
        let (mut metrics, mut before) = (counting(&["a", "b"]), BTreeMap::new());
        for ([renews, swaps, has_spe], values, weight) in steps {
            if renews {
                metrics.end_session();
                begin(&mut metrics, if swaps { &["c", "a"] } else { &["a", "b"] });
            }
            let mut interval = report(has_spe.then(memory));
            first_block(&mut interval).histogram = Some(HistogramTotals::of_values(&values).since(None, weight));
            metrics.add(interval);
            let mut after = samples(&metrics);
            after.retain(|series, _| !series.contains("attached"));
            for (series, value) in &before {
                prop_assert!(after.get(series) >= Some(value), "{series}");
            }
            before = after;
        }
    }
}

#[test]
fn keys_are_bounded_and_containers_are_named() {
    let (id, pod) = ("ab".repeat(32), "0f1e2d3c_4b5a_6978_8796_a5b4c3d2e1f0");
    let mut metrics = counting(&["xdp_lb"]);
    metrics.selection.keys = vec!["cgroup".to_owned(), "log2(arg2->pid)".to_owned()];
    let mut target = TargetStats::default();
    for number in 1..=130 {
        let path =
            format!("/kubepods.slice/kubepods-burstable-pod{pod}.slice/cri-containerd-{id}.scope");
        let key = PartKey::Values([path, number.to_string()].map(KeyValue::Text).into());
        target.parts.insert(key, parts_tests::block(1, number));
    }
    let interval = |target, seconds| Report {
        duration: Duration::from_secs(seconds),
        blocks: Profile::from_iter([((Slot(0), None), target)]),
        ..Report::default()
    };
    metrics.add(interval(target, 1));
    let keyed = |metrics: &Metrics| {
        samples(metrics)
            .into_iter()
            .filter(|it| it.0.starts_with("spe_agent_keyed_calls"))
            .collect::<Vec<_>>()
    };
    let labels = format!(r#"container="{id}",pod="{}",arg2="130""#, pod.replace('_', "-"));
    assert_eq!(
        (keyed(&metrics).len(), sample(&metrics, "keyed_calls_total", &labels)),
        (101, Some(1.0))
    );
    metrics.add(interval(TargetStats::default(), 1000));
    assert!(
        matches!(&keyed(&metrics)[..], [(series, 30.0)] if series.contains(r#"arg2="[other]""#))
    );
}
