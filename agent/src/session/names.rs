//! Keeps the names of callees current.

use anyhow::Result;

use super::kernel_names::KernelNames;
use crate::{
    base::{Cpu, CpuSet, Process},
    perf::MappingRings,
    profile::{Callee, ClockMap, PackedSample},
    symbol::{AddressSpaces, Mapped, UserPlace},
};

#[derive(Default)]
pub struct Names {
    pub kernel: KernelNames,
    pub user: AddressSpaces,
    mappings: Option<MappingRings>,
}

impl Names {
    pub fn follow_mappings(&mut self, cpus: &CpuSet, mapped: Mapped) -> Result<()> {
        self.user = AddressSpaces::of(mapped);
        self.mappings = Some(MappingRings::open(cpus, mapped)?);
        Ok(())
    }

    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        if let Some(mappings) = &mut self.mappings {
            mappings.reopen(cpu)?;
        }
        Ok(())
    }

    /// Applies the pending changes of mappings. `clock` is called after they have been read.
    pub fn drain<'a>(&mut self, clock: impl FnOnce() -> Result<&'a ClockMap>) -> Result<()> {
        let changes = self.mappings.as_mut().map(MappingRings::drain);
        let clock = clock()?;
        for (time, change) in changes.into_iter().flatten() {
            self.user.apply(clock.ticks(time), change);
        }
        Ok(())
    }

    pub fn locate(&mut self, process: Option<Process>, sample: &PackedSample) -> Callee {
        match process {
            _ if sample.pc.is_kernel() => Callee::Kernel(sample.pc),
            Some(process) => Callee::User(self.user.locate(process, sample.pc, sample.time)),
            None => Callee::User(UserPlace::Unknown),
        }
    }

    pub fn of(&mut self, callee: Callee) -> String {
        match callee {
            Callee::Kernel(pc) => self
                .kernel
                .symbols
                .function_at(pc)
                .map_or_else(|| "[unknown]".to_owned(), |it| it.to_string()),
            Callee::User(location) => self.user.name(location),
        }
    }
}
