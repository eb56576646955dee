//! Switches of context that are missed, and switches of stack.

use agent_common::threads::StackSwitch;

use super::*;

fn frame_key() -> FrameKey {
    FrameKey::user(0x8000, 1)
}

#[test]
fn a_call_is_lost_whichever_switches_are_missed_and_the_next_is_right() {
    for seen in 0..0b1111 {
        let machine = Machine::new();
        machine.enter(0, Role::empty(), frame_key());
        // It moves to the other CPU, where it sleeps once more.
        for bit in [1, 4] {
            (seen & bit != 0).then(|| threads::switch_out(&machine, TASK, false));
            machine.cpu.set(1);
            machine.work(100);
            (seen & bit << 1 != 0).then(|| threads::switch_in(&machine, TASK));
        }
        machine.exit(0, Role::empty(), frame_key());
        machine.enter(0, Role::empty(), frame_key());
        machine.work(5);
        machine.exit(0, Role::empty(), frame_key());
        // A whole sleep on one CPU leaves no trace, and neither does a missed switch in with the next out.
        if ![0b0011, 0b1001].contains(&seen) {
            assert_eq!(machine.figures(0, WORK), [2, 1, 1, 5, 5], "{seen:04b}");
        }
    }
}

fn switch(machine: &Machine, task: TaskPointer, role: Role, [from, to]: [u64; 2]) {
    let [from, to] = [from, to].map(|address| RecordOwner { address, process: PROCESS.into() });
    threads::switch_stack(machine, task, site(0, role), StackSwitch { from, to });
}

#[test]
fn a_goroutines_call_goes_on_in_another_thread_without_the_work_of_others() {
    let machine = Machine::new();
    machine.enter(0, Role::empty(), frame_key());
    machine.work(5);
    switch(&machine, TASK, Role::GO, [0xa0, 0]);
    // The thread goes on with a goroutine that makes a call at the same mark.
    switch(&machine, TASK, Role::GO, [0, 0xb0]);
    machine.enter(1, Role::empty(), frame_key());
    machine.work(100);
    machine.exit(1, Role::empty(), frame_key());

    machine.cpu.set(1);
    for _stack_grows in 0..2 {
        switch(&machine, task(2), Role::GO, [0, 0xa0]);
        machine.work(7);
    }
    assert!(threads::exit(&machine, task(2), site(0, Role::empty()), frame_key, || 0));
    assert_eq!(
        [0, 1].map(|slot| machine.figures(slot, WORK)),
        [[1, 0, 1, 19, 19], [1, 0, 1, 100, 100]]
    );
    assert_eq!(machine.figures(0, WALL)[3], 119);
    assert!(machine.is_clean());
}

#[test]
fn a_stack_that_is_left_without_a_name_or_for_good_loses_its_calls() {
    let machine = Machine::new();
    for from in [0, 0xa0] {
        machine.enter(0, Role::empty(), frame_key());
        switch(&machine, TASK, Role::empty(), [from, 0xb0]);
        assert!(!machine.exit(0, Role::empty(), frame_key()));
    }
    threads::release_parked(&machine, RecordOwner { address: 0xa0, process: PROCESS.into() });
    assert_eq!(machine.figures(0, WORK), [2, 2, 0, 0, 0]);
    assert!(machine.is_clean());
}
