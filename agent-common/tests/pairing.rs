//! Runs the probes' accounting under a model of the kernel's trampoline, with any interleaving.

use std::cell::{Cell, RefCell};

use agent_common::{
    Calls, Core, FrameId, Odds, Skips, Totals, Tuning, Vetting, interrupts::Amounts,
};
use proptest::prelude::*;

/// What a probe finds in the kernel. There are two events, which read the same.
#[derive(Default)]
struct Kernel {
    counter: Cell<u64>,
    /// If calls are sampled, the gap that every draw gives.
    gap: Option<u64>,
    turn: Cell<Option<u32>>,
    clock: Option<Cell<u64>>,
    windows: RefCell<Vec<u64>>,
}

impl Core for Kernel {
    fn events(&self) -> usize {
        2
    }
    fn is_sampled(&self) -> bool {
        self.gap.is_some()
    }
    fn draws(&self, countdown: &Cell<u64>) -> bool {
        let left = countdown.get();
        countdown.set(if left > 1 { left - 1 } else { self.gap.unwrap() });
        left <= 1
    }
    fn has_windows(&self) -> bool {
        self.clock.is_some()
    }
    fn is_rotating(&self) -> bool {
        self.turn.get().is_some()
    }
    fn turn(&self) -> u32 {
        self.turn.get().unwrap()
    }
    fn read(&self, _: usize) -> u64 {
        self.counter.get()
    }
    fn open_window(&self) -> Option<(u64, Odds)> {
        self.clock.as_ref().map(|clock| (clock.replace(clock.get() + 10), Odds::ALWAYS))
    }
    fn close_window(&self, start: u64, _: Odds) {
        self.windows.borrow_mut().push(start);
    }
    fn histogram(&self) -> Option<&Tuning> {
        None
    }
    fn record(&self, _: u64) {}
}

/// A call passes through these in order, and can be preempted between any two.
#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    GuardEntry,
    Entry,
    ReleaseEntry,
    GuardExit,
    Exit,
    ReleaseExit,
}

#[derive(Clone, Copy, Default)]
struct Task {
    step: Step,
    /// A random number for this call.
    token: u64,
}

/// One CPU. Its "counter" reads as the running call's token, plus 1 at exit, so a right pair
/// adds exactly 1 and a wrong pair adds noise.
#[derive(Default)]
struct Cpu {
    kernel: Kernel,
    probes: Calls,
    skips: Skips,
    in_entry: bool,
    in_exit: bool,
    calls: u64,
    tasks: [Task; 12],
}

impl Cpu {
    fn enter(&mut self, id: u64, counter: u64) {
        self.kernel.counter.set(counter);
        if self.kernel.gap.is_none() || !self.probes.pass_entry(FrameId(id)) {
            self.probes.enter(&self.kernel, FrameId(id));
        }
    }

    fn exit(&mut self, id: u64, counter: u64) {
        self.kernel.counter.set(counter);
        self.probes.exit(&self.kernel, FrameId(id));
    }

    /// One event's sum over the calls that are measured.
    fn sum(&self, event: usize) -> u64 {
        let column = self.probes.columns[event];
        column.certain.count.wrapping_add(if self.trusted() { column.doubtful.count } else { 0 })
    }

    fn step(&mut self, index: usize) {
        let (id, mut task) = (0x1000 * (index as u64 + 1), self.tasks[index]);
        task.step = match task.step {
            Step::GuardEntry => {
                self.calls += 1;
                task.token =
                    self.calls.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15).swap_bytes() >> 2;
                if std::mem::replace(&mut self.in_entry, true) {
                    self.skips.entries += 1;
                    Step::GuardExit
                } else {
                    Step::Entry
                }
            }
            Step::Entry => {
                self.enter(id, task.token);
                Step::ReleaseEntry
            }
            Step::ReleaseEntry => {
                self.in_entry = false;
                Step::GuardExit
            }
            Step::GuardExit => {
                if std::mem::replace(&mut self.in_exit, true) {
                    self.skips.exits += 1;
                    Step::GuardEntry
                } else {
                    Step::Exit
                }
            }
            Step::Exit => {
                self.exit(id, task.token + 1);
                Step::ReleaseExit
            }
            Step::ReleaseExit => {
                self.in_exit = false;
                Step::GuardEntry
            }
        };
        self.tasks[index] = task;
    }

    fn run_to(&mut self, index: usize, step: Step) {
        self.step(index);
        while self.tasks[index].step != step {
            self.step(index);
        }
    }

    fn finish(&mut self) {
        for index in 0..self.tasks.len() {
            while self.tasks[index].step != Step::GuardEntry {
                self.step(index);
            }
        }
    }

    fn trusted(&self) -> bool {
        Vetting::default().trusts(self.probes.totals.exits_without_entry(), self.skips)
    }
}

fn schedules() -> impl Strategy<Value = Vec<usize>> {
    (2..=12usize).prop_flat_map(|tasks| prop::collection::vec(0..tasks, 0..400))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn no_interleaving_pairs_wrongly_or_drops_a_call(schedule in schedules(), gap in prop::option::of(1..4u64)) {
        let mut cpu = Cpu { kernel: Kernel { gap, ..Kernel::default() }, ..Cpu::default() };
        for task in schedule {
            cpu.step(task);
        }
        cpu.finish();

        let settled = cpu.probes.totals.settle(cpu.trusted());
        prop_assert_eq!(cpu.sum(0), settled.measured);
        prop_assert_eq!(settled.entries + cpu.skips.entries, cpu.calls);
        let passed_over = cpu.probes.totals.passed_over;
        prop_assert_eq!(settled.measured + passed_over + settled.unmeasured + cpu.skips.exits, cpu.calls);
    }
}

#[test]
fn a_stale_frame_met_by_a_skipped_entry_is_thrown_out() {
    let mut cpu = Cpu::default();
    cpu.run_to(0, Step::ReleaseExit);
    cpu.run_to(1, Step::GuardEntry); // Loses its exit.
    cpu.run_to(0, Step::Entry);
    cpu.run_to(1, Step::GuardEntry); // Loses its entry, and finds the frame left above.
    cpu.finish();

    assert_eq!(cpu.skips, Skips { entries: 1, exits: 1 });
    assert_ne!(
        cpu.probes.columns[0].doubtful.count, cpu.probes.totals.doubtful,
        "the trap did not spring"
    );
    assert!(!cpu.trusted());
}

#[test]
fn overlapping_calls_are_all_measured_in_any_order() {
    let mut cpu = Cpu::default();
    for task in 0..8 {
        cpu.run_to(task, Step::GuardExit);
    }
    for task in [3, 0, 7, 1, 6, 2, 5, 4] {
        cpu.run_to(task, Step::GuardEntry);
    }
    let settled = cpu.probes.totals.settle(cpu.trusted());
    assert_eq!((settled.measured, cpu.sum(0)), (8, 8));
}

#[test]
fn a_ninth_call_in_flight_costs_one_measurement() {
    let mut cpu = Cpu::default();
    for task in 0..9 {
        cpu.run_to(task, Step::GuardExit);
    }
    cpu.finish();
    let settled = cpu.probes.totals.settle(cpu.trusted());
    assert_eq!((settled.entries, settled.measured, settled.unmeasured), (9, 8, 1));
    assert_eq!(settled.witnessed, Skips::default());
}

#[test]
fn a_late_unmatched_exit_does_not_excuse_the_next_skip() {
    let mut vetting = Vetting::default();
    let quiet = Totals::default();
    let one_unmatched = Totals { unmatched: 1, ..quiet };
    assert!(!vetting.trusts(quiet.exits_without_entry(), Skips { entries: 1, exits: 1 }));
    assert!(!vetting.trusts(one_unmatched.exits_without_entry(), Skips { entries: 1, exits: 0 }));
    assert!(vetting.trusts(one_unmatched.exits_without_entry(), Skips { entries: 1, exits: 0 }));
}

#[test]
fn a_failed_read_at_either_end_is_a_lost_call() {
    const BUSY: u64 = -16i64 as u64;
    let mut cpu = Cpu::default();
    for [start, end] in [[BUSY, 5], [5, BUSY]] {
        cpu.enter(8, start);
        cpu.exit(8, end);
    }
    let settled = cpu.probes.totals.settle(true);
    assert_eq!((settled.measured, settled.unmeasured), (0, 2));
}

#[test]
fn a_call_is_measured_for_the_counters_whose_turn_lasts_through_it() {
    let mut cpu = Cpu::default();
    for ([first, second], cost) in [([1, 1], 3), ([1, 2], 50), ([2, 2], 700)] {
        cpu.kernel.turn.set(Some(first));
        cpu.enter(8, 1000);
        cpu.kernel.turn.set(Some(second));
        cpu.exit(8, 1000 + cost);
    }
    assert_eq!([cpu.sum(0), cpu.sum(1), cpu.probes.totals.passed_over], [3, 700, 1]);
}

#[test]
fn only_the_inner_of_two_nested_calls_logs_a_window() {
    let mut cpu = Cpu::default();
    cpu.kernel.clock = Some(Cell::new(10));
    cpu.enter(8, 0);
    cpu.enter(16, 0);
    cpu.exit(16, 0);
    cpu.exit(8, 0);
    assert_eq!(*cpu.kernel.windows.borrow(), [20]);
}

#[test]
fn an_interrupt_is_taken_out_of_the_calls_that_are_being_measured() {
    let (mut cpu, amounts) = (Cpu::default(), Amounts::<Cell<u64>>::default());
    amounts[0].added.set(900);
    cpu.probes.take_out(0..2, &amounts);
    cpu.enter(0x1000, 1000);
    cpu.probes.take_out(0..2, &amounts);
    // This call is within the next interrupt.
    cpu.enter(0x2000, 2000);
    cpu.exit(0x2000, 2005);
    cpu.probes.take_out(0..2, &amounts);
    cpu.exit(0x1000, 2813);
    assert_eq!(
        [cpu.sum(0), cpu.sum(1), cpu.probes.columns[0].interrupts],
        [13 + 5, 1813 + 5, 1800]
    );
}
