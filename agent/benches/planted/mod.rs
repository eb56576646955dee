//! A quarter of a second, which is what the sampler joins at once, of a host that writes 20 million
//! records and 100,000 call windows a second.
//!
//! Each CPU spends half of its time in calls, and half of the calls log a window. One call in four
//! is preempted for a while. The generator notes what each target should be given.

mod counts;

use std::ops::Range;

use agent_common::{
    Odds, Window,
    threads::{CallKey, Edge, EdgeKind, StackId},
};
pub use counts::Counts;
use fastrand::Rng;
use recording::{NEOVERSE_N1, Operation, Record};
use spe_agent::{
    internals::{Address, ClockMap, ClockPair, Cpu, Monotonic, Slot, Thread, Ticks},
    spe::Midr,
};

pub const MIDR: Midr = Midr(NEOVERSE_N1);

const CPUS: u32 = 16;
const TARGETS: u32 = 8;
const HOOK_FUNCTIONS: u64 = 40;
/// For each target.
const CALLEES: u64 = 16;
const OTHER_FUNCTIONS: u64 = 4000;
const FUNCTION_BYTES: u64 = 512;

const TICK_NS: u64 = 40;
const POLLS: u64 = 25;
const POLL_TICKS: u64 = 10_000_000 / TICK_NS;
const RECORD_GAP_TICKS: Range<u64> = 1..40;
/// The length of a call, and of the gap between two.
const CALL_TICKS: Range<u64> = 100..1900;
const WINDOW_PROBABILITY: f64 = 0.5;

pub struct Capture {
    pub polls: Vec<Poll>,
    pub clock: ClockMap,
    pub end: Ticks,
    pub records: u64,
    /// By slot.
    pub expected: Vec<Expected>,
}

/// What the rings hold when they are drained. Windows and edges tell of the same calls.
#[derive(Clone)]
pub struct Poll {
    /// By CPU.
    pub aux: Vec<Vec<u8>>,
    pub windows: Vec<Window>,
    pub edges: Vec<Edge>,
}

/// A target's records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    pub own: Counts,
    pub total: Counts,
    pub slow_callee_loads: u64,
    pub hook: u64,
    pub windows: u64,
}

#[derive(Clone, Copy)]
struct Call {
    slot: Slot,
    thread: Thread,
    has_window: bool,
}

pub fn cpus() -> impl Iterator<Item = Cpu> {
    (0..CPUS).map(Cpu)
}

pub fn slots() -> impl Iterator<Item = Slot> {
    (0..TARGETS).map(Slot)
}

pub fn own_code(slot: Slot) -> Vec<Range<Address>> {
    [0, 1].map(|part| own_part(slot, part)).into()
}

pub fn hook_code() -> impl Iterator<Item = Range<Address>> {
    (0..HOOK_FUNCTIONS).map(hook_function)
}

/// The three kinds of function are mingled in the kernel's text, so no bounds tell them apart.
fn function(kind: u64, index: u64) -> Range<Address> {
    let start = 0xffff_8000_8000_0000 + (index * 3 + kind) * FUNCTION_BYTES;
    Address(start)..Address(start + FUNCTION_BYTES)
}

fn own_part(slot: Slot, part: u64) -> Range<Address> {
    function(0, (part * u64::from(TARGETS) + u64::from(slot.0)) * 241)
}

fn hook_function(index: u64) -> Range<Address> {
    function(1, index * 97)
}

impl Capture {
    pub fn generate() -> Self {
        let pair = |poll| {
            let ticks = poll * POLL_TICKS;
            ClockPair { time: Monotonic(ticks * TICK_NS), ticks: Ticks(ticks) }
        };
        let mut clock = ClockMap::new(pair(0));
        (1..=POLLS).for_each(|poll| clock.push(pair(poll)));
        let aux = cpus().map(|_| Vec::new()).collect();
        let mut capture = Self {
            polls: vec![Poll { aux, windows: Vec::new(), edges: Vec::new() }; POLLS as usize],
            clock,
            end: pair(POLLS).ticks,
            records: 0,
            expected: vec![Expected::default(); TARGETS as usize],
        };
        for cpu in cpus() {
            let random = Rng::with_seed(cpu.0.into());
            Timeline { capture: &mut capture, cpu, random, now: 0, next_record: 0 }.fill();
        }
        for poll in &mut capture.polls {
            poll.windows.sort_by_key(|window| window.end);
            poll.edges.sort_by_key(|edge| edge.time);
        }
        capture
    }
}

/// One CPU's part of the capture. Times are in ticks.
struct Timeline<'a> {
    capture: &'a mut Capture,
    cpu: Cpu,
    random: Rng,
    now: u64,
    next_record: u64,
}

impl Timeline<'_> {
    fn fill(&mut self) {
        while self.now + 3 * CALL_TICKS.end < self.capture.end.0 {
            let [gap, length] = [(); 2].map(|()| self.random.u64(CALL_TICKS));
            self.run(gap, None);
            let call = Call {
                slot: Slot(self.random.u32(..TARGETS)),
                thread: Thread(1000 + self.cpu.0 * 8 + self.random.u32(..8)),
                has_window: self.random.f64() < WINDOW_PROBABILITY,
            };
            self.call(call, length);
        }
    }

    fn call(&mut self, call: Call, length: u64) {
        let start = self.now * TICK_NS;
        self.log(call, EdgeKind::OPEN);
        self.run(length / 2, Some(call));
        if self.random.u8(..4) == 0 {
            self.log(call, EdgeKind::LEAVE);
            self.run(length / 8, None);
            self.log(call, EdgeKind::RESUME);
        }
        self.run(length / 2, Some(call));
        self.log(call, EdgeKind::CLOSE);
        if call.has_window {
            let (end, odds) = (self.now * TICK_NS, Odds::from_probability(WINDOW_PROBABILITY));
            let (slot, cpu, thread) = (call.slot.0, self.cpu.0, call.thread.0);
            self.poll(self.now).windows.push(Window { start, end, slot, cpu, thread, odds });
            self.capture.expected[call.slot.index()].windows += 1;
        }
    }

    fn log(&mut self, call: Call, kind: EdgeKind) {
        let edge = Edge {
            time: self.now * TICK_NS,
            key: CallKey { stack: StackId(call.thread.0), depth: 1 },
            thread: call.thread.0,
            cpu: self.cpu.0,
            slot: call.slot.0,
            kind,
            odds: Odds::from_probability(WINDOW_PROBABILITY),
            ..Edge::default()
        };
        self.poll(self.now).edges.extend(call.has_window.then_some(edge));
    }

    /// Lets time pass inside a call, or in some other thread.
    fn run(&mut self, ticks: u64, call: Option<Call>) {
        self.now += ticks;
        while self.next_record < self.now {
            let operation = Operation::draw(&mut self.random);
            let code = match call {
                Some(call) => self.place_in(call, operation),
                None => function(2, self.random.u64(..OTHER_FUNCTIONS)),
            };
            let pc = self.random.u64(code.start.0..code.end.0) & !3;
            let (thread, time) = (call.map_or(Thread(1), |call| call.thread), self.next_record);
            let record = Record::draw(pc, operation, &mut self.random).of(thread.0).at_tick(time);
            let cpu = self.cpu.0 as usize;
            self.poll(time).aux[cpu].extend(record.encode());
            self.capture.records += 1;
            self.next_record += self.random.u64(RECORD_GAP_TICKS);
        }
    }

    /// Chooses the code that an operation of a call is in, and notes who should get it.
    fn place_in(&mut self, call: Call, operation: Operation) -> Range<Address> {
        let expected = &mut self.capture.expected[call.slot.index()];
        match self.random.u8(..10) {
            0 => {
                expected.hook += u64::from(call.has_window);
                hook_function(self.random.u64(..HOOK_FUNCTIONS))
            }
            1..5 => {
                expected.own.count(operation);
                expected.total.count(operation);
                own_part(call.slot, self.random.u64(..2))
            }
            _ => {
                if call.has_window {
                    expected.total.count(operation);
                    // Each drawn latency is longer than a hit's.
                    expected.slow_callee_loads +=
                        u64::from(matches!(operation, Operation::Load { .. }));
                }
                function(2, self.random.u64(..CALLEES) * 211 + u64::from(call.slot.0))
            }
        }
    }

    fn poll(&mut self, time: u64) -> &mut Poll {
        &mut self.capture.polls[(time / POLL_TICKS) as usize]
    }
}
