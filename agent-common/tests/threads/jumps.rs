//! Calls that leave by a jump to code without probes.

use super::*;

fn frame_key() -> FrameKey {
    FrameKey::user(0x8000, 1)
}

/// Target 0 works for 5, and tail-calls target 1, which works for 7 and jumps away.
fn leave(machine: &Machine) {
    machine.enter(0, Role::empty(), frame_key());
    machine.work(5);
    machine.enter(1, Role::empty(), frame_key());
    machine.work(7);
    machine.exit(1, Role::JUMP | Role::SHARED, frame_key());
    machine.work(100);
}

#[test]
fn they_end_at_their_return_site_and_an_outer_call_counts_each_trap_once() {
    let (machine, outer) = (Machine::new(), FrameKey::user(0x9000, 2));
    machine.enter(2, Role::empty(), outer);
    leave(&machine);
    assert!(machine.exit(0, Role::RETURN_SITE, frame_key()));
    machine.exit(2, Role::empty(), outer);
    assert_eq!(
        [0, 1].map(|slot| machine.figures(slot, WORK)),
        [[1, 0, 1, 112, 5], [1, 0, 1, 107, 107]]
    );
    // Two entries, the jump and the return site are as many traps as two pairs.
    let runs = |hook| machine.figures(2, PROBES + outside_lane(hook))[3];
    assert_eq!([runs(0), runs(STRAY.into())], [2, 0]);
}

#[test]
fn without_a_return_site_they_are_lost_and_take_no_later_return() {
    let machine = Machine::new();
    leave(&machine);
    // The same caller now calls a function that target 0 also tail-calls.
    assert!(!machine.exit(0, Role::SHARED, frame_key()));
    threads::on_thread_exit(&machine, TASK);
    for slot in [0, 1] {
        assert_eq!(machine.figures(slot, WORK), [1, 1, 0, 0, 0]);
        assert_eq!(machine.totals[slot].calls.unfollowed.get(), 1);
    }
}

#[test]
fn a_call_that_was_abandoned_does_not_end_at_a_return_site() {
    let machine = Machine::new();
    machine.enter(0, Role::empty(), frame_key());
    assert!(!machine.exit(0, Role::RETURN_SITE, frame_key()));
    assert_eq!(machine.figures(0, WORK), [1, 1, 0, 0, 0]);
}

#[test]
fn a_call_that_goes_from_one_implementation_into_another_is_one_call() {
    let (measured, unmeasured) = (Role::REPEATS, Role::REPEATS | Role::JUMP);
    for (entries, lost) in [
        (&[measured, measured][..], 0),
        (&[measured, unmeasured], 0),
        (&[Role::JUMP, measured], 3),
        (&[Role::JUMP, unmeasured], 3),
        (&[unmeasured], 3),
    ] {
        for passes_over in [false, true] {
            let machine = Machine::new();
            machine.passes_over.set(passes_over);
            for _ in 0..3 {
                for &role in entries {
                    machine.enter(0, role, frame_key());
                }
                machine.exit(0, Role::empty(), frame_key());
            }
            threads::on_thread_exit(&machine, TASK);
            assert_eq!(machine.figures(0, WORK)[..2], [3, lost], "{entries:?} {passes_over}");
        }
    }
}
