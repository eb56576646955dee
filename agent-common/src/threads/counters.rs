//! Makes a thread's counters out of those of the CPUs that it runs on.

use core::sync::atomic::{Ordering, compiler_fence};

use super::{
    CallKey, EdgeKind, SWITCH_LANE, Shaped, TaskPointer, ThreadKernel, ThreadRecord, add,
    layout::ThreadLane, records, stack::Stack,
};
use crate::{
    Reading,
    interrupts::{Amounts, read_corrected},
};

/// Tries of a read that a switch can spoil. Few are needed: a retry has a fresh time slice.
const ATTEMPTS: usize = 3;

/// Stops the thread's counters, and returns whether the thread is inside a target.
///
/// This and [`switch_in`] may run while one of the thread's probes is preempted, so they leave the
/// frames alone. They log their edges while the thread's counters stand still.
#[inline(always)]
pub fn switch_out(
    host: &impl ThreadKernel,
    task: TaskPointer,
    #[cfg(feature = "details")] blocks: bool,
) -> bool {
    let Some(thread) = records::find(host, task) else { return false };
    read(host, thread, false, |_, _, lane, value| add(&lane.offset, value.of_cpu));
    add(&thread.faults, u64::from(thread.cpu.get() ^ host.cpu()));
    note_switch(host, thread, EdgeKind::LEAVE);
    note_sighting(host, thread);
    #[cfg(feature = "details")]
    super::waits::leave(host, thread, blocks);
    true
}

/// Brings the running thread's record up to date, for the agent to read its calls in flight.
#[inline(always)]
pub fn sight(host: &impl ThreadKernel, task: TaskPointer) -> Option<()> {
    let stack = Stack::claim(host, records::find(host, task)?)?;
    pause(host, stack.thread);
    note_sighting(host, stack.thread);
    stack.release();
    Some(())
}

#[inline(always)]
pub(super) fn note_sighting(host: &impl ThreadKernel, thread: &ThreadRecord) {
    if let Some(sighting) = host.sighting() {
        thread.sighting.set(sighting);
    }
}

#[inline(always)]
pub fn switch_in(host: &impl ThreadKernel, task: TaskPointer) {
    let Some(thread) = records::find(host, task) else { return };
    records::expect(host, thread);
    #[cfg(feature = "details")]
    super::waits::end(host, thread);
    note_switch(host, thread, EdgeKind::RESUME);
    read(host, thread, false, |_, _, lane, value| add(&lane.offset, value.of_cpu.wrapping_neg()));
}

/// Whether a thread is inside a target.
#[inline(always)]
pub fn has_calls(host: &impl ThreadKernel, task: TaskPointer) -> bool {
    records::find(host, task).is_some()
}

/// Sets a thread's counters back by what an interrupt has added.
#[inline(always)]
pub fn take_out(host: &impl ThreadKernel, task: TaskPointer, amounts: &Amounts) -> Option<()> {
    let (shape, thread) = (host.shape(), records::find(host, task)?);
    for event in shape.events() {
        let (added, lane) = (amounts[event].added.get(), interrupts_of(shape, thread, event)?);
        add(&thread.lanes.get(shape.of_event(event))?.offset, added.wrapping_neg());
        add(&lane.now, added);
        lane.offset.set(amounts[event].start.get());
    }
    Some(())
}

#[inline(always)]
fn interrupts_of(shape: impl Shaped, thread: &ThreadRecord, event: usize) -> Option<&ThreadLane> {
    let lanes = shape.of_interrupts();
    (lanes.start + event < lanes.end).then(|| thread.lanes.get(lanes.start + event))?
}

/// Counts a switch. Out and in alternate: a skipped one leaves a whole counter in the offsets.
#[inline(always)]
fn note_switch(host: &impl ThreadKernel, thread: &ThreadRecord, edge: EdgeKind) {
    let was_missed = (thread.switches.get() % 2) ^ u64::from(edge == EdgeKind::RESUME);
    add(&thread.faults, was_missed);
    add(&thread.switches, 1 + was_missed);
    log_edge(host, thread, edge);
}

#[inline(always)]
pub(super) fn log_edge(host: &impl ThreadKernel, thread: &ThreadRecord, edge: EdgeKind) {
    if thread.windows.get() != 0 {
        let key = CallKey { stack: thread.id.get(), depth: thread.depth.get() as u32 };
        host.log(edge, key, thread, None);
    }
}

/// Reads the thread's counters into its lanes' `now`, as a probe begins its work.
#[inline(always)]
pub(super) fn pause(host: &impl ThreadKernel, thread: &ThreadRecord) {
    sample(host, thread, true, |_, _, lane, value| lane.now.set(value.of_thread()));
    thread.switches_at_pause.set(thread.switches.get());
}

/// Reads the thread's counters again as a probe ends its work, and notes what the work has added.
#[inline(always)]
pub(super) fn resume(host: &impl ThreadKernel, thread: &ThreadRecord) {
    #[cfg(feature = "details")]
    let interrupted = super::waits::interrupted(host, thread);
    sample(host, thread, true, |event, paused, lane, value| {
        let now = value.of_thread();
        let added = now.wrapping_sub(lane.now.replace(now));
        // The time for which the probe was preempted is wall time of the outer calls.
        let was_preempted = || thread.switches.get() != thread.switches_at_pause.get();
        if let Some(paused) = paused.filter(|_| !(host.shape().is_wall(event) && was_preempted())) {
            add(&paused.now, added);
        }
    });
    #[cfg(feature = "details")]
    super::waits::keep_in_wall_time(host, thread, interrupted);
}

/// Restarts a parked stack's counters on this CPU, from their values at the last [`pause`].
#[inline(always)]
pub(super) fn restart(host: &impl ThreadKernel, thread: &ThreadRecord) {
    sample(host, thread, false, |_, _, lane, value| {
        lane.offset.set(lane.now.get().wrapping_sub(value.of_cpu));
    });
}

#[inline(always)]
fn sample(host: &impl ThreadKernel, thread: &ThreadRecord, with_wall: bool, take: impl OnLane) {
    // Across a switch, a counter may have met the offset of another CPU. The loop is not unrolled.
    for _ in 0..host.opaque(ATTEMPTS) {
        let switches = thread.switches.get();
        compiler_fence(Ordering::SeqCst);
        read(host, thread, with_wall, take);
        #[cfg(feature = "details")]
        super::waits::read(host, thread);
        compiler_fence(Ordering::SeqCst);
        if thread.switches.get() == switches {
            if let Some(lane) = thread.lanes.get(host.shape().first_of_probes() + SWITCH_LANE) {
                lane.now.set(switches / 2);
            }
            return;
        }
    }
    add(&thread.faults, 1);
}

/// Adds `runs` to a lane that counts probe runs. `which` is an index into [`Shaped::of_probes`].
#[inline(always)]
pub(super) fn count_probe(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    which: usize,
    runs: i64,
) {
    let index = host.opaque(host.shape().first_of_probes() + which);
    if index < host.shape().lanes()
        && let Some(lane) = thread.lanes.get(index)
    {
        add(&lane.now, runs.cast_unsigned());
    }
}

/// A CPU's counter, and the thread's offset that matches this reading.
#[derive(Clone, Copy)]
struct OffsetReading {
    of_cpu: u64,
    offset: u64,
}

impl OffsetReading {
    #[inline(always)]
    fn of_thread(self) -> u64 {
        self.of_cpu.wrapping_add(self.offset)
    }
}

/// A callback for each lane read: the event, its `paused` lane (for a count), the lane, the value.
trait OnLane: Fn(usize, Option<&ThreadLane>, &ThreadLane, OffsetReading) + Copy {}

impl<F: Fn(usize, Option<&ThreadLane>, &ThreadLane, OffsetReading) + Copy> OnLane for F {}

#[inline(always)]
fn read(host: &impl ThreadKernel, thread: &ThreadRecord, with_wall: bool, take: impl OnLane) {
    let shape = host.shape();
    for event in shape.events() {
        let lane = shape.of_event(event);
        let Some([count, paused, enabled, running]) = thread.lanes.get(lane..lane + 4) else {
            return;
        };
        let (reading, offset) = match shape.is_wall(event) {
            true if !with_wall => continue,
            true => {
                let now = host.now();
                (Reading { count: now, enabled: now, running: now }, count.offset.get())
            }
            false => read_corrected(
                || host.read(event),
                |reading| reading.count,
                || count.offset.get(),
                || interrupts_of(shape, thread, event).map_or(0, |lane| lane.offset.get()),
            ),
        };
        // Without a branch, which the verifier would follow each way for each event.
        add(&thread.faults, reading.count >> (u64::BITS - 1));
        take(event, Some(paused), count, OffsetReading { of_cpu: reading.count, offset });
        if shape.is_timed() {
            for (lane, of_cpu) in [(enabled, reading.enabled), (running, reading.running)] {
                take(event, None, lane, OffsetReading { of_cpu, offset: lane.offset.get() });
            }
        }
    }
}
