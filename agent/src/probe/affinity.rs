//! Runs work on a thread that is bound to one CPU.

use std::{panic, thread};

use anyhow::Result;
use nix::{sched::sched_getcpu, sys::signal::SigSet};

use crate::{
    base::{Cpu, CpuSet},
    sys::sched,
};

/// Runs `work` on one of `cpus`, or gives `None` if this process may use none of them.
///
/// It gets a thread of its own, so that the command which we start later inherits no affinity.
pub fn on_one_of<T: Send>(
    cpus: &CpuSet,
    work: impl FnOnce(Cpu) -> Result<T> + Send,
) -> Result<Option<T>> {
    let bind = |&cpu: &Cpu| sched::bind(sched::current_thread(), &CpuSet::from_iter([cpu])).is_ok();
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            // A signal would cut a test run short.
            SigSet::all().thread_block()?;
            // The CPU that the scheduler chose is the least likely to be reserved for other work.
            let current = Some(Cpu(sched_getcpu()? as u32)).filter(|&cpu| cpus.contains(cpu));
            current.into_iter().chain(cpus.iter()).find(bind).map(work).transpose()
        });
        worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}
