//! Reads the calls that have begun and not ended.

use std::{io::IoSliceMut, ops::Range, os::fd::AsFd};

use agent_common::threads::{CallId, OpenCall, Records, Sighting, open_calls};
use anyhow::Result;
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

use super::Threads;
use crate::{
    event::{Cpu, CpuSet},
    perf,
    probe::sys,
};

impl Threads {
    /// Interrupts each CPU on which a thread is inside a target.
    pub fn open_calls(&self) -> Result<Vec<OpenCall>> {
        let taken: Vec<_> = self.stacks.taken().map(|(id, _)| id).collect();
        let cpus = taken.iter().filter_map(|&id| self.stacks.thread(id).running_on());
        for cpu in cpus.map(Cpu).collect::<CpuSet>().iter() {
            let program = self.on_demand(&self.sighter, "spe_sight")?;
            // It fails for a CPU that has gone offline, whose thread has then been switched out.
            _ = sys::test_run_on(program.as_fd(), cpu);
        }
        let is_inside = |sighting: Sighting, mark| {
            let thread = Pid::from_raw(sighting.ids as i32);
            self.settings.sights != 0
                && sighting.is_inside(mark, |place, test| read(thread, place).into_iter().any(test))
        };
        let of = |id| open_calls(&self.stacks, (self.shape, id), perf::now().0, is_inside);
        Ok(taken.into_iter().flat_map(of).collect())
    }

    pub fn is_open(&self, call: &CallId) -> bool {
        call.is_open(&self.stacks, self.shape)
    }
}

/// As many of a thread's words as can be read.
fn read(thread: Pid, place: Range<u64>) -> Vec<u64> {
    let len = place.end.saturating_sub(place.start) as usize;
    let mut words = vec![0u64; len / size_of::<u64>()];
    let local = &mut [IoSliceMut::new(bytemuck::cast_slice_mut(&mut words))];
    let read = process_vm_readv(thread, local, &[RemoteIoVec { base: place.start as usize, len }]);
    words.truncate(read.unwrap_or(0) / size_of::<u64>());
    words
}
