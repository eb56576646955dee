//! Keeps the names of the kernel's code current.

use std::{
    iter,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rangemap::RangeMap;

use crate::{
    base::{Address, ProgramId},
    symbol::{Kallsyms, kallsyms},
    targets,
};

/// Reading kallsyms is slow, so code that was loaded later stays nameless for up to this long.
pub const RELOAD_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct KernelNames {
    pub symbols: Kallsyms,
    programs: RangeMap<Address, ProgramId>,
    pub loaded: Option<Instant>,
}

impl KernelNames {
    pub fn load(&mut self) -> Result<()> {
        let programs = targets::loaded_programs().flatten();
        let code = programs.flat_map(|it| it.info.code.into_iter().zip(iter::repeat(it.info.id)));
        let code: Vec<_> = code.collect();
        let bpf_code: Vec<_> = code.iter().map(|(range, _)| range.clone()).collect();
        self.programs = code.into_iter().filter(|(range, _)| !range.is_empty()).collect();
        let text = kallsyms::open_host().context(kallsyms::Unreadable)?;
        self.symbols = Kallsyms::read_code(text)?.with_bpf_code(&bpf_code);
        self.loaded = Some(Instant::now());
        Ok(())
    }

    /// Reloads the symbols if one of `pcs` has none, at most once per [`RELOAD_EVERY`].
    pub fn refresh(&mut self, mut pcs: impl Iterator<Item = Address>) -> Result<()> {
        let is_due = self.loaded.is_none_or(|loaded| loaded.elapsed() >= RELOAD_EVERY);
        if is_due && pcs.any(|pc| self.symbols.function_at(pc).is_none()) {
            self.load()
        } else {
            Ok(())
        }
    }

    pub fn program_at(&self, pc: Address) -> Option<ProgramId> {
        self.programs.get(&pc).copied()
    }
}
