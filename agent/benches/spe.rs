//! How many SPE records one core decodes and attributes in a second of its time.

mod planted;

use std::{collections::BTreeMap, time::Duration};

use nix::time::{ClockId, clock_gettime};
use planted::{Capture, Counts, Expected, Poll};
use spe_agent::{
    internals::{
        Followed, Joiner, Kinds, Level, LivePlace, Memory, PackedSample, Scope, Slot,
        ThreadWindowJoin, WindowsFor,
    },
    spe::{Decoder, SourceTable},
};

const TARGET: f64 = 20e6;
/// The first only grows the buffers, as the start of a live run does.
const ROUNDS: usize = 10;
const WINDOWS: WindowsFor = WindowsFor { own: false, callees: true };

fn main() {
    let capture = Capture::generate();
    for (name, by_thread) in [("by CPU", false), ("by thread", true)] {
        let mut pipeline = Pipeline::new(by_thread);
        let mut times: Vec<_> = (0..ROUNDS).map(|_| pipeline.round(&capture)).skip(1).collect();
        times.sort();
        let rate = |time: Duration| capture.records as f64 / time.as_secs_f64() / 1e6;
        println!(
            "SPE {name}: {:.1} million records a second of CPU time ({:.1} to {:.1}); the target is {}",
            rate(times[times.len() / 2]),
            rate(times[times.len() - 1]),
            rate(times[0]),
            TARGET / 1e6
        );
    }
}

/// What the live sampler does between its rings and its report.
struct Pipeline {
    decoders: Vec<Decoder>,
    joiner: Joiner,
    follower: Option<ThreadWindowJoin>,
}

impl Pipeline {
    fn new(by_thread: bool) -> Self {
        let mut joiner = Joiner::new([], planted::hook_code());
        let mut follower = ThreadWindowJoin::default();
        for slot in planted::slots() {
            let own_code = planted::own_code(slot);
            joiner.set_code(slot, own_code.clone());
            follower.follow(
                slot,
                Followed {
                    own_code,
                    entries: Vec::new(),
                    windows: WINDOWS,
                    serves_interrupts: false,
                },
            );
        }
        let decoders = planted::cpus().map(|_| Decoder::default()).collect();
        Self { decoders, joiner, follower: by_thread.then_some(follower) }
    }

    /// Takes in the whole capture, checks the outcome, and gives the CPU time up to the check.
    fn round(&mut self, capture: &Capture) -> Duration {
        let started = cpu_time();
        let records: u64 = capture.polls.iter().map(|poll| self.drain(poll, capture)).sum();
        if let Some(follower) = &mut self.follower {
            follower.join(&mut self.joiner, capture.end, |_, _, _| LivePlace::Unknown);
        }
        self.joiner.join(capture.end);
        let found = self.joiner.take();
        let spent = cpu_time().saturating_sub(started);

        let mut memories = BTreeMap::<Slot, Memory>::new();
        for ((slot, _), found) in found {
            *memories.entry(slot).or_default() +=
                found.estimate(1.0, 1, WINDOWS, |_| String::new());
        }
        assert_eq!(records, capture.records);
        assert_eq!(memories.values().map(outcome).collect::<Vec<_>>(), capture.expected);
        spent
    }

    fn drain(&mut self, poll: &Poll, capture: &Capture) -> u64 {
        let (mut records, table) = (0, SourceTable::of(std::hint::black_box(planted::MIDR)));
        for ((cpu, bytes), decoder) in planted::cpus().zip(&poll.aux).zip(&mut self.decoders) {
            let samples = self.joiner.samples(cpu);
            let kinds = Kinds::new(table);
            decoder.decode(
                bytes,
                #[inline(always)]
                |record| {
                    records += 1;
                    samples.extend(PackedSample::of_spe(record, &kinds));
                },
            );
        }
        match &mut self.follower {
            Some(follower) => {
                poll.edges.iter().for_each(|&edge| follower.add_edge(edge, &capture.clock));
            }
            None => {
                poll.windows
                    .iter()
                    .for_each(|window| self.joiner.add_window(window, &capture.clock));
            }
        }
        records
    }
}

fn outcome(memory: &Memory) -> Expected {
    let [own, total] =
        [Scope::Own, Scope::Total].map(|scope| memory.stats(scope)).map(|stats| Counts {
            loads: Level::ALL.map(|level| stats.at(level).all.records),
            stores: stats.stores.records,
            branch_misses: stats.branch_misses.records,
            tlb_misses: stats.tlb_misses.records,
            all: stats.all.records,
        });
    let slow_callee_loads = memory.slow_loads.values().map(|loads| loads.all.records).sum();
    Expected { own, total, slow_callee_loads, hook: memory.hook_records, windows: memory.windows }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("Linux has this clock").into()
}
