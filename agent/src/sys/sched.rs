//! How and where a thread is scheduled.

#![expect(unsafe_code, reason = "nix cannot set a policy")]

use std::ffi::c_int;

use nix::{
    errno::Errno,
    libc, sched,
    unistd::{Pid, gettid},
};

use crate::base::{Cpu, CpuSet, Thread};

pub fn current_thread() -> Thread {
    Thread(gettid().as_raw().cast_unsigned())
}

/// The CPUs on which the calling thread may run.
pub fn allowed_cpus() -> Result<CpuSet, Errno> {
    let set = sched::sched_getaffinity(Pid::from_raw(0))?;
    let cpus = (0..sched::CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true));
    Ok(cpus.map(|cpu| Cpu(cpu as u32)).collect())
}

/// Lets `thread` run only on `cpus`.
pub fn bind(thread: Thread, cpus: &CpuSet) -> Result<(), Errno> {
    let mut set = sched::CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(cpu.0 as usize))?;
    sched::sched_setaffinity(Pid::from_raw(thread.0.cast_signed()), &set)
}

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
