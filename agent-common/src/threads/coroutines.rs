//! Lets calls belong to a goroutine or a coroutine, and not to the thread that happens to run it.
//!
//! When a thread leaves such a stack, its whole record is *parked*: the counters stop, and the record
//! is keyed by the stack in place of the task. Whichever thread resumes the stack takes it over.

use super::{
    EdgeKind, RecordOwner, Role, Site, TaskPointer, ThreadKernel, ThreadRecord, counters,
    outside_lane, probe::finish, records, stack::Stack,
};

/// The keys of the stacks that a thread leaves and resumes. An address is 0 where there is none.
#[derive(Clone, Copy)]
pub struct StackSwitch {
    pub from: RecordOwner,
    pub to: RecordOwner,
}

#[inline(always)]
pub fn switch_stack(
    host: &impl ThreadKernel,
    task: TaskPointer,
    site: Site,
    StackSwitch { from, to }: StackSwitch,
) {
    let stack = records::running(host, task).and_then(|thread| Stack::claim(host, thread));
    if let Some(stack) = &stack {
        counters::pause(host, stack.thread);
    }
    if let Some(totals) = host.totals(site.slot, host.cpu()) {
        host.add(&totals.calls.idle_probes, 1);
    }
    let resumed = if to.address == 0 { None } else { take_parked(host, to) };
    // The trap that parks and the one that resumes each have a half inside the calls.
    let count_trap = |thread| {
        let runs = i64::from(!site.role.contains(Role::ENTRY));
        counters::count_probe(host, thread, outside_lane(site.stray_hook.into()), runs);
    };
    if let Some(stack) = stack {
        let thread = stack.thread;
        if from.address != 0
            && host.held_by(from).is_none()
            && host.add_holder(from, thread.id.get())
        {
            counters::log_edge(host, thread, EdgeKind::LEAVE);
            counters::note_sighting(host, thread);
            #[cfg(feature = "details")]
            super::waits::leave(host, thread, !site.role.contains(Role::PARKS_ARGUMENT));
            records::hand_over(host, task, thread, ThreadRecord::PARKED);
        } else {
            // Go also comes here to go on with the same goroutine, after its stack has grown.
            if resumed.is_some() || !site.role.contains(Role::GO) {
                stack.abandon();
            }
            count_trap(thread);
            finish(&stack, task);
        }
    }
    let Some(thread) = resumed else { return };
    let stack = Stack { host, thread };
    if !records::announce(host, task, thread) {
        return discard(&stack);
    }
    host.compare_exchange(&thread.owner, ThreadRecord::PARKED, task.0);
    thread.ids.set(host.ids());
    records::expect(host, thread);
    count_trap(thread);
    counters::log_edge(host, thread, EdgeKind::RESUME);
    #[cfg(feature = "details")]
    super::waits::end(host, thread);
    counters::restart(host, thread);
    stack.release();
}

/// Counts a parked stack's calls as lost, once its process has ended or the probes have gone.
#[inline(always)]
pub fn release_parked(host: &impl ThreadKernel, holder: RecordOwner) {
    if let Some(thread) = take_parked(host, holder) {
        discard(&Stack { host, thread });
    }
}

/// Takes a parked record. No probe can claim one, so it belongs to whoever removes its key.
#[inline(always)]
fn take_parked(host: &impl ThreadKernel, holder: RecordOwner) -> Option<&ThreadRecord> {
    let thread = host.thread(host.held_by(holder)?)?;
    (thread.owner.get() == ThreadRecord::PARKED && host.remove_holder(holder)).then_some(thread)
}

#[inline(always)]
fn discard(stack: &Stack<'_, impl ThreadKernel>) {
    stack.abandon();
    stack.host.compare_exchange(&stack.thread.owner, ThreadRecord::PARKED, ThreadRecord::VACANT);
}
