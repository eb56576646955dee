//! Decides which of a thread's frames are over.
//!
//! Frames that the thread has left are abandoned. For those at its very key, the probe's role says:
//!
//! | At | The frames at the key |
//! |---|---|
//! | an entry | are abandoned if one is of the same target, since that call never ended |
//! | an exit | end: the top one if it is the target's, or all where targets share the exit |
//! | a jump | go on in code without probes. No exit ends them after that, because it may be that of a later call from the same place |
//! | a return site | end if they have jumped, and are abandoned if not |

use core::cell::Cell;

use super::{
    Epilogue, FrameKey, Role, Site, ThreadFrame, ThreadKernel, ThreadRecord, counters,
    outside_lane, stack::Stack,
};

/// The running probe's request. A BPF loop cannot take a closure. It is kept in the thread's record,
/// because the verifier would follow each set of values that it saw on the stack.
#[repr(C)]
#[derive(Default)]
pub(super) struct Sweep {
    frame_key: Cell<FrameKey>,
    /// Frames that are deeper than this are abandoned too.
    floor: Cell<u64>,
    slot: Cell<u32>,
    role: Cell<Role>,
    return_hook: Cell<u8>,
    is_early: Cell<bool>,
    has_closed: Cell<bool>,
}

/// Pops the frames that are over, and returns whether a call has ended. Without `CLOSES` it only
/// abandons frames, which is far less work for the verifier.
#[inline(always)]
pub(super) fn sweep<const CLOSES: bool>(
    stack: &Stack<'_, impl ThreadKernel>,
    site: Site,
    frame_key: FrameKey,
    floor: u64,
) -> bool {
    let sweep = &stack.thread.sweep;
    sweep.frame_key.set(frame_key);
    sweep.floor.set(floor);
    sweep.slot.set(site.slot);
    sweep.role.set(site.role);
    sweep.return_hook.set(site.return_hook);
    sweep.is_early.set(site.epilogue != Epilogue::NONE);
    sweep.has_closed.set(false);
    stack.host.sweep::<CLOSES>(stack.thread);
    sweep.has_closed.get()
}

/// Deals with the top frame, and returns whether to go on.
#[inline(always)]
pub fn sweep_step<const CLOSES: bool>(host: &impl ThreadKernel, thread: &ThreadRecord) -> bool {
    let (stack, sweep) = (Stack { host, thread }, &thread.sweep);
    let Some(top) = stack.top() else { return false };
    let was_tail_called = || top.first_at_mark.get() < top.depth.get();
    if sweep.abandons::<CLOSES>(&stack, top) {
        if top.has_left.get() != 0
            && was_tail_called()
            && let Some(below) = host.frame(top.below.get())
        {
            below.has_left.set(1);
        }
        if top.frame_key.get().is_user() {
            sweep.uncount_trap(&stack);
        }
        stack.remove(top, false);
        return true;
    }
    if !CLOSES || top.frame_key.get() != sweep.frame_key.get() || !sweep.ends(&stack, top) {
        return false;
    }
    let goes_on = was_tail_called();
    // After an early exit comes one more instruction than after a return's probe.
    top.skipped.update(|skipped| skipped.wrapping_add(sweep.is_early.get().into()));
    stack.remove(top, is_intact(host, thread, top));
    if sweep.has_closed.replace(true) || sweep.is(Role::RETURN_SITE) || sweep.is_early.get() {
        sweep.uncount_trap(&stack);
    }
    goes_on && sweep.is(Role::SHARED | Role::RETURN_SITE)
}

impl Sweep {
    #[inline(always)]
    fn is(&self, any_of: Role) -> bool {
        self.role.get().intersects(any_of)
    }

    #[inline(always)]
    fn abandons<const CLOSES: bool>(
        &self,
        stack: &Stack<'_, impl ThreadKernel>,
        top: &ThreadFrame,
    ) -> bool {
        let frame_key = self.frame_key.get();
        if stack.depth() > self.floor.get() {
            true
        } else if top.frame_key.get() != frame_key {
            top.frame_key.get().is_left(frame_key) || self.is_overwritten(stack.host, top)
        } else if CLOSES {
            self.is(Role::RETURN_SITE) && top.has_left.get() == 0 && !self.has_closed.get()
        } else {
            !self.is(Role::REPEATS) && stack.is_at(top, self.slot.get(), frame_key)
        }
    }

    /// Whether the call of a frame at the key returns here.
    #[inline(always)]
    fn ends(&self, stack: &Stack<'_, impl ThreadKernel>, top: &ThreadFrame) -> bool {
        if self.is(Role::JUMP) {
            if self.is(Role::SHARED) || stack.is_at(top, self.slot.get(), self.frame_key.get()) {
                top.has_left.set(1);
            }
            return false;
        }
        self.is(Role::RETURN_SITE)
            || top.has_left.get() == 0
                && (top.slot.get() == self.slot.get() || self.is(Role::SHARED))
    }

    /// Takes one return trap off the thread's count of probe runs: see [`Site::return_hook`].
    #[inline(always)]
    fn uncount_trap(&self, Stack { host, thread }: &Stack<'_, impl ThreadKernel>) {
        counters::count_probe(*host, thread, outside_lane(self.return_hook.get().into()), -1);
    }

    /// The kernel shifts its stack at random for each system call. So a frame whose exit was
    /// skipped may lie above the next call, and pass for an outer one.
    #[inline(always)]
    fn is_overwritten(&self, host: &impl ThreadKernel, top: &ThreadFrame) -> bool {
        self.is(Role::SEALED)
            && top.slot.get() == self.slot.get()
            && host.peek(top.frame_key.get()) != top.seal.get()
    }
}

/// Whether the thread's counters have been right since the call began. They are not if a switch in
/// was missed, which leaves an odd number of switches, or one to another CPU.
#[inline(always)]
pub(super) fn is_intact(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
) -> bool {
    (frame.faults.get() ^ thread.faults.get())
        | ((frame.switches.get() ^ thread.switches.get()) % 2)
        | u64::from(thread.cpu.get() ^ host.cpu())
        == 0
}
