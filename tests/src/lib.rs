//! Workloads whose calls, cost and memory levels are known in advance.

pub mod program;
pub mod standin;
pub mod two_maps;

use std::time::Duration;

use anyhow::Result;
use nix::{
    errno::Errno,
    libc,
    sched::{CpuSet, sched_setaffinity},
    time::ClockId,
    unistd::Pid,
};

/// Keeps the calling thread on one CPU.
pub fn pin_to_cpu(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    Ok(sched_setaffinity(Pid::from_raw(0), &set)?)
}

/// Gives the calling thread, and all that it starts, the policy `SCHED_FIFO`.
#[expect(unsafe_code, reason = "no safe crate of the workspace wraps the system call")]
pub fn run_first_in_first_out() -> Result<()> {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the parameters outlive the call.
    Errno::result(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const lowest) })?;
    Ok(())
}

/// How long the calling thread has been on a CPU.
pub fn thread_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}
