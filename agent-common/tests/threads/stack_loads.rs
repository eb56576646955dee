//! Loads of the stack pointer by a program's own code.

use super::*;

const OUTER: u64 = 0x9000;
const INNER: u64 = 0x8000;

/// Two nested calls each work for 5 around a load that takes the stack pointer from 0x7000 to `to`,
/// and then return. Gives how many calls of the outer and of the inner target are lost.
fn lost_by_a_load(to: u64) -> [u64; 2] {
    let machine = Machine::new();
    let calls = [(0, FrameKey::user(OUTER, 1)), (1, FrameKey::user(INNER, 2))];
    for (slot, frame_key) in calls {
        machine.enter(slot, Role::empty(), frame_key);
        machine.work(5);
    }
    let site = Site { role: Role::LOADS_STACK, stray_hook: STRAY, ..Site::default() };
    for (pc, stack) in [(0x100, 0x7000), (0x104, to)] {
        threads::watch_stack(&machine, TASK, site, threads::Position { pc, stack });
    }
    for (slot, frame_key) in calls.into_iter().rev() {
        machine.exit(slot, Role::empty(), frame_key);
    }
    machine.totals.each_ref().map(|totals| totals.calls.lost.get())[..2].try_into().unwrap()
}

#[test]
fn a_call_goes_on_only_if_the_stack_pointer_stays_within_it() {
    assert_eq!(lost_by_a_load(INNER - 16), [0, 0]);
    assert_eq!(lost_by_a_load(INNER + 16), [0, 1]);
    assert_eq!(lost_by_a_load(OUTER + 0x10_0000), [1, 1]);
    assert_eq!(lost_by_a_load(0x1000), [1, 1]);
}
