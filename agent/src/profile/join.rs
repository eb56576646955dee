//! Attributes SPE records to targets.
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
//! records that are left out in any case. The interrupts that land in a window are cut out of it.

mod details;
mod found;
mod interrupts;
mod pcs;
mod periods;
mod queue;
mod subset;
#[cfg(test)]
mod tests;

use std::{mem, ops::Range};

use agent_common::{Window, interrupts::HandlerRun};
use hashbrown::HashMap;

pub(super) use self::found::Inside;
pub use self::{
    details::{DatumIndex, DetailSite, JoinDetails, Pick},
    found::JoinedRecords,
};
use self::{
    interrupts::HandlerRuns, pcs::PcCounts, periods::Stretches, queue::Queue, subset::Subset,
};
use super::{ClockMap, PackedSample, code_map::CodeMap, kind_counts::KindCounts};
use crate::{
    base::{Address, Cpu, Monotonic, Slot, Thread, Ticks},
    model::WindowsFor,
};

/// A call window in SPE's clock.
struct TickWindow {
    ticks: Range<Ticks>,
    slot: Slot,
    thread: Thread,
    /// How many calls it stands for.
    weight: f64,
}

/// The address ranges of the targets and of the hook.
pub(super) struct Owners {
    targets: CodeMap<Slot>,
    /// Greater than every slot index in `targets`.
    slots: usize,
    hook: CodeMap<()>,
    /// Whether a drill-down wants each of the targets' samples.
    picks: bool,
}

/// The samples that are a target's own by their addresses.
#[derive(Default)]
struct Own {
    /// Indexed by stretch, and then by slot.
    counted: Vec<Vec<KindCounts>>,
    /// The samples for a drill-down, each with the index of its stretch.
    picked: Vec<(Slot, PackedSample, usize)>,
}

impl Owners {
    fn count_own(&self, samples: &[PackedSample], stretches: &Stretches, own: &mut Own) {
        for (samples, stretch) in stretches.split(samples) {
            own.counted.resize(own.counted.len().max(stretch + 1), Vec::new());
            let counted = &mut own.counted[stretch];
            counted.resize(self.slots, KindCounts::default());
            for mut all in Subset::covering(samples) {
                let likely = all.take(|sample| self.targets.may_hold(sample.pc));
                for sample in likely.members() {
                    self.targets.for_each(sample.pc, |slot| counted[slot.index()].count(sample));
                }
                if self.picks {
                    for sample in likely.members() {
                        self.targets
                            .for_each(sample.pc, |&slot| own.picked.push((slot, *sample, stretch)));
                    }
                }
            }
        }
    }

    /// Moves out the samples in the hook's code. A target that the hook runs is still a callee.
    #[inline]
    fn take_hook<'a>(&self, samples: &mut Subset<'a>) -> Subset<'a> {
        samples.take_few(
            |sample| self.hook.may_hold(sample.pc),
            |sample| self.hook.holds(sample.pc) && !self.targets.holds(sample.pc),
        )
    }

    #[inline]
    fn take_own<'a>(&self, samples: &mut Subset<'a>, slot: Slot) -> Subset<'a> {
        samples.take(|sample| self.targets.any(sample.pc, |&owner| owner == slot))
    }
}

#[derive(Default)]
pub(super) struct Waiting {
    samples: Queue,
    stretches: Stretches,
    /// The targets' own samples among those read so far.
    own: Own,
    spans: Vec<TickWindow>,
    pub(super) interrupts: HandlerRuns,
}

impl Waiting {
    /// Visits the samples in `ticks` that precede `cut`, in pieces that are an interrupt's or not: see
    /// [`HandlerRuns::split`]. Each piece comes with its mean sampling interval. Counts the targets' own samples on the way, so that each is fetched from
    /// memory only once.
    #[inline]
    pub(super) fn during(
        &mut self,
        ticks: Range<Ticks>,
        [opened, cut]: [Ticks; 2],
        owners: &Owners,
        mut visit: impl FnMut(&[PackedSample], f64, bool),
    ) {
        let Self { samples, stretches, own, .. } = self;
        samples.read_on(ticks.end, cut, |samples| owners.count_own(samples, stretches, own));
        for (piece, is_interrupt) in self.interrupts.split(ticks.start..ticks.end.min(cut), opened)
        {
            for (samples, stretch) in stretches.split(samples.between(piece.start, piece.end)) {
                visit(samples, stretches.mean_interval(stretch), is_interrupt);
            }
        }
    }
}

pub struct Joiner {
    pub(super) owners: Owners,
    pub(super) waiting: HashMap<Cpu, Waiting>,
    pub(super) found: HashMap<(Slot, Cpu), JoinedRecords>,
    /// Callees' kernel PCs. Not kept per CPU, since each would fill a table with the same PCs.
    pub(super) kernel_pcs: HashMap<Slot, PcCounts>,
}

impl Joiner {
    pub fn new(
        targets: impl IntoIterator<Item = (Range<Address>, Slot)>,
        hook: impl IntoIterator<Item = Range<Address>>,
    ) -> Self {
        let targets = CodeMap::new(targets);
        Self {
            owners: Owners {
                slots: targets.iter().map(|(_, slot)| slot.index() + 1).max().unwrap_or(0),
                targets,
                hook: CodeMap::new(hook.into_iter().map(|range| (range, ()))),
                picks: false,
            },
            waiting: HashMap::new(),
            found: HashMap::new(),
            kernel_pcs: HashMap::new(),
        }
    }

    /// Starts queueing each target's samples in its [`JoinDetails`], for a drill-down.
    pub fn pick_samples(&mut self) {
        self.owners.picks = true;
    }

    pub fn details(&mut self) -> impl Iterator<Item = &mut JoinDetails> {
        self.found.values_mut().map(|found| &mut found.details)
    }

    /// Replaces a target's address ranges, as when its program is reloaded.
    pub fn set_code(&mut self, slot: Slot, code: Vec<Range<Address>>) {
        self.owners.slots = self.owners.slots.max(slot.index() + 1);
        let others = self.owners.targets.iter().filter(|(_, owner)| *owner != slot).cloned();
        self.owners.targets =
            CodeMap::new(others.chain(code.into_iter().map(|range| (range, slot))));
    }

    pub fn set_hook(&mut self, code: impl IntoIterator<Item = Range<Address>>) {
        self.owners.hook = CodeMap::new(code.into_iter().map(|range| (range, ())));
    }

    /// From `start` on, each of a CPU's records stands for `mean_interval` operations.
    pub fn set_period(&mut self, cpu: Cpu, start: Ticks, mean_interval: f64) {
        self.waiting.entry(cpu).or_default().stretches.begin(start, mean_interval);
    }

    /// For each target with windows, the operations that they find in a call, as far as known.
    pub fn operations_in_a_window(&self) -> HashMap<Slot, f64> {
        let mut sums = HashMap::<Slot, [f64; 2]>::new();
        for (&(slot, _), found) in self.found.iter().filter(|(_, found)| found.windows > 0) {
            let [operations, calls] = sums.entry(slot).or_default();
            *operations += found.operations_in_windows();
            *calls += found.window_weight;
        }
        sums.into_iter().map(|(slot, [operations, calls])| (slot, operations / calls)).collect()
    }

    /// Where a CPU's samples wait to be joined.
    pub fn samples(&mut self, cpu: Cpu) -> &mut Queue {
        &mut self.waiting.entry(cpu).or_default().samples
    }

    /// `clock` must have a pair from after the window's end.
    pub fn add_window(&mut self, window: &Window, clock: &ClockMap) {
        self.waiting.entry(Cpu(window.cpu)).or_default().spans.push(TickWindow {
            ticks: clock.ticks(Monotonic(window.start))..clock.ticks(Monotonic(window.end)),
            slot: Slot(window.slot),
            thread: Thread(window.thread),
            weight: 1.0 / window.odds.probability(),
        });
    }

    /// `clock` must have a pair from after the handler's end.
    pub fn add_interrupt(
        &mut self,
        HandlerRun { start, end, cpu, .. }: HandlerRun,
        clock: &ClockMap,
    ) {
        let run = clock.ticks(Monotonic(start))..clock.ticks(Monotonic(end));
        self.waiting.entry(Cpu(cpu)).or_default().interrupts.add(run);
    }

    /// Joins all that happened before `cut`, which must have been added by now. The rest waits.
    pub fn join(&mut self, cut: Ticks) {
        // A target's own samples are known by their addresses.
        let wanted = WindowsFor { own: false, callees: true };
        let owners = &self.owners;
        for (&cpu, waiting) in &mut self.waiting {
            let mut spans = mem::take(&mut waiting.spans);
            for span in &spans {
                let TickWindow { ref ticks, slot, thread, weight } = *span;
                let found = self.found.entry((slot, cpu)).or_default();
                waiting.during(
                    ticks.clone(),
                    [ticks.start, cut],
                    owners,
                    |samples, mean_interval, is_interrupt| {
                        if !is_interrupt {
                            let weight = weight * mean_interval;
                            let inside =
                                Inside { samples, cpu, process: None, thread, weight, wanted };
                            found.count(
                                &inside,
                                owners,
                                |samples| owners.take_own(samples, slot),
                                None,
                            );
                        }
                    },
                );
                self.kernel_pcs.entry(span.slot).or_default().take_in(&mut found.kernel_pcs);
                if span.ticks.end <= cut {
                    found.windows += 1;
                    found.window_weight += span.weight;
                }
            }
            spans.retain(|span| span.ticks.end > cut);
            waiting.spans = spans;
            waiting.interrupts.forget_before(cut);
            let Waiting { samples, stretches, own, .. } = waiting;
            samples.read_on(cut, cut, |samples| owners.count_own(samples, stretches, own));
            samples.forget_read();
            for (stretch, counted) in own.counted.drain(..).enumerate() {
                for (slot, own) in Slot::each(&counted).filter(|(_, own)| own.records() > 0) {
                    let found = self.found.entry((slot, cpu)).or_default();
                    own.add_to(&mut found.own, stretches.mean_interval(stretch));
                }
            }
            for (slot, sample, stretch) in own.picked.drain(..) {
                let weight = stretches.mean_interval(stretch);
                let pick = Pick { sample, cpu, process: None, weight, is_in_window: false };
                self.found.entry((slot, cpu)).or_default().details.picks.push(pick);
            }
            stretches.forget_before(cut);
        }
    }

    /// Takes the results joined since the last call.
    pub fn take(&mut self) -> HashMap<(Slot, Cpu), JoinedRecords> {
        for ((slot, _), found) in &mut self.found {
            found.kernel_pcs = self.kernel_pcs.remove(slot).unwrap_or_default();
            found.kernel_pcs.settle();
        }
        mem::take(&mut self.found)
    }
}
