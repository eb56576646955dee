//! Reads the calls that have begun and not ended.

use std::os::fd::AsFd;

use agent_common::threads::{
    CallId, OpenCall, Sighting, StackId, ThreadTables, frames_of, open_calls,
};
use anyhow::Result;

use super::ThreadBackend;
use crate::{
    base::{Cpu, CpuSet, Slot, Thread},
    perf,
    sys::bpf,
};

impl ThreadBackend {
    /// The calls in flight. Interrupts each CPU on which a thread is inside a target.
    pub fn open_calls(&self) -> Result<Vec<OpenCall>> {
        let taken: Vec<_> = self.stacks.taken().map(|(id, _)| id).collect();
        let cpus = taken.iter().filter_map(|&id| self.stacks.thread(id).running_on());
        self.sight(&cpus.map(Cpu).collect())?;
        let is_inside = |sighting: Sighting, mark| {
            let (_, thread) = Thread::with_process(sighting.ids);
            self.settings.sights != 0
                && sighting.is_inside(mark, |place, test| thread.words(place).into_iter().any(test))
        };
        let of = |id| open_calls(&self.stacks, (self.shape, id), perf::now().0, is_inside);
        Ok(taken.into_iter().flat_map(of).collect())
    }

    /// The user registers of the threads that run on `cpus` now. Empty without user functions.
    pub fn sightings(&self, cpus: &CpuSet) -> Result<Vec<Sighting>> {
        let mut words = Vec::new();
        self.sightings.write(0, &[])?;
        self.sight(cpus)?;
        self.sightings.read(0, &mut words)?;
        Ok(bytemuck::cast_slice(&words)
            .iter()
            .copied()
            .filter(|it: &Sighting| it.ids != 0)
            .collect())
    }

    /// Whether a thread that has just been sighted has a call of the target in flight.
    pub fn has_call_of(&self, thread: &Sighting, slot: Slot) -> bool {
        let is_its = |&id: &StackId| self.stacks.thread(id).sighted_ids() == thread.ids;
        let mut stacks = self.stacks.taken().map(|(id, _)| id).filter(is_its);
        stacks.any(|id| frames_of(&self.stacks, id, slot.0).into_iter().next().is_some())
    }

    fn sight(&self, cpus: &CpuSet) -> Result<()> {
        for cpu in cpus.iter() {
            let program = self.on_demand(&self.sighter, "spe_sight")?;
            // It fails for a CPU that has gone offline, whose thread has then been switched out.
            _ = bpf::test_run_on(program.as_fd(), cpu);
        }
        Ok(())
    }

    pub fn is_open(&self, call: &CallId) -> bool {
        call.is_open(&self.stacks, self.shape)
    }
}
