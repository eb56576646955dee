//! Runs work on a thread that is bound to one CPU.

use std::{panic, thread};

use anyhow::Result;
use nix::{sched, sys::signal::SigSet, unistd::Pid};

use crate::base::{Cpu, CpuSet};

/// Runs `work` on one of `cpus`, or gives `None` if this process may use none of them.
///
/// It gets a thread of its own, so that the command which we start later inherits no affinity.
pub fn on_one_of<T: Send>(
    cpus: &CpuSet,
    work: impl FnOnce(Cpu) -> Result<T> + Send,
) -> Result<Option<T>> {
    let bind = |cpu: &Cpu| {
        let mut set = sched::CpuSet::new();
        set.set(cpu.0 as usize)
            .and_then(|()| sched::sched_setaffinity(Pid::from_raw(0), &set))
            .is_ok()
    };
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            // A signal would cut a test run short.
            SigSet::all().thread_block()?;
            // The CPU that the scheduler chose is the least likely to be reserved for other work.
            let current =
                Some(Cpu(sched::sched_getcpu()? as u32)).filter(|&cpu| cpus.contains(cpu));
            current.into_iter().chain(cpus.iter()).find(bind).map(work).transpose()
        });
        worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}
