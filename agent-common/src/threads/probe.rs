//! What each probe does.

use core::sync::atomic::{Ordering, compiler_fence};

use super::{
    Host, Mark, Role, Site, Sweep, Task, counters, inside_lane, outside_lane,
    stack::{Stack, refuse},
};

/// `caller` is asked only for a call that is counted.
#[inline(always)]
pub fn enter(
    host: &impl Host,
    task: Task,
    site: Site,
    mark: Mark,
    #[cfg(feature = "callers")] caller: impl FnOnce() -> super::Caller,
) {
    let thread = host.thread(task);
    let claimed = thread.and_then(|thread| Stack::claim(host, task, thread));
    if let Some(stack) = &claimed {
        counters::pause(host, stack.thread);
    }
    let Some(totals) = host.totals(site.slot, host.cpu()) else { return };
    let (calls, is_admitted) = (&totals.calls, host.admits(site.slot));
    if !is_admitted {
        host.add(&calls.idle_probes, 1);
    }
    let is_drawn = is_admitted && host.draws(site.slot, &totals.countdown);
    #[cfg(feature = "callers")]
    let (calls, caller) = if is_admitted {
        super::callers::place(host, site.slot, caller(), calls)
    } else {
        (calls, super::Caller::LEFT_OVER)
    };
    let stack = match claimed {
        Some(stack) => stack,
        None if !is_admitted => return,
        // Only a frame tells a loop's next round from a new call.
        None if !is_drawn && thread.is_none() && !site.role.contains(Role::REPEATS) => {
            host.add(&calls.entries, 1);
            host.add(&calls.unframed, 1);
            return;
        }
        None => {
            let Some(thread) = thread.is_none().then(|| host.add_thread(task)).flatten() else {
                return refuse(host, calls, thread.is_none());
            };
            Stack { host, task, thread }
        }
    };

    let thread = stack.thread;
    let frame = is_admitted.then(|| stack.push(site, mark, calls, is_drawn)).flatten();
    if stack.depth() == 0 {
        return host.remove_thread(task);
    }
    #[cfg(feature = "callers")]
    if let Some(frame) = frame {
        frame.set_caller(host.shape(), caller);
    }
    // Without a frame, the exit counts the outside part.
    counters::count_probe(host, thread, outside_lane(site.hook.into()), frame.is_some());
    counters::resume(host, thread);
    if let Some(frame) = frame {
        for (lane, from) in frame.lanes.iter().zip(&*thread.lanes).take(host.shape().lanes()) {
            lane.start.set(from.now.get());
            lane.charged.set(from.charged.get());
        }
    }
    counters::count_probe(host, thread, inside_lane(site.hook.into()), true);
    compiler_fence(Ordering::SeqCst);
    thread.release();
}

/// Returns whether it found its frame.
#[inline(always)]
pub fn exit(host: &impl Host, task: Task, site: Site, mark: Mark) -> bool {
    let stack = host.thread(task).and_then(|thread| Stack::claim(host, task, thread));
    if let Some(stack) = &stack {
        counters::pause(host, stack.thread);
    }
    let found = stack.as_ref().is_some_and(|stack| stack.pop(site, mark));
    if !found && let Some(totals) = host.totals(site.slot, host.cpu()) {
        host.add(&totals.calls.idle_probes, 1);
        // Only in the kernel can an entry have been skipped, of which this may be the one trace.
        if !mark.is_user() && !host.is_thinned(site.slot) && host.admits(site.slot) {
            host.add(&totals.calls.unmatched, 1);
        }
    }
    match stack {
        Some(stack) if stack.depth() == 0 => host.remove_thread(task),
        Some(Stack { thread, .. }) => {
            // A function that a target tail-calls has probes on its returns, whoever calls it.
            counters::count_probe(host, thread, outside_lane(site.stray_hook.into()), !found);
            counters::resume(host, thread);
            compiler_fence(Ordering::SeqCst);
            thread.release();
        }
        None => {}
    }
    found
}

/// The thread has ended, and so its calls never will.
#[inline(always)]
pub fn bury(host: &impl Host, task: Task) {
    if let Some(thread) = host.thread(task) {
        let mut sweep = Sweep::new(task, thread, Site::default(), Mark::default());
        sweep.floor = 0;
        host.repeat(&sweep);
        host.remove_thread(task);
    }
}
