//! Attributes SPE records to calls under per-thread accounting.
//!
//! A call's window is the periods in which its thread ran, on any CPU. The probes log each edge as
//! it happens, since a call may outlast any buffer of records. A window's records are kept apart
//! until its call returns, and dropped if the call is lost.

use std::{mem, ops::Range};

use agent_common::threads::{Edge, EdgeKind, StackId};
use hashbrown::HashMap;

use super::{ClockMap, JoinDetails, JoinedRecords, Joiner, PackedSample, join::Inside};
use crate::{
    base::{Address, Cpu, Monotonic, Process, Slot, Thread, Ticks},
    model::WindowsFor,
    symbol::LivePlace,
};

const SMALLEST_PAGE: u64 = 4096;

/// What the join must know of a target.
pub struct Followed {
    pub own_code: Vec<Range<Address>>,
    /// For user code, the addresses of its entry probes among those of `own_code`.
    pub entries: Vec<Address>,
    pub windows: WindowsFor,
    /// Whether its work is to call the handlers of interrupts, which are then its callees.
    pub serves_interrupts: bool,
}

impl Followed {
    /// The load bias in a call that entered at the run-time address `entered`. A file is loaded at
    /// whole pages, which tells the entries of an IFUNC's implementations apart.
    fn displacement(&self, entered: u64) -> u64 {
        let mut biases = self.entries.iter().map(|entry| entered.wrapping_sub(entry.0));
        let first = biases.clone().next();
        biases.find(|bias| bias % SMALLEST_PAGE == 0).or(first).unwrap_or(0)
    }
}

#[derive(Default)]
pub struct ThreadWindowJoin {
    targets: HashMap<Slot, Followed>,
    waiting: Vec<(Ticks, Edge)>,
    /// Each thread's spans and then its calls that have a window, outermost first.
    calls: HashMap<StackId, Vec<Call>>,
    running: HashMap<Cpu, OnCpuRun>,
    /// The stretches that wait for a call in an interrupt to end, the innermost last.
    interrupted: HashMap<Cpu, Vec<OnCpuRun>>,
    /// The targets that have already been given the current stretch's samples.
    served: Vec<Slot>,
    /// Emptied buffers of calls that have returned, reused because they are large.
    spares: Vec<Box<JoinedRecords>>,
}

struct Call {
    depth: u32,
    slot: Slot,
    /// The CPU on which the call began, and under which it is counted.
    cpu: Cpu,
    /// The load bias: the code's run-time address minus its link-time address.
    displacement: u64,
    /// How many calls this one stands for. `None` for a hole in an outer call's window.
    weight: Option<f64>,
    found: Box<JoinedRecords>,
}

/// The current run on a CPU of a thread that has an open window.
#[derive(Clone, Copy)]
struct OnCpuRun {
    stack: StackId,
    process: Process,
    thread: Thread,
    opened: Ticks,
    /// The samples before this time have been shared out.
    since: Ticks,
}

impl ThreadWindowJoin {
    pub fn follow(&mut self, slot: Slot, target: Followed) {
        self.targets.insert(slot, target);
    }

    /// `clock` must have a pair from after the edge.
    pub fn add_edge(&mut self, edge: Edge, clock: &ClockMap) {
        self.waiting.push((clock.ticks(Monotonic(edge.time)), edge));
    }

    /// Drops the calls in flight, whose ends will not be logged once the probes are detached.
    pub fn forget_calls(&mut self) {
        self.waiting.clear();
        self.calls.clear();
        self.running.clear();
        self.interrupted.clear();
    }

    /// The drill-down details of the calls in flight.
    pub fn details(&mut self) -> impl Iterator<Item = &mut JoinDetails> {
        self.calls.values_mut().flatten().map(|call| &mut call.found.details)
    }

    /// Joins all that happened before `cut`. To be called just before the joiner does the same.
    pub fn join(
        &mut self,
        joiner: &mut Joiner,
        cut: Ticks,
        mut locate: impl FnMut(Process, Address, Ticks) -> LivePlace,
    ) {
        self.waiting.sort_by_key(|(_, edge)| edge.time);
        let ready = self.waiting.partition_point(|(time, _)| *time < cut);
        let mut waiting = mem::take(&mut self.waiting);
        for (time, edge) in waiting.drain(..ready) {
            self.share_out(joiner, Cpu(edge.cpu), (time, cut), &mut locate);
            self.apply(joiner, time, &edge);
        }
        self.waiting = waiting;
        for cpu in self.running.keys().copied().collect::<Vec<_>>() {
            self.share_out(joiner, cpu, (cut, cut), &mut locate);
        }
    }

    fn apply(&mut self, joiner: &mut Joiner, time: Ticks, edge: &Edge) {
        let (stack, depth, cpu, slot) =
            (edge.key.stack, edge.key.depth, Cpu(edge.cpu), Slot(edge.slot));
        let calls = self.calls.entry(stack).or_default();
        let is_switch = [EdgeKind::LEAVE, EdgeKind::RESUME].contains(&edge.kind);
        let ended = if depth == 0 && !is_switch {
            let span = calls.iter().position(|call| call.depth == 0 && call.slot == slot);
            span.map(|position| calls.remove(position))
        } else {
            // Deeper calls are over, even if a full ring has dropped the edges that said so.
            calls.truncate(calls.partition_point(|call| call.depth <= depth));
            calls.pop_if(|call| call.depth == depth && !is_switch)
        };
        match (edge.kind, ended) {
            (EdgeKind::OPEN | EdgeKind::HOLE, _) => {
                let target = self.targets.get(&slot);
                calls.insert(
                    calls.partition_point(|call| call.depth <= depth),
                    Call {
                        depth,
                        slot,
                        cpu,
                        displacement: target.map_or(0, |target| target.displacement(edge.entry)),
                        weight: (edge.kind == EdgeKind::OPEN)
                            .then(|| 1.0 / edge.odds.probability()),
                        found: self.spares.pop().unwrap_or_default(),
                    },
                );
            }
            (EdgeKind::CLOSE, Some(Call { slot, cpu, weight: Some(weight), mut found, .. })) => {
                joiner.found.entry((slot, cpu)).or_default().add_window(&mut found, weight);
                joiner.kernel_pcs.entry(slot).or_default().take_in(&mut found.kernel_pcs);
                self.spares.push(found);
            }
            _ => {}
        }
        if calls.is_empty() {
            self.calls.remove(&stack);
        }
        if edge.kind == EdgeKind::LEAVE || !self.calls.contains_key(&stack) {
            let ends = self.running.remove(&cpu).is_some_and(|it| it.stack == stack);
            let below = self.interrupted.get_mut(&cpu).filter(|_| ends).and_then(Vec::pop);
            self.running.extend(below.map(|below| (cpu, OnCpuRun { since: time, ..below })));
        } else {
            let (process, thread) = (Process(edge.process), Thread(edge.thread));
            let stretch = OnCpuRun { stack, process, thread, opened: time, since: time };
            let is_interrupt =
                || joiner.waiting.get(&cpu).is_some_and(|it| it.interrupts.hold(time));
            if let Some(other) = self.running.insert(cpu, stretch)
                && other.stack != stack
                && is_interrupt()
            {
                self.interrupted.entry(cpu).or_default().push(other);
            }
        }
    }

    /// Gives a CPU's samples up to `until` to the calls of the thread that runs there.
    fn share_out(
        &mut self,
        joiner: &mut Joiner,
        cpu: Cpu,
        (until, cut): (Ticks, Ticks),
        locate: &mut impl FnMut(Process, Address, Ticks) -> LivePlace,
    ) {
        let Some(stretch) = self.running.get_mut(&cpu) else { return };
        let since = mem::replace(&mut stretch.since, until);
        let (Some(waiting), Some(calls)) =
            (joiner.waiting.get_mut(&cpu), self.calls.get_mut(&stretch.stack))
        else {
            return;
        };
        let times = [stretch.opened, cut];
        waiting.during(
            since..until,
            times,
            &joiner.owners,
            |samples, mean_interval, is_interrupt| {
                self.served.clear();
                // Of a target's recursive calls, the innermost alone has the samples.
                for call in calls.iter_mut().rev() {
                    if self.served.contains(&call.slot) {
                        continue;
                    }
                    self.served.push(call.slot);
                    let (Some(target), Some(weight)) = (self.targets.get(&call.slot), call.weight)
                    else {
                        continue;
                    };
                    if is_interrupt && !target.serves_interrupts {
                        continue;
                    }
                    let (process, thread, wanted) =
                        (Some(stretch.process), stretch.thread, target.windows);
                    let weight = weight * mean_interval;
                    let inside = Inside { samples, cpu, process, thread, weight, wanted };
                    let mut locate =
                        |sample: &PackedSample| locate(stretch.process, sample.pc, sample.time());
                    call.found.count(
                        &inside,
                        &joiner.owners,
                        |samples| samples.take_within(&target.own_code, call.displacement),
                        Some(&mut locate),
                    );
                }
            },
        );
    }
}
