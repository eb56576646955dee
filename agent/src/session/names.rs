//! Feeds the changes of mappings to the symbolizer of a live run.

use anyhow::Result;

use crate::{
    base::{Cpu, CpuSet, Monotonic},
    perf::MappingRings,
    profile::ClockMap,
    symbol::{LiveSymbolizer, MappingFilter, ProcessChange},
};

#[derive(Default)]
pub struct LiveNames {
    pub symbolizer: LiveSymbolizer,
    mappings: Option<MappingRings>,
}

impl LiveNames {
    pub fn follow_mappings(&mut self, cpus: &CpuSet, mapped: MappingFilter) -> Result<()> {
        self.symbolizer.follow(mapped);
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
        let changes = self.changes();
        let clock = clock()?;
        for (time, change) in changes {
            self.symbolizer.apply(clock.ticks(time), change);
        }
        Ok(())
    }

    pub fn changes(&mut self) -> Vec<(Monotonic, ProcessChange)> {
        self.mappings.as_mut().map(MappingRings::drain).unwrap_or_default()
    }
}
