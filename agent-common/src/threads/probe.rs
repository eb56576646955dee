//! What each probe does.

use core::cell::Cell;

use super::{
    Epilogue, FrameKey, Role, Shaped, Site, TaskPointer, ThreadCalls, ThreadKernel, counters,
    inside_lane, outside_lane, records,
    stack::{Stack, refuse},
};

/// Handles an entry. `frame_key` and `entry` are asked only after the first reading of the counters,
/// because their cost varies.
#[inline(always)]
pub fn enter(
    host: &impl ThreadKernel,
    task: TaskPointer,
    site: Site,
    frame_key: impl FnOnce() -> FrameKey,
    #[cfg(feature = "details")] entry: &impl super::CallEntry,
) {
    let thread = records::running(host, task);
    let claimed = thread.and_then(|thread| Stack::claim(host, thread));
    if let Some(stack) = claimed.as_ref().filter(|_| !site.follows_point()) {
        counters::pause(host, stack.thread);
    }
    let Some(totals) = host.totals(site.slot, host.cpu()) else { return };
    let (calls, is_admitted) = (&totals.calls, host.admits(site.slot));
    if !is_admitted {
        host.add(&calls.idle_probes, 1);
    }
    #[cfg(feature = "details")]
    let (has_values, defers) = (super::rows::has_values(host), super::rows::defers(host));
    #[cfg(not(feature = "details"))]
    let (has_values, defers) = (false, false);
    let is_drawn = is_admitted && (defers || host.draws(site.slot, &totals.countdown));
    // Only a frame tells a call that passes a second entry from a new one.
    let needs_no_frame =
        || !is_drawn && thread.is_none() && !site.role.intersects(Role::REPEATS | Role::JUMP);
    let stack = match claimed {
        Some(stack) => stack,
        None if !is_admitted => return,
        None if needs_no_frame() && !has_values => return count_unframed(host, calls),
        None if thread.is_some() => return refuse(host, calls, false),
        None => match records::add_thread(host, task) {
            Some(thread) => Stack { host, thread },
            None => return refuse(host, calls, true),
        },
    };

    #[cfg(feature = "details")]
    let (calls, is_admitted) = if is_admitted && has_values {
        match super::rows::admit(host, stack.thread, site.slot, entry, totals) {
            Some(row) if needs_no_frame() => {
                count_unframed(host, &row.calls);
                return stack.vacate(task);
            }
            Some(row) => (&row.calls, true),
            None => (calls, false),
        }
    } else {
        (calls, is_admitted)
    };
    let thread = stack.thread;
    let frame = if is_admitted { stack.push(site, frame_key(), calls, is_drawn) } else { None };
    let Some(frame) = frame else {
        // A call's exit counts the outside part, but a second entry has no exit of its own.
        let lane = if site.role.contains(Role::REPEATS) {
            outside_lane(site.stray_hook.into())
        } else {
            inside_lane(site.hook.into())
        };
        counters::count_probe(host, thread, lane, 1);
        return finish(&stack, task);
    };
    #[cfg(feature = "details")]
    super::rows::attach(host, thread, thread.top.get(), entry);
    counters::count_probe(host, thread, outside_lane(site.hook.into()), 1);
    counters::resume(host, thread);
    for (lane, from) in frame.lanes.iter().zip(&*thread.lanes).take(host.shape().lanes()) {
        lane.start.set(from.now.get());
    }
    counters::count_probe(host, thread, inside_lane(site.hook.into()), 1);
    stack.release();
}

#[inline(always)]
pub(super) fn count_unframed(host: &impl ThreadKernel, calls: &ThreadCalls<Cell<u64>>) {
    host.add(&calls.entries, 1);
    host.add(&calls.unframed, 1);
}

/// Handles an exit, a jump or a return site. Returns whether a call has ended there.
#[inline(always)]
pub fn exit(
    host: &impl ThreadKernel,
    task: TaskPointer,
    site: Site,
    frame_key: impl FnOnce() -> FrameKey,
    #[cfg(feature = "details")] result: impl FnOnce() -> u64,
) -> bool {
    let stack = records::running(host, task).and_then(|thread| Stack::claim(host, thread));
    let mut found = false;
    if let Some(stack) = stack {
        let thread = stack.thread;
        if !site.follows_point() || site.role.contains(Role::ENTRY) {
            counters::pause(host, thread);
        }
        if site.role.contains(Role::ENTRY) {
            counters::count_probe(host, thread, outside_lane(site.return_hook.into()), -1);
        }
        // An early exit that restores nothing may be the very instruction that sets the result.
        #[cfg(feature = "details")]
        thread.set_result(result(), site.epilogue != Epilogue::POPS || site.skipped != 0);
        found = stack.pop(site, frame_key());
        // A function that a target tail-calls has probes on its returns, whoever calls it.
        if !found || site.role.contains(Role::RETURN_SITE) || site.epilogue != Epilogue::NONE {
            counters::count_probe(host, thread, outside_lane(site.stray_hook.into()), 1);
        }
        finish(&stack, task);
    }
    if !found && let Some(totals) = host.totals(site.slot, host.cpu()) {
        host.add(&totals.calls.idle_probes, 1);
        // The exit of a call that the filter has left out finds no frame either.
        #[cfg(feature = "details")]
        if super::rows::has_filter(host) {
            return found;
        }
        // Only in the kernel can an entry have been skipped, of which this may be the one trace.
        if site.role.contains(Role::KERNEL) && !host.is_thinned(site.slot) && host.admits(site.slot)
        {
            host.add(&totals.calls.unmatched, 1);
        }
    }
    found
}

#[inline(always)]
pub(super) fn finish(stack: &Stack<'_, impl ThreadKernel>, task: TaskPointer) {
    if stack.depth() == 0 && !stack.has_spans() {
        stack.vacate(task);
    } else {
        counters::resume(stack.host, stack.thread);
        stack.release();
    }
}

/// Counts a thread's calls in flight as lost, once it has ended or its probes have gone.
#[inline(always)]
pub fn on_thread_exit(host: &impl ThreadKernel, task: TaskPointer) {
    let Some(thread) = records::find(host, task) else { return };
    if let Some(stack) = Stack::claim(host, thread) {
        stack.abandon();
        stack.vacate(task);
    } else {
        super::add(&thread.faults, 1);
    }
}
