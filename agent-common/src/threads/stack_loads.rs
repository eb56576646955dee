//! Loses the calls that a thread leaves when a program's own code loads the stack pointer.
//!
//! Such code gives no name to the stack that it leaves, so its calls cannot be parked. A probe on
//! each side of the load shows where the stack pointer goes. A call goes on only if that is between
//! where it was and where the call began, as after a `longjmp` within the call.

use super::{
    FrameKey, Position, Role, Site, TaskPointer, ThreadKernel, counters, outside_lane,
    probe::finish, records, stack::Stack,
};

/// The probe after a load is at most this many bytes behind the probe on it.
pub const LOAD_REACH: u64 = 32;

/// Handles either of the two probes.
#[inline(always)]
pub fn watch_stack(host: &impl ThreadKernel, task: TaskPointer, site: Site, now: Position) {
    let stack = records::running(host, task).and_then(|thread| Stack::claim(host, thread));
    if let Some(stack) = &stack {
        counters::pause(host, stack.thread);
    }
    // Another role of the same probe has counted the trap already.
    let is_stray = site.role == Role::LOADS_STACK;
    if let Some(totals) = host.totals(site.slot, host.cpu()) {
        host.add(&totals.calls.idle_probes, is_stray.into());
    }
    let Some(stack) = stack else { return };
    let before = stack.thread.before_load.replace(now);
    if (1..=LOAD_REACH).contains(&now.pc.wrapping_sub(before.pc)) {
        stack.thread.before_load.set(Position::default());
        let risen_to = if now.stack < before.stack { u64::MAX } else { now.stack };
        stack.abandon_up_to(FrameKey::user(risen_to, 0));
        // A span has no place on the stack that could show it to go on.
        stack.abandon_spans();
    }
    counters::count_probe(
        host,
        stack.thread,
        outside_lane(site.stray_hook.into()),
        is_stray.into(),
    );
    finish(&stack, task);
}
