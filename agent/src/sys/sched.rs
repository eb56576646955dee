//! The scheduling policy of the calling thread.

#![expect(unsafe_code, reason = "nix cannot set a policy")]

use std::ffi::c_int;

use nix::{errno::Errno, libc};

/// Puts the calling thread in `SCHED_BATCH`, in which waking up preempts no other thread.
pub fn forgo_preempting() -> Result<(), Errno> {
    set_scheduler(libc::SCHED_BATCH, 0)
}

/// Puts the calling thread in `SCHED_FIFO`, so that it preempts ordinary threads when it wakes up.
pub fn insist_on_preempting() -> Result<(), Errno> {
    set_scheduler(libc::SCHED_FIFO, 1)
}

/// Returns the calling thread to `SCHED_OTHER`.
pub fn stop_preempting() -> Result<(), Errno> {
    set_scheduler(libc::SCHED_OTHER, 0)
}

fn set_scheduler(policy: c_int, sched_priority: c_int) -> Result<(), Errno> {
    let parameters = libc::sched_param { sched_priority };
    // SAFETY: the parameters are valid for the call.
    Errno::result(unsafe { libc::sched_setscheduler(0, policy, &raw const parameters) }).map(drop)
}

/// Makes the cheapest system call that changes nothing, `sched_get_priority_min`.
pub fn idle_system_call() {
    // SAFETY: it takes a number, and has no effect.
    unsafe { libc::sched_get_priority_min(libc::SCHED_OTHER) };
}

/// How often this thread has left its CPU or had a page fault, which both run other kernel code.
pub fn disturbances() -> nix::Result<i64> {
    let usage = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_THREAD)?;
    Ok(usage.voluntary_context_switches()
        + usage.involuntary_context_switches()
        + usage.minor_page_faults()
        + usage.major_page_faults())
}
