//! Spans, which need not nest with each other or with calls.

use agent_common::threads::{PointKind, SpanAction};

use super::*;

/// Point 2 begins span 0. Point 3 ends it and begins span 1. Point 4 ends both. Point 5 ends span 0
/// and begins it again.
const POINTS: [&[(u32, bool)]; 4] =
    [&[(0, true)], &[(0, false), (1, true)], &[(0, false), (1, false)], &[(0, false), (0, true)]];
const FUNCTION: usize = 2;
const TRAPS: usize = PROBES + outside_lane(STRAY as usize);

fn machine() -> Machine {
    let mut machine = Machine::new();
    for (point, actions) in machine.points[2..].iter_mut().zip(POINTS) {
        for (place, &(slot, begins)) in point.actions.iter_mut().zip(actions) {
            *place = SpanAction::new(slot, begins);
        }
    }
    machine
}

impl Machine {
    fn pass_in(&self, task: TaskPointer, point: u32) {
        let site = Site { point: PointIndex(point), hook: STRAY, ..site(0, Role::empty()) };
        threads::pass_point(self, task, site, PointKind::Lone);
    }

    fn pass_by(&self, point: u32) {
        self.pass_in(TASK, point);
    }
}

proptest! {
    /// Each step is a thread, the CPU that it runs on, some work and then a point.
    #[test]
    fn a_span_has_its_own_threads_work_from_its_last_beginning(
        steps in prop::collection::vec((0..3usize, 0..CPUS, 1..1000u64, 0..POINTS.len()), 0..100),
    ) {
        let machine = machine();
        // For each span its beginnings, its losses, its ends and the work in those that ended.
        let (mut open, mut expected, mut running) = ([[None::<u64>; 2]; 3], [[0; 4]; 2], 0);
        for (thread, cpu, work, point) in steps {
            threads::switch_out(&machine, task(running), false);
            machine.cpu.set(cpu);
            machine.work(12_345);
            running = thread;
            threads::switch_in(&machine, task(running));
            machine.work(work);
            open[thread].iter_mut().flatten().for_each(|sum| *sum += work);
            machine.pass_in(task(thread), 2 + point as u32);
            for &(slot, begins) in POINTS[point] {
                let [begun, lost, ended, total] = &mut expected[slot as usize];
                let was_open = std::mem::replace(&mut open[thread][slot as usize], begins.then_some(0));
                match was_open {
                    Some(_) if begins => *lost += 1,
                    Some(sum) => (*ended, *total) = (*ended + 1, *total + sum),
                    None => {}
                }
                *begun += u64::from(begins);
            }
        }
        (0..3).for_each(|number| threads::on_thread_exit(&machine, task(number)));
        prop_assert!(machine.is_clean());
        for (slot, [begun, lost, ended, total]) in expected.into_iter().enumerate() {
            let unended = open.iter().filter(|thread| thread[slot].is_some()).count() as u64;
            prop_assert_eq!(machine.figures(slot, WORK), [begun, lost + unended, ended, total, total]);
        }
    }
}

#[test]
fn a_span_takes_nothing_from_the_call_around_it_but_its_probes() {
    let (machine, key) = (machine(), FrameKey::user(0x1000, 1));
    machine.enter(FUNCTION, Role::empty(), key);
    machine.pass_by(2);
    machine.work(70);
    machine.pass_by(4);
    machine.work(30);
    assert!(machine.exit(FUNCTION, Role::empty(), key));
    assert_eq!(machine.figures(FUNCTION, WORK), [1, 0, 1, 100, 100]);
    assert_eq!(machine.figures(0, WORK), [1, 0, 1, 70, 70]);
    assert_eq!([FUNCTION, 0].map(|slot| machine.figures(slot, TRAPS)[3]), [2, 1]);
}

#[test]
fn a_span_that_crosses_the_end_of_a_call_counts_the_trap_there() {
    let (machine, key) = (machine(), FrameKey::user(0x1000, 1));
    machine.pass_by(2);
    machine.enter(FUNCTION, Role::empty(), key);
    machine.pass_by(3);
    assert!(machine.exit(FUNCTION, Role::empty(), key));
    machine.pass_by(4);
    // The first has counted a pair of probes, of which the exit's lay in the second.
    assert_eq!([0, 1].map(|slot| machine.figures(slot, TRAPS)[3]), [0, 2]);
    assert!(machine.is_clean());
}

#[test]
fn a_span_that_crosses_a_kernel_functions_end_or_an_interrupts_is_lost() {
    let machine = machine();
    machine.enter(FUNCTION, Role::KERNEL, FrameKey::kernel(0x1000));
    machine.pass_by(2);
    assert!(machine.exit(FUNCTION, Role::KERNEL, FrameKey::kernel(0x1000)));
    machine.pass_by(3);
    machine.interrupt.set(1);
    machine.pass_by(4);
    assert_eq!([0, 1].map(|slot| machine.figures(slot, WORK)), [[1, 1, 0, 0, 0]; 2]);
    assert!(machine.is_clean());
}

#[test]
fn a_span_that_is_passed_over_is_counted_and_takes_no_record() {
    let machine = machine();
    machine.passes_over.set(true);
    machine.pass_by(2);
    assert!(machine.is_clean());
    let ThreadCalls { entries, unframed, .. } = &machine.totals[0].calls;
    assert_eq!([entries.get(), unframed.get()], [1, 1]);
}
