//! Divides the time in which a thread's code does not run by its cause.
//!
//! Each [`Wait`] adds up in its lane's `offset`, at any moment. A probe copies that to `now` together
//! with the clock, so that a call's waits are those of its wall time.

use super::{
    DetailKernel, FrameIndex, Shaped, TaskPointer, ThreadFrame, ThreadKernel, ThreadRecord,
    ThreadWaits, Wait, add, detail_kernel::setting, layout::ThreadLane, records,
};

#[inline(always)]
fn lane<'a>(
    host: &impl ThreadKernel,
    thread: &'a ThreadRecord,
    wait: Wait,
) -> Option<&'a ThreadLane> {
    (setting!(host, keeps_calls) != 0).then_some(())?;
    thread.lanes.get(host.shape().of_wait(wait))
}

#[inline(always)]
fn waits_of<'a>(host: &'a impl ThreadKernel, thread: &ThreadRecord) -> Option<&'a ThreadWaits> {
    (setting!(host, keeps_calls) != 0).then(|| host.details().waits(thread.id.get()))?
}

#[inline(always)]
pub(super) fn read(host: &impl ThreadKernel, thread: &ThreadRecord) {
    for wait in Wait::ALL {
        lane(host, thread, wait).inspect(|lane| lane.now.set(lane.offset.get()));
    }
}

/// The time of the thread's interrupts, as last read.
#[inline(always)]
pub(super) fn interrupted(host: &impl ThreadKernel, thread: &ThreadRecord) -> u64 {
    lane(host, thread, Wait::Interrupted).map_or(0, |lane| lane.now.get())
}

/// Keeps the interrupts that have come since `before` from being taken out with the probe's work.
#[inline(always)]
pub(super) fn keep_in_wall_time(host: &impl ThreadKernel, thread: &ThreadRecord, before: u64) {
    let during = interrupted(host, thread).wrapping_sub(before);
    if during != 0
        && thread.switches.get() == thread.switches_at_pause.get()
        && let Some(paused) = thread.lanes.get(setting!(host, wall_lane) + 1)
    {
        add(&paused.now, during.wrapping_neg());
    }
}

/// Notes that the running thread leaves its CPU, or that its goroutine or coroutine is parked.
#[inline(always)]
pub(super) fn leave(host: &impl ThreadKernel, thread: &ThreadRecord, blocks: bool) -> Option<()> {
    let (waits, now) = (waits_of(host, thread)?, host.now());
    waits.since.set(now);
    waits.is_blocked.set(blocks.into());
    // A user stack can be read only now, before it is known how long the block will be.
    if blocks {
        host.details().unwind(&waits.stacks[!waits.longest_stack.get() as usize % 2]);
        host.details().spend(host.now().wrapping_sub(now));
    }
    Some(())
}

/// Ends a thread's block. From here on it waits for a CPU.
#[inline(always)]
pub fn wake(host: &impl ThreadKernel, task: TaskPointer) -> Option<()> {
    let is_switched_out = |thread: &&ThreadRecord| thread.switches.get() % 2 == 1;
    end(host, records::find(host, task).filter(is_switched_out)?)
}

/// Ends the wait that is under way.
#[inline(always)]
pub(super) fn end(host: &impl ThreadKernel, thread: &ThreadRecord) -> Option<()> {
    let (waits, now) = (waits_of(host, thread)?, host.now());
    let began = waits.since.replace(now);
    let lasted = now.wrapping_sub(began);
    if waits.is_blocked.replace(0) == 0 {
        add(&lane(host, thread, Wait::Runnable)?.offset, lasted);
        return Some(());
    }
    add(&lane(host, thread, Wait::Blocked)?.offset, lasted);
    let start_of = |index| {
        let frame = (index != FrameIndex::NONE).then(|| host.frame(index)).flatten();
        frame.map_or(0, |frame| frame.began(host))
    };
    if lasted < waits.longest_lasted.get() {
        let latest = start_of(thread.top.get()).max(start_of(thread.spans.get()));
        (waits.longest_began.get() < latest).then_some(())?;
        waits.forgotten.set(waits.longest_began.get());
    }
    waits.longest_began.set(began);
    waits.longest_lasted.set(lasted);
    waits.longest_stack.update(|which| which ^ 1);
    Some(())
}

/// Adds the time of an interrupt's handler.
#[inline(always)]
pub fn interrupt(host: &impl ThreadKernel, task: TaskPointer, nanoseconds: u64) -> Option<()> {
    add(&lane(host, records::find(host, task)?, Wait::Interrupted)?.offset, nanoseconds);
    Some(())
}

impl ThreadFrame {
    /// When the call began, in a run that keeps calls.
    #[inline(always)]
    pub fn began(&self, host: &impl ThreadKernel) -> u64 {
        self.lanes.get(setting!(host, wall_lane)).map_or(0, |lane| lane.start.get())
    }
}

impl ThreadWaits {
    /// Whether the block that is kept is the longest of a call that `began` then, and ends now.
    #[inline(always)]
    pub fn has_longest_since(&self, began: u64) -> bool {
        self.longest_began.get() >= began && self.forgotten.get() < began
    }
}
