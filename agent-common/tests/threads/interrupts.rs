//! Interrupts that land in calls, and calls within interrupts.

use std::ops::Range;

use agent_common::interrupts::{
    Amounts, Counters, InterruptKind, InterruptNesting, InterruptTuning, Interrupted, Interrupts,
};

use super::*;

/// What the way into and out of a hard interrupt costs.
const OUTSIDE: u64 = 30;

struct Cpu {
    machine: Machine,
    state: Interrupts,
    tuning: InterruptTuning,
}

impl Counters for Cpu {
    fn events(&self) -> Range<usize> {
        SHAPE.events()
    }
    fn read(&self, event: usize) -> u64 {
        self.machine.read(event).count
    }
    fn now(&self) -> u64 {
        self.machine.now()
    }
    fn tuning(&self) -> Option<&InterruptTuning> {
        Some(&self.tuning)
    }
}

impl Interrupted for Cpu {
    const SEES_THROUGH: bool = false;

    fn has_calls(&self, level: InterruptNesting) -> bool {
        threads::has_calls(&self.machine, task_at(level))
    }
    fn take_out(&self, level: InterruptNesting, amounts: &Amounts) {
        threads::take_out(&self.machine, task_at(level), amounts);
    }
}

fn task_at(level: InterruptNesting) -> TaskPointer {
    if level == InterruptNesting::TASK { TASK } else { TaskPointer::of_interrupt(0, level) }
}

impl Cpu {
    fn new() -> Self {
        let mut tuning = InterruptTuning { counters: 0b01, ..InterruptTuning::default() };
        tuning.outside[InterruptKind::Hard as usize][0] = OUTSIDE;
        Self { machine: Machine::new(), state: Interrupts::default(), tuning }
    }

    fn call(&self, slot: usize, body: impl FnOnce()) {
        let (task, frame_key) = (task_at(self.state.level()), FrameKey::kernel(0x8000));
        self.machine.enter_in(task, site(slot, Role::KERNEL), frame_key);
        body();
        assert!(threads::exit(&self.machine, task, site(slot, Role::KERNEL), || frame_key, || 0));
    }

    fn interrupt(&self, kind: InterruptKind, handler: impl FnOnce()) {
        self.machine.work(if kind == InterruptKind::Hard { OUTSIDE } else { 0 });
        self.state.begin(self, kind);
        handler();
        self.state.end(self, kind);
    }
}

#[test]
fn each_call_keeps_only_its_own_work_and_wall_time_keeps_all() {
    let cpu = Cpu::new();
    let work = |amount| cpu.machine.work(amount);
    cpu.call(0, || {
        work(5);
        cpu.interrupt(InterruptKind::Soft, || {
            work(100);
            cpu.call(1, || {
                work(7);
                cpu.interrupt(InterruptKind::Hard, || cpu.call(0, || work(1000)));
            });
        });
    });
    let figures = |lane| [0, 1].map(|slot| cpu.machine.figures(slot, lane));
    assert_eq!(figures(WORK), [[2, 0, 2, 1005, 1005], [1, 0, 1, 7, 7]]);
    assert_eq!(figures(INTERRUPTS).map(|it| it[3]), [1107 + OUTSIDE, 1000 + OUTSIDE]);
    assert_eq!(figures(WALL)[1][3], 1007 + OUTSIDE);
    assert_eq!(figures(PROBES).map(|it| it[3]), [0, 0], "an interrupt is no switch");
    assert!(cpu.machine.is_clean());
}

#[test]
fn an_end_without_a_beginning_and_a_tracepoint_within_another_take_nothing_twice() {
    let cpu = Cpu::new();
    cpu.call(0, || {
        cpu.machine.work(5);
        cpu.state.end(&cpu, InterruptKind::Hard);
        cpu.interrupt(InterruptKind::Hard, || {
            cpu.state.begin(&cpu, InterruptKind::Hard);
            cpu.machine.work(100);
            cpu.state.end(&cpu, InterruptKind::Hard);
        });
    });
    assert_eq!(cpu.machine.figures(0, WORK), [1, 0, 1, 5, 5]);
    assert_eq!(cpu.state.level(), InterruptNesting::TASK);
}
