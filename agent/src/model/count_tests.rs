use agent_common::Reading;

use super::{Bias, Count, Measured, Method, Status};

const USUAL: Method = Method { scale: true, raw: false };

/// The probes add 500 to each call.
fn calls(count: u64, running: u64, observed: u64, due: u64) -> Measured {
    let bias = Some(Bias { per_call: 500.0, noise: 4.0 }.times(observed as f64));
    let raw = Reading { count, enabled: 100, running };
    Measured { raw, observed, due, bias, ..Measured::default() }
}

fn measured(count: u64, running: u64, observed: u64, due: u64) -> Count {
    Count::measured(calls(count, running, observed, due), USUAL)
}

/// Of calls that cost `drawn`, out of `due`.
fn sampled(drawn: &[u64], due: u64) -> Count {
    let (observed, readings) = (drawn.len() as u64, drawn.iter().map(|cost| cost + 500));
    let squares = Some(readings.clone().map(|reading| reading.pow(2) as f64).sum());
    let whole = calls(readings.sum(), 100, observed, due);
    Count::measured(Measured { passed_over: due - observed, squares, ..whole }, USUAL)
}

fn summary(count: Count) -> String {
    format!("{:?} {:?} {}", count.value(), count.per_call(), count.status())
}

#[test]
fn a_target_of_100_a_call_reads_so_however_it_was_observed() {
    let (whole, multiplexed) = (measured(60_000, 100, 100, 100), measured(15_000, 25, 100, 100));
    let half_lost = measured(30_000, 100, 50, 100);
    let [mut one_cpu_never_ran, mut rotated] = [measured(30_000, 100, 50, 50); 2];
    one_cpu_never_ran += measured(0, 0, 50, 50);
    rotated += Count::out_of_turn(50);
    let outer = Count::measured(Measured { paused: 9000, ..calls(69_000, 100, 100, 100) }, USUAL);
    for count in [whole, multiplexed, half_lost, one_cpu_never_ran, rotated, outer] {
        assert_eq!(summary(count.finish(0.0, true)), "Some(10000.0) Some(100.0) ok");
    }
    assert_eq!(summary(whole.finish(0.5, true)), "Some(15000.0) Some(100.0) ok");
    assert_eq!(half_lost.finish(0.0, true).observed(), Some(0.5));
    assert_eq!(rotated.finish(0.0, true).running().to_string(), "0.5");
    assert_eq!(outer.finish(0.0, true).removed(), Some(Bias { per_call: 590.0, noise: 4.0 }));
}

#[test]
fn scaling_and_calibration_can_each_be_left_out() {
    let count = |scale, raw| {
        Count::measured(calls(15_000, 25, 100, 200), Method { scale, raw }).finish(0.0, scale)
    };
    assert_eq!(count(false, false).value(), Some(2500.0));
    assert_eq!(summary(count(true, true)), "Some(120000.0) Some(600.0) uncalibrated");
}

#[test]
fn only_an_idle_or_free_target_reads_zero() {
    let uncalibrated = Measured { bias: None, ..calls(5000, 100, 10, 10) };
    for (count, expected) in [
        (measured(0, 100, 0, 0), "Some(0.0) None ok"),
        (measured(0, 0, 10, 10), "None None not-counted"),
        (measured(0, 100, 0, 10), "None None not-counted"),
        (Count::out_of_turn(10), "None None not-counted"),
        (sampled(&[], 10), "None None not-counted+few-samples"),
        (Count::missed(0, Status::NOT_SUPPORTED), "None None not-supported"),
        (measured(4000, 100, 10, 10), "Some(0.0) Some(0.0) below-noise"),
        (measured(5030, 100, 10, 10), "Some(30.0) Some(3.0) below-noise"),
        (Count::measured(uncalibrated, USUAL), "Some(5000.0) Some(500.0) uncalibrated"),
    ] {
        assert_eq!(summary(count.finish(0.0, true)), expected);
    }
}

#[test]
fn calls_that_had_a_smaller_chance_weigh_more() {
    let mut count = sampled(&[1000; 100], 100);
    count += sampled(&[100; 100], 9900);
    assert_eq!(count.finish(0.0, true).value(), Some(100.0 * 1000.0 + 9900.0 * 100.0));
}

#[test]
fn a_total_stands_in_for_an_interval_in_which_no_call_was_drawn() {
    let mut total = sampled(&[100; 40], 900).finish(0.0, true);
    total += sampled(&[], 100).finish(0.0, true);
    assert_eq!(summary(total), "Some(100000.0) Some(100.0) ok");
}

#[test]
fn the_margin_holds_the_truth_about_19_times_in_20() {
    let mut random = fastrand::Rng::with_seed(4);
    let costs: Vec<_> = (0..4000).map(|_| random.u64(0..2000)).collect();
    let truth = costs.iter().sum::<u64>() as f64;
    let is_within = |_: &u32| {
        let drawn: Vec<_> = costs.iter().copied().filter(|_| random.u32(0..16) == 0).collect();
        let count = sampled(&drawn, 4000).finish(0.0, true);
        (count.value().unwrap() - truth).abs() <= count.margin().unwrap()
    };
    let within = (0..1000).filter(is_within).count();
    assert!((925..=975).contains(&within), "{within}");
}

#[test]
fn parts_add_up_to_their_whole_though_one_came_out_below_zero() {
    let finished = |count, calls| measured(count, 100, calls, calls).finish(0.0, true);
    let (whole, [mut low, mut high]) =
        (finished(101_000, 200), [48_000, 53_000].map(|it| finished(it, 100)));
    assert_eq!([whole, low, high].map(|count| count.value()), [1000.0, 0.0, 3000.0].map(Some));
    Count::share_deficit(&whole, vec![&mut low, &mut high]);
    assert_eq!(
        [low, high].map(summary),
        ["Some(0.0) Some(0.0) below-noise", "Some(1000.0) Some(10.0) below-noise"]
    );
}

#[test]
fn a_counter_that_stood_still_gives_no_zero() {
    for (count, expected) in
        [(0, "None None not-counted"), (60_000, "Some(10000.0) Some(100.0) ok")]
    {
        let mut count = measured(count, 100, 100, 100).finish(0.0, true);
        count.discard_if_stopped();
        assert_eq!(summary(count), expected);
    }
}
