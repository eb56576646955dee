//! Which calls are drawn, and the arithmetic that goes with it.

use std::cell::{Cell, RefCell};

use agent_common::{BUCKETS, SampleRng, bucket_of, draws, square, sum_of_squares, values_of};
use proptest::prelude::*;

struct Seeded {
    every: Cell<u32>,
    random: RefCell<fastrand::Rng>,
}

impl SampleRng for Seeded {
    fn every(&self) -> u32 {
        self.every.get()
    }
    fn is_steered(&self) -> bool {
        true
    }
    fn random(&self) -> u32 {
        self.random.borrow_mut().u32(..)
    }
}

fn rng(every: u32) -> Seeded {
    Seeded { every: every.into(), random: fastrand::Rng::with_seed(7).into() }
}

#[test]
fn each_place_in_a_pattern_of_n_calls_is_drawn_once_in_n() {
    let (rng, countdown, mut drawn) = (rng(64), Cell::new(0), [0; 64]);
    for call in 0..64 * 64 * 400 {
        drawn[call % 64] += u32::from(draws(&countdown, &rng));
    }
    assert!(drawn.iter().all(|times| (320..480).contains(times)), "{drawn:?}");
}

#[test]
fn the_first_call_is_not_favoured() {
    let rng = rng(64);
    assert!((0..6400).filter(|_| draws(&Cell::new(0), &rng)).count() <= 100);
}

#[test]
fn a_long_gap_ends_when_n_falls() {
    let (rng, countdown) = (rng(1 << 20), Cell::new(0));
    assert!(!draws(&countdown, &rng));
    rng.every.set(1);
    assert!((0..10).all(|_| draws(&countdown, &rng)));
}

fn of_any_size() -> impl Strategy<Value = u64> {
    (0..47u32, any::<u64>()).prop_map(|(bits, any)| any >> (63 - bits))
}

proptest! {
    #[test]
    fn a_square_keeps_four_digits(value in of_any_size()) {
        let truth = (value as f64).powi(2);
        prop_assert!((sum_of_squares(square(value)) - truth).abs() <= truth * 1e-4);
    }

    #[test]
    fn a_value_lies_in_its_bucket(value in of_any_size()) {
        let (bucket, values) = (bucket_of(value), values_of(bucket_of(value)));
        prop_assert!(values.contains(&value) || bucket == BUCKETS - 1 && value >= 1 << 40);
        prop_assert!(values.end - values.start <= (values.start / 16).max(1));
    }
}
