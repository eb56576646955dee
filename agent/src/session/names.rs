//! Keeps the names of callees current.

use std::{
    iter,
    time::{Duration, Instant},
};

use anyhow::Result;
use rangemap::RangeMap;

use crate::{
    event::{Cpu, CpuSet},
    perf::MappingRings,
    profile::{Callee, ClockMap, Sample},
    spe::Address,
    symbol::{AddressSpaces, KernelSymbols, Location, Mapped},
    target::{self, Process, ProgramId},
};

/// Reading kallsyms is slow, so code that was loaded later stays nameless for up to this long.
pub const RELOAD_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Names {
    pub kernel: KernelSymbols,
    pub user: AddressSpaces,
    programs: RangeMap<Address, ProgramId>,
    mappings: Option<MappingRings>,
    loaded: Option<Instant>,
}

impl Names {
    pub fn load_kernel(&mut self) -> Result<()> {
        let programs = target::loaded_programs().flatten();
        let code = programs.flat_map(|it| it.info.code.into_iter().zip(iter::repeat(it.info.id)));
        let code: Vec<_> = code.collect();
        let bpf_code: Vec<_> = code.iter().map(|(range, _)| range.clone()).collect();
        self.programs = code.into_iter().filter(|(range, _)| !range.is_empty()).collect();
        (self.kernel, self.loaded) = (KernelSymbols::of_host(&bpf_code)?, Some(Instant::now()));
        Ok(())
    }

    /// Reads the kernel's symbols again if one of `pcs` has none, and that is due.
    pub fn refresh_kernel(&mut self, mut pcs: impl Iterator<Item = Address>) -> Result<()> {
        let is_due = self.loaded.is_none_or(|loaded| loaded.elapsed() >= RELOAD_EVERY);
        if is_due && pcs.any(|pc| self.kernel.find(pc).is_none()) {
            self.load_kernel()
        } else {
            Ok(())
        }
    }

    pub fn program_at(&self, pc: Address) -> Option<ProgramId> {
        self.programs.get(&pc).copied()
    }

    pub fn follow_mappings(&mut self, cpus: &CpuSet, mapped: Mapped) -> Result<()> {
        self.user = AddressSpaces::of(mapped);
        self.mappings = Some(MappingRings::open(cpus, mapped)?);
        Ok(())
    }

    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        self.mappings.iter_mut().try_for_each(|mappings| mappings.reopen(cpu))
    }

    /// Takes in how mappings have changed. `clock` is asked once the changes are read.
    pub fn drain<'a>(&mut self, clock: impl FnOnce() -> Result<&'a ClockMap>) -> Result<()> {
        let changes = self.mappings.as_mut().map(MappingRings::drain);
        let clock = clock()?;
        for (time, change) in changes.into_iter().flatten() {
            self.user.apply(clock.ticks(time), change);
        }
        Ok(())
    }

    pub fn locate(&mut self, process: Option<Process>, sample: &Sample) -> Callee {
        match process {
            _ if sample.pc.is_kernel() => Callee::Kernel(sample.pc),
            Some(process) => Callee::User(self.user.locate(process, sample.pc, sample.time)),
            None => Callee::User(Location::Unknown),
        }
    }

    pub fn of(&mut self, callee: Callee) -> String {
        match callee {
            Callee::Kernel(pc) => {
                self.kernel.find(pc).map_or_else(|| "[unknown]".to_owned(), ToString::to_string)
            }
            Callee::User(location) => self.user.name(location),
        }
    }
}
