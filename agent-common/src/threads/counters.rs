//! Makes a thread's counters out of those of the CPUs that it runs on.

use core::sync::atomic::{Ordering, compiler_fence};

use super::{CallKey, EdgeKind, Host, SWITCH_LANE, Task, Thread, add, layout::ThreadLane};
use crate::{Reading, is_count};

/// A thread that was just preempted has a fresh time slice.
const ATTEMPTS: u64 = 3;

/// Returns whether the thread is inside a target.
///
/// This and [`switch_in`] may run while one of the thread's probes is preempted, so they leave the
/// frames alone. They log their edges while the thread's counters stand still.
#[inline(always)]
pub fn switch_out(host: &impl Host, task: Task) -> bool {
    let Some(thread) = host.thread(task) else { return false };
    read(host, thread, false, |lane, value| add(&lane.offset, value), |_, _, _| {});
    count_probe(host, thread, SWITCH_LANE, true);
    note_switch(host, task, thread, EdgeKind::LEAVE);
    true
}

#[inline(always)]
pub fn switch_in(host: &impl Host, task: Task) {
    let Some(thread) = host.thread(task) else { return };
    note_switch(host, task, thread, EdgeKind::RESUME);
    read(host, thread, false, |lane, value| add(&lane.offset, value.wrapping_neg()), |_, _, _| {});
}

#[inline(always)]
fn note_switch(host: &impl Host, task: Task, thread: &Thread, edge: EdgeKind) {
    add(&thread.switches, 1);
    if thread.windows.get() != 0 {
        host.log(edge, CallKey { task, depth: thread.depth.get() }, thread, None);
    }
}

/// A probe's work begins. Reads the thread's counters into its lanes' `now`.
#[inline(always)]
pub(super) fn pause(host: &impl Host, thread: &Thread) {
    sample(host, thread, |_, _, _| {});
    thread.switches_at_pause.set(thread.switches.get());
}

/// A probe's work ends. Reads them again, and notes what the work has added.
#[inline(always)]
pub(super) fn resume(host: &impl Host, thread: &Thread) {
    sample(host, thread, |event, [count, paused], value| {
        // The time for which the probe was preempted is wall time of the outer calls.
        let was_preempted = thread.switches.get() != thread.switches_at_pause.get();
        if !(host.shape().is_wall(event) && was_preempted) {
            add(&paused.now, value.wrapping_add(count.offset.get()).wrapping_sub(count.now.get()));
        }
    });
}

#[inline(always)]
fn sample(host: &impl Host, thread: &Thread, first: impl Fn(usize, [&ThreadLane; 2], u64) + Copy) {
    let set = |lane: &ThreadLane, value: u64| lane.now.set(value.wrapping_add(lane.offset.get()));
    for lane in host.shape().of_probes().filter_map(|index| thread.lanes.get(index)) {
        set(lane, 0);
    }
    // Across a switch, a counter may have met the offset of another CPU. The loop is not unrolled.
    for _ in 0..core::hint::black_box(ATTEMPTS) {
        let switches = thread.switches.get();
        compiler_fence(Ordering::SeqCst);
        read(host, thread, true, set, first);
        compiler_fence(Ordering::SeqCst);
        if thread.switches.get() == switches {
            return;
        }
    }
    add(&thread.faults, 1);
}

/// Notes a run of the kind of probe that has this one of [`super::Shape::of_probes`], if it `ran`.
#[inline(always)]
pub(super) fn count_probe(host: &impl Host, thread: &Thread, which: usize, ran: bool) {
    let lanes = host.shape().of_probes();
    // Opaque, so that the very register which is compared is the index, as the verifier needs.
    let index = core::hint::black_box(lanes.start + which);
    if index < lanes.end
        && let Some(lane) = thread.lanes.get(index)
    {
        add(&lane.offset, ran.into());
    }
}

/// Hands `take` each lane that has a counter, with this CPU's value for it. Before that, `first`
/// gets each event, its lanes of count and paused, and the value of the count.
#[inline(always)]
fn read(
    host: &impl Host,
    thread: &Thread,
    with_wall: bool,
    take: impl Fn(&ThreadLane, u64),
    first: impl Fn(usize, [&ThreadLane; 2], u64),
) {
    let shape = host.shape();
    for event in shape.events() {
        let reading = match shape.is_wall(event) {
            true if !with_wall => continue,
            true => {
                let now = host.now();
                Reading { count: now, enabled: now, running: now }
            }
            false => host.read(event),
        };
        let lane = shape.of_event(event);
        let lanes = thread.lanes.get(lane..lane + 4).filter(|_| is_count(reading.count));
        let Some([count, paused, enabled, running]) = lanes else {
            add(&thread.faults, 1);
            continue;
        };
        first(event, [count, paused], reading.count);
        take(count, reading.count);
        if shape.is_timed {
            take(enabled, reading.enabled);
            take(running, reading.running);
        }
    }
}
