//! Verdicts on simulated runs, whose truth is known.

use super::*;
use crate::model::{Batch, Batches, Scope};

/// 500 readings of a cost of 1,000 times `factor`. It has noise, rare dear calls, a level that wanders
/// with a memory of a tenth of the run, and a swing that is as slow as the run or slower.
fn simulated(random: &mut fastrand::Rng, factor: f64) -> RunFigure {
    let normal = |random: &mut fastrand::Rng| (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
    let (mut batches, mut level) = (Batches::default(), normal(random));
    let (phase, turns) = (random.f64(), 0.5 + random.f64() / 2.0);
    for step in 0..500 {
        level = 0.98 * level + 0.199 * normal(random);
        let swing = (std::f64::consts::TAU * (phase + turns * f64::from(step) / 500.0)).sin();
        let mean = 1.0
            + 0.03 * level
            + 0.02 * swing
            + 0.05 * normal(random)
            + if random.u8(..100) == 0 { 0.5 } else { 0.0 };
        let calls = f64::from(random.u32(50..150));
        batches.push(Batch { calls, sum: calls * 1000.0 * factor * mean });
    }
    RunFigure {
        value: batches.mean(),
        margin: batches.margin(),
        calls: Some(50_000.0),
        ..RunFigure::default()
    }
}

#[test]
fn at_most_5_percent_of_twins_differ_and_a_large_change_is_found() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut verdicts = |factor, wanted: &[ChangeVerdict]| {
        let change = |_| {
            Change::of(
                Some(&simulated(&mut random, 1.0)),
                Some(&simulated(&mut random, factor)),
                Some(true),
            )
        };
        (0..1000).map(change).filter(|it| wanted.contains(&it.verdict)).count()
    };
    let (false_alarms, found) = (
        verdicts(1.0, &[ChangeVerdict::Better, ChangeVerdict::Worse]),
        verdicts(1.25, &[ChangeVerdict::Worse]),
    );
    println!("{false_alarms} of 1,000 twins differ, and {found} of 1,000 changes by 25% are found");
    assert!(false_alarms <= 50 && found >= 900, "{false_alarms} and {found}");
}

fn run(figures: &[(&str, &str, Option<f64>, f64)]) -> RunFigures {
    let figure = |&(target, event, value, margin): &(&str, &str, _, _)| {
        let (cpus, by, key) = Default::default();
        let key = FigureKey {
            target: target.to_owned(),
            cpus,
            by,
            key,
            event: event.to_owned(),
            scope: Scope::Total,
        };
        (key, RunFigure { value, margin: Some(margin), calls: Some(100.0), ..RunFigure::default() })
    };
    RunFigures {
        name: "run".to_owned(),
        model: Some("N1".to_owned()),
        figures: figures.iter().map(figure).collect(),
    }
}

#[test]
fn targets_are_matched_across_rebuilds_and_namesakes_are_never_mixed_up() {
    let of = |labels: [&str; 5]| run(&labels.map(|label| (label, "cycles", Some(1.0), 0.0)));
    let old = of([
        "lb (prog 7)",
        "parse.isra.0 (app-1)",
        "f(int) (libx.so.1)",
        "init@0x10 (a)",
        "init@0x20 (a)",
    ]);
    let new = of([
        "lb (prog 90)",
        "parse (app-2)",
        "f(int) (libx.so.1)",
        "init@0x30 (a)",
        "init@0x40 (a)",
    ]);
    let verdicts: Vec<_> =
        Comparison::of(&old, &new).pairs.iter().map(|it| it.change.verdict.to_string()).collect();
    assert_eq!(verdicts, ["same", "same", "same", "new", "new", "gone", "gone"]);
}

#[test]
fn a_gate_fails_on_a_regression_beyond_the_margin_and_on_what_it_cannot_see() {
    let fails = |event, new: &[(&str, &str, Option<f64>, f64)], rules: &[&str]| {
        let mut comparison = Comparison::of(&run(&[("f", event, Some(1000.0), 0.0)]), &run(new));
        comparison.judge(&rules.iter().map(|it| it.parse().unwrap()).collect::<Vec<_>>()).unwrap();
        (comparison.has_failed(), comparison.notes.iter().any(|it| it.contains("too noisy")))
    };
    let cycles = |value, margin, rules| fails("cycles", &[("f", "cycles", value, margin)], rules);
    assert_eq!(cycles(Some(1030.0), 5.0, &["2%"]), (true, false));
    assert_eq!(cycles(Some(1030.0), 15.0, &["2%"]), (false, true));
    assert_eq!(cycles(Some(1030.0), 5.0, &["2%", "Cycles = 5 %"]), (false, false));
    assert_eq!(cycles(Some(500.0), 5.0, &["2%"]), (false, false));
    assert_eq!(cycles(None, 0.0, &["2%"]), (true, false));
    assert_eq!(fails("cycles", &[("g", "cycles", Some(1000.0), 0.0)], &["2%"]), (true, false));
    assert_eq!(
        fails("metric-ipc", &[("f", "metric-ipc", Some(900.0), 0.0)], &["ipc=2%"]),
        (true, false)
    );
    assert!("0.02".parse::<GateRule>().is_err());
}
