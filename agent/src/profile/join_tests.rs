//! The join on generated data: 100 ns windows, a 25 MHz timer, and a clock that NTP keeps bending.
//!
//! The generator knows which code ran in every nanosecond, and gives each kind its own level.

use agent_common::{Odds, Window};

use super::*;
use crate::{
    base::{Address, Cpu, Level, Monotonic, Slot, Thread, Ticks},
    model::{Memory, Scope, WindowsFor},
    spe::Kind,
};

const TICK_NS: u64 = 40;
const MILLISECOND: u64 = 1_000_000;
const CALLS: u64 = 200_000;
/// Odd, so that calls start at every phase of the timer.
const CALL_EVERY_NS: u64 = 10_007;
const MEAN_INTERVAL_NS: u64 = 200;
const TARGET: Slot = Slot(0);
const CPU: Cpu = Cpu(1);

#[derive(Clone, Copy, PartialEq)]
enum Code {
    Target = 1,
    Callee,
    Hook,
    Caller,
}

impl Code {
    fn range(self) -> std::ops::Range<Address> {
        Address(0x1000 * self as u64)..Address(0x1000 * self as u64 + 0x100)
    }

    fn sample(self, at: u64) -> PackedSample {
        let (level, latency) = match self {
            Self::Target => (Level::L1, 4),
            Self::Callee => (Level::Dram, 300),
            Self::Hook => (Level::Peer, 140),
            Self::Caller => (Level::Remote, 600),
        };
        PackedSample::new(
            self.range().start,
            Ticks(at / TICK_NS),
            Kind::load(level),
            crate::model::Timed::of_weight(true, Some(latency)),
            crate::spe::Events::empty(),
        )
    }
}

/// One call, in nanoseconds. Its window is the 100 ns from `WINDOW_OPENS`.
const CALL: [(Code, u64); 7] = [
    (Code::Caller, 400),
    (Code::Hook, 60 + 30),
    (Code::Target, 10),
    (Code::Callee, 20),
    (Code::Target, 10),
    (Code::Hook, 30 + 60),
    (Code::Caller, 400),
];
const WINDOW_OPENS: u64 = 460;

/// `CLOCK_MONOTONIC` at a true time. Like the kernel's, it is computed from the timer. Its rate
/// steps by 10 ppm or 20 ppm, at times that suit no schedule.
fn monotonic(at: u64) -> Monotonic {
    let at = at / TICK_NS * TICK_NS;
    let steps = [(303, 10.0), (1005, -20.0), (1504, 10.0)];
    let bend = steps.map(|(ms, ppm)| at.saturating_sub(ms * MILLISECOND) as f64 * ppm / 1e6);
    Monotonic((7e9 + at as f64 + bend.iter().sum::<f64>()) as u64)
}

fn pair(at: u64) -> ClockPair {
    ClockPair { time: monotonic(at), ticks: Ticks(at / TICK_NS) }
}

fn callees(callees: bool) -> WindowsFor {
    WindowsFor { own: false, callees }
}

struct Outcome {
    memory: Memory,
    /// The callee's samples, in and out of windows.
    callee_samples: u64,
    clock_error: f64,
}

/// `odds` gives the chance of a window by call number, and `kept` whether the ring had room for it.
fn simulate(pair_every_ms: u64, odds: impl Fn(u64) -> f64, kept: impl Fn(u64) -> bool) -> Outcome {
    let mut random = fastrand::Rng::with_seed(1);
    let mut joiner = Joiner::new([(Code::Target.range(), TARGET)], [Code::Hook.range()]);
    joiner.set_period(CPU, Ticks(0), MEAN_INTERVAL_NS as f64);
    let mut clock = ClockMap::new(pair(0));
    let end = CALLS * CALL_EVERY_NS;
    let step = pair_every_ms * MILLISECOND;
    (1..=end / step + 1).for_each(|index| clock.push(pair(index * step)));

    let mut callee_samples = 0;
    for call in 0..CALLS {
        let start = call * CALL_EVERY_NS;
        let mut at = start;
        for (code, length) in CALL {
            for _ in 0..length.div_ceil(MEAN_INTERVAL_NS) {
                let chance = length.min(MEAN_INTERVAL_NS) as f64 / MEAN_INTERVAL_NS as f64;
                if random.f64() < chance {
                    joiner.samples(CPU).push(code.sample(at + random.u64(..length)));
                    callee_samples += u64::from(code == Code::Callee);
                }
            }
            at += length;
        }
        // Another CPU runs the same helper all the while.
        joiner.samples(Cpu(0)).push(Code::Callee.sample(start + WINDOW_OPENS + 50));
        if random.f64() < odds(call) && kept(call) {
            let [start, end] = [0, 100].map(|offset| monotonic(start + WINDOW_OPENS + offset).0);
            let odds = Odds::from_probability(odds(call));
            joiner.add_window(
                &Window { start, end, slot: TARGET.0, cpu: CPU.0, thread: 1, odds },
                &clock,
            );
        }
        if call % 1000 == 0 {
            // Cut through the middle of this call.
            joiner.join(Ticks((start + WINDOW_OPENS + 50) / TICK_NS));
        }
    }
    joiner.join(Ticks(u64::MAX));
    let found = joiner.take().remove(&(TARGET, CPU)).unwrap();
    let memory =
        found.estimate(MEAN_INTERVAL_NS as f64, CALLS, callees(true), |callee| match callee {
            crate::symbol::LivePlace::Kernel(pc) => format!("{:#x}", pc.0),
            _ => unreachable!(),
        });
    Outcome { memory, callee_samples, clock_error: clock.take_error() }
}

impl Outcome {
    fn records(&self, level: Level) -> u64 {
        self.memory.stats(Scope::Total).at(level).all.records
    }

    /// Both the target and its callee run for 20 ns a call, at one operation a nanosecond.
    fn assert_estimates_hold(&self) {
        for (scope, level) in
            [(Scope::Own, Level::L1), (Scope::Total, Level::L1), (Scope::Total, Level::Dram)]
        {
            let stats = self.memory.stats(scope);
            let loads = stats.at(level).all;
            let (truth, margin) = (20.0 * CALLS as f64, stats.margin(&loads));
            // Half as much again is three standard deviations.
            assert!(
                (loads.operations - truth).abs() < 1.5 * margin,
                "{scope:?} {level:?}: {loads:?} ± {margin}"
            );
            assert!(margin < 0.2 * truth);
        }
    }
}

#[test]
fn windows_of_100_ns_find_the_callee_and_nothing_else() {
    let outcome = simulate(10, |_| 1.0, |_| true);
    outcome.assert_estimates_hold();
    assert!(outcome.records(Level::Dram) * 100 >= outcome.callee_samples * 99);
    assert_eq!(outcome.records(Level::Peer), 0, "the hook leaked in");
    assert!(outcome.records(Level::Remote) * 1000 < outcome.callee_samples, "the caller leaked in");
    assert_eq!(outcome.memory.stats(Scope::Own).at(Level::Dram).all.records, 0);

    let memory = &outcome.memory;
    let hook_share = memory.hook_records as f64 / memory.records_in_windows as f64;
    assert!((hook_share - 0.6).abs() < 0.02, "{hook_share}");
    assert_eq!(memory.slow_loads["0x2000"].mean_latency().map(f64::round), Some(300.0));
    assert!(outcome.clock_error < 150.0, "{}", outcome.clock_error);
}

#[test]
fn one_clock_pair_a_second_would_not_do_and_says_so() {
    let outcome = simulate(1000, |_| 1.0, |_| true);
    assert!(outcome.records(Level::Dram) * 2 < outcome.callee_samples);
    assert!(outcome.clock_error > 1000.0, "{}", outcome.clock_error);
}

#[test]
fn a_changing_share_of_windows_and_a_full_ring_are_scaled_out() {
    let odds = |call| if call < CALLS / 2 { 0.5 } else { 1.0 / 16.0 };
    simulate(10, odds, |call| call % 100 < 60).assert_estimates_hold();
}

#[test]
fn too_few_windows_put_the_total_in_doubt_but_not_the_self() {
    for odds in [0.0, 0.0002] {
        let memory = simulate(10, |_| odds, |_| true).memory;
        let too_few = |scope| memory.too_few(scope, &memory.stats(scope).all);
        assert_eq!((too_few(Scope::Own), too_few(Scope::Total)), (false, true), "{odds}");
    }
}

#[test]
fn a_window_takes_another_targets_code_but_not_another_threads() {
    let other = Slot(1);
    let mut joiner =
        Joiner::new([(Code::Target.range(), TARGET), (Code::Callee.range(), other)], []);
    let mut clock = ClockMap::new(pair(0));
    clock.push(pair(MILLISECOND));
    let [start, end] = [1000, 2000].map(|at| monotonic(at).0);
    joiner.add_window(
        &Window { start, end, slot: 0, cpu: CPU.0, thread: 7, odds: Odds::ALWAYS },
        &clock,
    );
    for (code, thread) in [(Code::Callee, 7), (Code::Caller, 8)] {
        joiner.samples(CPU).push(code.sample(1500).on(Thread(thread)));
    }
    joiner.join(Ticks(u64::MAX));

    let mut found = joiner.take();
    let pcs: Vec<_> = found.values().flat_map(JoinedRecords::callee_pcs).collect();
    assert_eq!(pcs, [(Code::Callee.range().start, 1)]);
    let mut memory = |slot, calls| {
        found
            .remove(&(slot, CPU))
            .unwrap()
            .estimate(1.0, calls, callees(calls > 0), |_| String::new())
    };
    let (outer, leaf) = (memory(TARGET, 1), memory(other, 0));
    assert_eq!(
        (outer.stats(Scope::Own).all.records, outer.stats(Scope::Total).all.records),
        (0, 1)
    );
    assert_eq!(outer.stats(Scope::Total).at(Level::Dram).all.records, 1);
    assert_eq!(leaf.stats(Scope::Own).all.records, 1);
    assert_eq!(leaf.stats(Scope::Total), leaf.stats(Scope::Own));
}
