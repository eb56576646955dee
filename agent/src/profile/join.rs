//! Gives SPE records to targets.
//!
//! A record is a target's own when its PC is in the target. It is a callee's when it falls in one
//! of the target's call windows on the same CPU, and is neither the target's nor the hook's:
//!
//! ```text
//!  caller | trampoline | entry probe | target | helper | target | exit probe | trampoline | caller
//!                          [ window .................................... )
//! ```
//!
//! Both edges of a window lie deep in the hook, so a coarse timer or a small clock error moves only
//! records that are left out in any case.

use std::{mem, ops::Range};

use agent_common::Window;
use hashbrown::HashMap;

use super::{ClockMap, Loads, Memory, Mix, Monotonic, WindowsFor, code_map::CodeMap, share};
use crate::{
    event::Cpu,
    spe::{Address, Events, Level, Operation, Record, SourceTable, Thread, Ticks},
    symbol::Location,
    target::Slot,
};

/// The part of a record that the join needs.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub(super) pc: Address,
    pub(super) time: Ticks,
    pub(super) thread: Option<Thread>,
    pub(super) kind: Kind,
    pub(super) latency: Option<u16>,
    pub(super) tlb_miss: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Load(Level),
    Store,
    MissedBranch,
    Other,
}

impl Sample {
    /// Gives nothing for a record that cannot be placed in code and in time.
    #[expect(clippy::inline_always, reason = "the decoder then skips the fields not used here")]
    #[inline(always)]
    pub fn of(record: &Record, table: Option<SourceTable>) -> Option<Self> {
        let kind = match record.operation {
            Some(Operation::Load(_)) => Kind::Load(Level::of_load(record, table)),
            Some(Operation::Store(_)) => Kind::Store,
            _ if record.events.contains(Events::MISPREDICTED) => Kind::MissedBranch,
            _ => Kind::Other,
        };
        Some(Self {
            pc: record.pc?,
            time: record.time?,
            thread: record.thread,
            kind,
            latency: record.total_latency,
            // Some cores leave memory bits on other operations.
            tlb_miss: matches!(kind, Kind::Load(_) | Kind::Store)
                && record.events.contains(Events::TLB_MISS),
        })
    }
}

/// A call window in SPE's clock.
struct Span {
    ticks: Range<Ticks>,
    slot: Slot,
    thread: Thread,
    /// How many calls it stands for.
    weight: f64,
}

/// Which code is whose.
pub(super) struct Owners {
    targets: CodeMap<Slot>,
    hook: CodeMap<()>,
}

impl Owners {
    /// `own` has a mix for each slot.
    fn count_own(&self, samples: &[Sample], own: &mut [Mix]) {
        for sample in samples {
            for slot in self.targets.get(sample.pc) {
                own[slot.index()].count(sample, 1.0);
            }
        }
    }

    /// A target that the hook runs is still a callee.
    #[inline]
    pub(super) fn is_hook(&self, pc: Address) -> bool {
        self.hook.holds(pc) && !self.targets.holds(pc)
    }
}

/// A place in code that a target has called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    Kernel(Address),
    User(Location),
}

#[derive(Default)]
pub(super) struct Waiting {
    samples: Vec<Sample>,
    /// How many there were when they were last sorted.
    sorted: usize,
    /// Where the last search ended, which is near where the next one will.
    last_seen: usize,
    spans: Vec<Span>,
}

impl Waiting {
    pub(super) fn sort(&mut self) {
        if mem::replace(&mut self.sorted, self.samples.len()) != self.samples.len() {
            self.samples.sort_by_key(|sample| sample.time);
        }
    }

    /// The samples must be sorted.
    pub(super) fn between(&mut self, since: Ticks, until: Ticks) -> &[Sample] {
        let start = seek(&self.samples, self.last_seen, since);
        self.last_seen = start + seek(&self.samples[start..], 0, until);
        &self.samples[start..self.last_seen]
    }
}

/// How many samples come before `time`. It looks forward from `hint` in growing steps, because a
/// search of them all would miss the cache at most of its own.
fn seek(samples: &[Sample], hint: usize, time: Ticks) -> usize {
    let is_before = |index: usize| samples.get(index).is_some_and(|sample| sample.time < time);
    let (mut start, mut step) = (if hint > 0 && is_before(hint - 1) { hint } else { 0 }, 16);
    while is_before(start + step) {
        (start, step) = (start + step, 2 * step);
    }
    let near = &samples[start..samples.len().min(start + step)];
    start + near.partition_point(|sample| sample.time < time)
}

pub struct Joiner {
    pub(super) owners: Owners,
    pub(super) waiting: HashMap<Cpu, Waiting>,
    pub(super) found: HashMap<(Slot, Cpu), Found>,
}

/// One target's records on one CPU, weighted in records.
#[derive(Default)]
pub struct Found {
    own: Mix,
    /// Its own records, where only a window can tell that they are.
    pub(super) own_in_windows: Mix,
    callees: Mix,
    /// The number of records at each PC in a callee in the kernel.
    kernel_pcs: HashMap<Address, u64>,
    /// The callees' loads that missed L1.
    slow_loads: HashMap<Callee, Loads>,
    pub(super) records_in_windows: u64,
    pub(super) hook_records: u64,
    pub(super) windows: u64,
    pub(super) window_weight: f64,
}

impl Joiner {
    pub fn new(
        targets: impl IntoIterator<Item = (Range<Address>, Slot)>,
        hook: impl IntoIterator<Item = Range<Address>>,
    ) -> Self {
        Self {
            owners: Owners {
                targets: CodeMap::new(targets),
                hook: CodeMap::new(hook.into_iter().map(|range| (range, ()))),
            },
            waiting: HashMap::new(),
            found: HashMap::new(),
        }
    }

    /// Gives a target other code, when its program is replaced.
    pub fn set_code(&mut self, slot: Slot, code: Vec<Range<Address>>) {
        let others = self.owners.targets.iter().filter(|(_, owner)| *owner != slot).cloned();
        self.owners.targets =
            CodeMap::new(others.chain(code.into_iter().map(|range| (range, slot))));
    }

    /// Where a CPU's samples wait to be joined. Callers only append.
    pub fn samples(&mut self, cpu: Cpu) -> &mut Vec<Sample> {
        &mut self.waiting.entry(cpu).or_default().samples
    }

    /// `clock` must have a pair from after the window's end.
    pub fn add_window(&mut self, window: &Window, clock: &ClockMap) {
        self.waiting.entry(Cpu(window.cpu)).or_default().spans.push(Span {
            ticks: clock.ticks(Monotonic(window.start))..clock.ticks(Monotonic(window.end)),
            slot: Slot(window.slot),
            thread: Thread(window.thread),
            weight: 1.0 / window.odds.probability(),
        });
    }

    /// Joins all that happened before `cut`, which must have been added by now. The rest waits.
    pub fn join(&mut self, cut: Ticks) {
        let slots = self.owners.targets.iter().map(|(_, slot)| slot.index() + 1).max();
        let mut own = vec![Mix::default(); slots.unwrap_or(0)];
        for (&cpu, waiting) in &mut self.waiting {
            waiting.sort();
            let Waiting { samples, sorted, spans, .. } = waiting;
            let ready = samples.partition_point(|sample| sample.time < cut);
            self.owners.count_own(&samples[..ready], &mut own);
            for (slot, own) in Slot::each(&mut own).filter(|(_, own)| own.all.records > 0) {
                self.found.entry((slot, cpu)).or_default().own.take_in(own);
            }
            let mut first = 0;
            for span in &*spans {
                first = seek(&samples[..ready], first, span.ticks.start);
                let found = self.found.entry((span.slot, cpu)).or_default();
                let inside = samples[first..ready]
                    .iter()
                    .take_while(|sample| sample.time < span.ticks.end)
                    // A task that preempted the call is no callee.
                    .filter(|sample| sample.thread.is_none_or(|thread| thread == span.thread));
                for sample in inside {
                    found.records_in_windows += 1;
                    if self.owners.targets.get(sample.pc).any(|&slot| slot == span.slot) {
                        continue;
                    }
                    if self.owners.is_hook(sample.pc) {
                        found.hook_records += 1;
                    } else {
                        found.count_kernel_callee(sample, span.weight);
                    }
                }
                if span.ticks.end <= cut {
                    found.windows += 1;
                    found.window_weight += span.weight;
                }
            }
            samples.drain(..ready);
            *sorted = samples.len();
            spans.retain(|span| span.ticks.end > cut);
        }
    }

    /// All that was joined since the last call.
    pub fn take(&mut self) -> HashMap<(Slot, Cpu), Found> {
        mem::take(&mut self.found)
    }
}

impl Found {
    pub(super) fn count_kernel_callee(&mut self, sample: &Sample, weight: f64) {
        *self.kernel_pcs.entry(sample.pc).or_default() += 1;
        self.count_callee(sample, weight, || Callee::Kernel(sample.pc));
    }

    /// Only a slow load is reported by its callee, so no other needs to be located.
    pub(super) fn count_callee(
        &mut self,
        sample: &Sample,
        weight: f64,
        locate: impl FnOnce() -> Callee,
    ) {
        self.callees.count(sample, weight);
        if matches!(sample.kind, Kind::Load(level) if level.missed_l1()) {
            self.slow_loads.entry(locate()).or_default().count(sample.latency, weight);
        }
    }

    /// Takes in what one call's window held, and leaves `call` empty.
    pub(super) fn add_window(&mut self, call: &mut Self, weight: f64) {
        self.own_in_windows.take_in(&mut call.own_in_windows);
        self.callees.take_in(&mut call.callees);
        for (pc, records) in call.kernel_pcs.drain() {
            *self.kernel_pcs.entry(pc).or_default() += records;
        }
        for (callee, loads) in call.slow_loads.drain() {
            *self.slow_loads.entry(callee).or_default() += loads;
        }
        self.records_in_windows += mem::take(&mut call.records_in_windows);
        self.hook_records += mem::take(&mut call.hook_records);
        self.windows += 1;
        self.window_weight += weight;
    }

    /// The PCs in the kernel's callees, each with its number of records.
    pub fn callee_pcs(&self) -> impl Iterator<Item = (Address, u64)> {
        self.kernel_pcs.iter().map(|(&pc, &records)| (pc, records))
    }

    /// Turns records into operations. Each stands for `interval` of them, and the windows
    /// together stand for `calls`, which also makes up for any that a full ring dropped.
    pub fn estimate(
        mut self,
        interval: f64,
        calls: u64,
        windows: WindowsFor,
        mut name_of: impl FnMut(Callee) -> String,
    ) -> Memory {
        let factor = interval * share(calls as f64, self.window_weight).unwrap_or(1.0);
        self.own.scale(interval);
        self.own.grain = interval;
        self.callees.scale(factor);
        self.callees.grain = interval * share(calls as f64, self.windows as f64).unwrap_or(0.0);
        if windows.own {
            self.own = self.own_in_windows;
            self.own.scale(factor);
            self.own.grain = self.callees.grain;
        }
        let mut memory = Memory {
            own: self.own,
            total: self.own,
            needs: windows,
            records_in_windows: self.records_in_windows,
            hook_records: self.hook_records,
            windows: self.windows,
            calls,
            unseen_calls: if windows.any() && self.windows == 0 { calls } else { 0 },
            ..Memory::default()
        };
        memory.total += self.callees;
        for (callee, mut loads) in self.slow_loads {
            loads.scale(factor);
            *memory.slow_loads.entry(name_of(callee)).or_default() += loads;
        }
        memory
    }
}
