//! The real pace and join on simulated hosts of many CPUs.
//!
//! Each CPU runs at 3 GHz, and spends a share of its time in the kernel, where it does 0.4 sampled
//! operations a cycle. Its sampler counts down as SPE's does, and starts anew when its period is
//! set. Its ring holds 256 KiB, and shows its records when it is half full or flushed.

use std::{mem, ops::Range};

use agent_common::{Odds, Window};
use fastrand::Rng;
use hashbrown::HashMap;

use super::*;
use crate::{
    base::{Address, Cpu, Level, Monotonic, Slot, Ticks},
    model::{Memory, Scope, Timed, WindowsFor},
    spe::{Events, Kind},
};

const HERTZ: f64 = 3e9;
const OPERATIONS_A_CYCLE: f64 = 0.4;
const BUDGET: u64 = 500_000;
const RING_RECORDS: usize = 4096;
/// What `SpeRings::periods` allows with such a ring.
const SHORTEST_PERIOD: u64 = 29_440;
const JITTER: f64 = 127.5;
const POLL_NS: u64 = POLL_EVERY.as_nanos() as u64;
const POLLS_A_JOIN: u64 = JOIN_EVERY.as_nanos() as u64 / POLL_NS;
const POLLS_A_SECOND: u64 = 1_000_000_000 / POLL_NS;

const TARGET: Slot = Slot(0);
const CALLS_A_SECOND: f64 = 1e6;
const CALL_NS: u64 = 200;
/// The PC, the level and the operations of each part of a call.
const OWN: (u64, Level, f64) = (0x1000, Level::L1, 20.0);
const CALLEE: (u64, Level, f64) = (0x2000, Level::Dram, 100.0);

#[derive(Default)]
struct SimulatedCpu {
    countdown: f64,
    hidden: Vec<PackedSample>,
    visible: Vec<PackedSample>,
    has_overflowed: bool,
    calls: u64,
}

struct SimulatedHost {
    cpus: Vec<SimulatedCpu>,
    random: Rng,
    polls: u64,
    odds: Odds,
    joiner: Joiner,
    clock: ClockMap,
    periods: PeriodPace,
    windows: WindowPace,
}

/// What one second gave.
#[derive(Default)]
struct Second {
    memory: Memory,
    records: u64,
    /// The polls that found a ring stopped.
    overflows: u64,
}

impl SimulatedHost {
    fn new(cpus: usize) -> Self {
        let pair = |at| ClockPair { time: Monotonic(at), ticks: Ticks(at) };
        let mut clock = ClockMap::new(pair(0));
        clock.push(pair(100_000_000_000));
        let longest = (HERTZ as u64 * cpus as u64 / BUDGET).next_multiple_of(256);
        let own: Range<Address> = Address(OWN.0)..Address(OWN.0 + 4);
        let mut host = Self {
            cpus: (0..cpus).map(|_| SimulatedCpu::default()).collect(),
            random: Rng::with_seed(1),
            polls: 0,
            odds: Odds::ALWAYS,
            joiner: Joiner::new([(own, TARGET)], []),
            clock,
            periods: PeriodPace::new(BUDGET, SHORTEST_PERIOD..=longest),
            windows: WindowPace::new(cpus),
        };
        host.windows.add(TARGET);
        host.set_period();
        host
    }

    fn set_period(&mut self) {
        let period = self.periods.period() as f64 + JITTER;
        for (id, cpu) in (0..).zip(&mut self.cpus) {
            cpu.countdown = period;
            cpu.visible.append(&mut cpu.hidden);
            self.joiner.set_period(Cpu(id), Ticks(self.polls * POLL_NS), period);
        }
    }

    /// Runs all CPUs until the next poll, and returns how many calls their windows stand for.
    fn run(&mut self, kernel_share: f64, calls_a_second: f64) -> f64 {
        let Self { random, joiner, clock, odds, .. } = self;
        let seconds = POLL_EVERY.as_secs_f64();
        let calls = (calls_a_second * seconds / self.cpus.len() as f64).ceil() as u64;
        let in_kernel = kernel_share * HERTZ * OPERATIONS_A_CYCLE * seconds / calls as f64;
        let (gap, period, mut windows) = (POLL_NS / calls, self.periods.period() as f64, 0.0);
        for (id, cpu) in (0..).zip(&mut self.cpus) {
            for start in (0..calls).map(|call| self.polls * POLL_NS + call * gap) {
                let elsewhere =
                    (0x3000, Level::Remote, 2.0 * random.f64() * (in_kernel - OWN.2 - CALLEE.2));
                for (at, (pc, level, operations)) in
                    [(10, OWN), (100, CALLEE), (2 * CALL_NS, elsewhere)]
                {
                    cpu.countdown -= operations;
                    while cpu.countdown < 0.0 {
                        cpu.countdown += period + 255.0 * random.f64();
                        cpu.write(Address(pc), Ticks(start + at), level);
                    }
                }
                if random.f64() < odds.probability() {
                    let window = Window {
                        start,
                        end: start + CALL_NS,
                        cpu: id,
                        odds: *odds,
                        ..Window::default()
                    };
                    joiner.add_window(&window, clock);
                    windows += 1.0 / odds.probability();
                }
            }
            cpu.calls += calls;
        }
        self.polls += 1;
        windows
    }

    fn poll(&mut self, calls: f64, second: &mut Second) {
        let is_flushed = self.polls.is_multiple_of(POLLS_A_JOIN);
        let mut drain =
            Drain { records: 0, elapsed: POLL_EVERY, is_flushed, has_overflowed: false };
        for (id, cpu) in (0..).zip(&mut self.cpus) {
            if is_flushed {
                cpu.visible.append(&mut cpu.hidden);
            }
            drain.records += cpu.visible.len() as u64;
            drain.has_overflowed |= mem::take(&mut cpu.has_overflowed);
            self.joiner.samples(Cpu(id)).extend(cpu.visible.drain(..));
        }
        second.records += drain.records;
        second.overflows += u64::from(drain.has_overflowed);
        if self.periods.steer(drain).is_some() {
            self.set_period();
        }
        for (_, odds) in self.windows.steer(&HashMap::from([(TARGET, calls)]), POLL_EVERY) {
            self.odds = odds;
        }
        if is_flushed {
            self.joiner.join(Ticks(self.polls * POLL_NS));
            self.windows.learn(&self.joiner.operations_in_a_window(), self.periods.period());
        }
    }

    fn second(&mut self, kernel_share: f64, calls_a_second: f64) -> Second {
        let (mut second, mut grain) = (Second::default(), 0);
        for _ in 0..POLLS_A_SECOND {
            grain = grain.max(self.periods.period());
            let calls = self.run(kernel_share, calls_a_second);
            self.poll(calls, &mut second);
        }
        let (mut found, windows) = (self.joiner.take(), WindowsFor { own: false, callees: true });
        for (id, cpu) in (0..).zip(&mut self.cpus) {
            let (found, calls) = (found.remove(&(TARGET, Cpu(id))), mem::take(&mut cpu.calls));
            second.memory +=
                found.unwrap_or_default().estimate(grain as f64, calls, windows, |_| String::new());
        }
        second
    }
}

impl SimulatedCpu {
    fn write(&mut self, pc: Address, time: Ticks, level: Level) {
        if self.hidden.len() + self.visible.len() == RING_RECORDS {
            self.has_overflowed = true;
            return;
        }
        let timed = Timed::default();
        self.hidden.push(PackedSample::new(pc, time, Kind::load(level), timed, Events::empty()));
        if self.hidden.len() == RING_RECORDS / 2 {
            self.visible.append(&mut self.hidden);
        }
    }
}

impl Second {
    fn callee_samples(&self) -> u64 {
        self.memory.total.records_at(CALLEE.1)
    }

    fn assert_estimates_hold(&self) {
        assert_eq!(self.memory.total.records_at(Level::Remote), 0);
        for (_, level, operations) in [OWN, CALLEE] {
            let loads = self.memory.total.at(level).all;
            let error = loads.operations - operations * self.memory.calls as f64;
            // Twice the margin is four standard deviations.
            assert!(
                error.abs() < 2.0 * self.memory.margin(Scope::Total, &loads),
                "{level:?}: {error}"
            );
        }
    }
}

/// The callee's samples in the third and the fourth second, at a tenth of the time in the kernel.
fn settled_samples(cpus: usize) -> [u64; 2] {
    let mut host = SimulatedHost::new(cpus);
    let seconds = [(); 4].map(|()| host.second(0.1, CALLS_A_SECOND));
    for second in &seconds {
        let (samples, windows) = (second.callee_samples(), second.memory.windows);
        println!(
            "{cpus} CPUs: {samples} samples of callees, {} records, {windows} windows",
            second.records
        );
        second.assert_estimates_hold();
        assert!(second.records <= BUDGET && second.overflows == 0);
        assert!(windows as f64 <= 1.05 * (4000.0 * cpus as f64).min(800_000.0));
    }
    [2, 3].map(|second| seconds[second].callee_samples())
}

#[test]
fn callees_have_a_thousand_samples_a_second_on_192_cpus() {
    let samples = settled_samples(192);
    assert!(samples.iter().all(|&samples| samples >= 1000), "{samples:?}");
}

#[test]
fn callees_have_several_times_enough_for_shares_on_64_and_384_cpus() {
    for cpus in [64, 384] {
        let samples = settled_samples(cpus);
        assert!(samples.iter().all(|&samples| samples >= 500), "{cpus}: {samples:?}");
    }
}

#[test]
fn a_hundredfold_burst_overflows_no_ring_and_is_back_in_budget_at_once() {
    for cpus in [64, 192, 384] {
        let mut host = SimulatedHost::new(cpus);
        host.second(0.01, 1e5);
        assert_eq!(host.periods.period(), SHORTEST_PERIOD);
        let burst = host.second(1.0, 1e5);
        println!("{cpus} CPUs: {} records in the burst's first second", burst.records);
        burst.assert_estimates_hold();
        // A ring shows nothing until it is half full, and those records come on top.
        assert!(burst.overflows == 0 && burst.records < BUDGET + (cpus * RING_RECORDS / 2) as u64);
        assert!(host.second(1.0, 1e5).records <= BUDGET);
    }
}

#[test]
fn estimates_are_unbiased_while_the_period_keeps_changing() {
    let (mut host, mut all) = (SimulatedHost::new(16), Memory::default());
    let mut periods = Vec::new();
    for kernel_share in [0.02, 1.0].repeat(3) {
        all += host.second(kernel_share, CALLS_A_SECOND).memory;
        periods.push(host.periods.period());
    }
    assert!(periods.windows(2).all(|pair| pair[0] != pair[1]), "{periods:?}");
    let callee = all.total.at(CALLEE.1).all;
    assert!(all.margin(Scope::Total, &callee) < 0.07 * callee.operations);
    Second { memory: all, ..Second::default() }.assert_estimates_hold();
}

#[test]
fn an_overflow_brings_the_longest_period_back() {
    let mut pace = PeriodPace::new(BUDGET, 10_240..=1_000_000);
    let quiet = Drain { records: 0, elapsed: JOIN_EVERY, is_flushed: true, has_overflowed: false };
    let drains = [quiet, quiet, Drain { has_overflowed: true, is_flushed: false, ..quiet }];
    assert_eq!(drains.map(|drain| pace.steer(drain)), [Some(10_240), None, Some(1_000_000)]);
}

#[test]
fn the_odds_of_a_window_fall_at_once_and_rise_by_doublings() {
    let mut pace = WindowPace::new(2);
    pace.add(TARGET);
    let one_in = [900.0, 120_000.0, 100_000.0, 0.0, 0.0].map(|calls| {
        let changed = pace.steer(&HashMap::from([(TARGET, calls)]), POLL_EVERY).next();
        changed.map(|(_, odds)| (1.0 / odds.probability()).round())
    });
    assert_eq!(one_in, [Some(1.0), Some(128.0), None, Some(64.0), Some(32.0)]);
}
