//! Calls in flight, as the agent reads them.

use std::ops::{Deref, Range};

use agent_common::threads::{OpenCall, ThreadTables, go_position, open_calls};

use super::*;

impl ThreadTables for Machine {
    fn thread(&self, id: StackId) -> impl Deref<Target = ThreadRecord> {
        ThreadKernel::thread(self, id).unwrap()
    }
    fn frame(&self, index: FrameIndex) -> impl Deref<Target = ThreadFrame> {
        ThreadKernel::frame(self, index).unwrap()
    }
}

impl Machine {
    fn open_calls(&self) -> Vec<OpenCall> {
        threads::sight(self, TASK);
        self.calls_as_last_seen()
    }

    fn calls_as_last_seen(&self) -> Vec<OpenCall> {
        let is_inside = |sighting: Sighting, frame_key: FrameKey| sighting.stack <= frame_key.stack;
        let of = |id| open_calls(self, (SHAPE, StackId(id)), self.clock.get(), is_inside);
        (0..STACKS).flat_map(of).collect()
    }
}

fn frame_key(depth: usize) -> FrameKey {
    FrameKey::user((1 << 20) - 16 * depth as u64, 1)
}

proptest! {
    /// Each step calls a slot, or else returns, and then works.
    #[test]
    fn with_the_totals_they_hold_all_work_so_far(
        steps in prop::collection::vec((prop::option::of(0..SLOTS), 1..1000u64), 0..100),
    ) {
        let (machine, mut stack, mut truth) = (Machine::new(), Vec::new(), [[0; 2]; SLOTS]);
        for (call, amount) in steps {
            if let Some(slot) = call {
                machine.enter(slot, Role::empty(), frame_key(stack.len()));
                stack.push(slot);
            } else if let Some(slot) = stack.pop() {
                machine.exit(slot, Role::empty(), frame_key(stack.len()));
            }
            machine.work(amount);
            let open = machine.open_calls();
            prop_assert_eq!(open.len(), stack.len());
            for (slot, truth) in truth.iter_mut().enumerate() {
                truth[0] += amount * u64::from(stack.contains(&slot));
                truth[1] += amount * u64::from(stack.last() == Some(&slot));
                let [.., total, own] = machine.figures(slot, WORK);
                let spent = open.iter().filter(|it| it.slot as usize == slot).map(|it| it.spent[WORK]);
                let all = spent.fold([total, own], |sum, more| [sum[0] + more[0], sum[1] + more[1]]);
                prop_assert_eq!(all, *truth);
            }
        }
    }
}

#[test]
fn only_wall_time_grows_while_the_thread_sleeps() {
    let machine = Machine::new();
    machine.enter(0, Role::empty(), FrameKey::kernel(0x8000));
    machine.work(5);
    threads::switch_out(&machine, TASK, false);
    machine.work(100);
    let spent = &machine.calls_as_last_seen()[0].spent;
    assert_eq!([spent[WORK], spent[WALL]], [[5, 5], [105, 105]]);
}

#[test]
fn the_work_after_a_longjmp_is_the_outer_calls_own() {
    let machine = Machine::new();
    machine.enter(0, Role::empty(), frame_key(0));
    machine.enter(1, Role::empty(), frame_key(2));
    machine.stack_pointer.set(frame_key(1).stack);
    machine.work(70);
    let open: Vec<_> = machine.open_calls().iter().map(|it| (it.slot, it.spent[WORK])).collect();
    assert_eq!(open, [(0, [70, 70])]);
}

#[test]
fn the_next_call_in_the_same_frame_is_another() {
    let machine = Machine::new();
    machine.enter(0, Role::empty(), frame_key(0));
    let first = machine.open_calls().remove(0).id;
    assert!(first.is_open(&machine, SHAPE));
    machine.exit(0, Role::empty(), frame_key(0));
    assert!(!first.is_open(&machine, SHAPE));
    machine.enter(0, Role::empty(), frame_key(0));
    assert!(!first.is_open(&machine, SHAPE));
}

const RETURN: u64 = 0x55_1234;

fn is_inside(sighting: Sighting, position: u64, memory: &[(u64, u64)]) -> bool {
    let any_word = |place: Range<u64>, test: &mut dyn FnMut(u64) -> bool| {
        memory.iter().any(|&(at, word)| place.contains(&at) && test(word))
    };
    sighting.is_inside(FrameKey::user(position, RETURN), any_word)
}

#[test]
fn on_x86_the_return_address_must_still_be_at_the_mark() {
    let at = |stack| Sighting { stack, ..Sighting::default() };
    assert!(is_inside(at(0x7000), 0x8000, &[(0x8000, RETURN)]));
    assert!(!is_inside(at(0x8008), 0x8000, &[(0x8000, RETURN)]));
    assert!(!is_inside(at(0x7000), 0x8000, &[(0x8000, 1), (0x7ff8, RETURN)]));
}

#[test]
fn on_arm64_it_may_be_signed_anywhere_in_the_frame_or_in_the_link_register() {
    let at = |stack, link| Sighting { stack, link, ..Sighting::default() };
    assert!(is_inside(at(0x8000, RETURN), 0x8000, &[]));
    assert!(is_inside(at(0x7000, 4), 0x8000, &[(0x7f08, 0x5a << 48 | RETURN)]));
    assert!(!is_inside(at(0x8000, 4), 0x8000, &[(0x7f08, RETURN)]));
}

#[test]
fn a_goroutines_mark_counts_from_wherever_its_stack_now_is() {
    const GOROUTINE: u64 = 0xc0_0000_01a0;
    let sighting = Sighting { stack: 0x9e00, goroutine: GOROUTINE, ..Sighting::default() };
    let memory = [(GOROUTINE + 8, 0xa000), (0x9fc0, RETURN)];
    assert!(is_inside(sighting, go_position(GOROUTINE, 0x40), &memory));
    assert!(!is_inside(sighting, go_position(GOROUTINE, 0x48), &memory));
}
