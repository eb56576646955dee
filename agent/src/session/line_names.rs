//! Finds the source lines of the code of a live run.

use std::cell::LazyCell;

use hashbrown::HashMap;

use super::names::Names;
use crate::{
    base::{Address, ProgramId},
    profile::Callee,
    symbol::{BpfLines, Dso, DsoLines, DsoLoader, Frames, Host, LineLabels, Search, Unknown},
};

/// Programs come and go for as long as a run lasts.
const MOST_PROGRAMS: usize = 1024;

pub struct LineNames {
    programs: HashMap<ProgramId, Option<BpfLines>>,
    /// Nothing unless they were asked for.
    kernel: Option<LazyCell<Result<DsoLines, Unknown>>>,
    labels: LineLabels,
}

impl LineNames {
    pub fn new(has_kernel_lines: bool) -> Self {
        let kernel = has_kernel_lines.then(|| LazyCell::new(of_running_kernel as _));
        Self { programs: HashMap::new(), kernel, labels: LineLabels::default() }
    }

    /// Without a line, the function and the reason.
    pub fn of(&mut self, code: Callee, names: &mut Names) -> String {
        let label = self.label(code, names);
        label.unwrap_or_else(|reason| format!("{} ({})", names.of(code), reason.word()))
    }

    pub fn label(&mut self, code: Callee, names: &mut Names) -> Result<String, Unknown> {
        let frames = self.find(code, names)?;
        Ok(self.labels.of(&frames))
    }

    fn find(&mut self, code: Callee, names: &mut Names) -> Result<Frames, Unknown> {
        match code {
            Callee::User(location) => names.user.frames(location),
            Callee::Kernel(pc) => match names.kernel.program_at(pc) {
                Some(program) => self.in_program(program, pc).ok_or(Unknown::NoBtfLines),
                // The image may have sections at addresses that a module now has.
                None if names.kernel.symbols.find(pc).is_none_or(|it| it.owner.is_some()) => {
                    Err(Unknown::NoLine)
                }
                None => {
                    let lines = self.kernel.as_deref().ok_or(Unknown::NoLine)?;
                    lines.as_ref().map_err(|reason| *reason)?.find(pc.0)
                }
            },
        }
    }

    fn in_program(&mut self, program: ProgramId, pc: Address) -> Option<Frames> {
        if self.programs.len() >= MOST_PROGRAMS {
            self.programs.clear();
        }
        let lines =
            self.programs.entry(program).or_insert_with(|| BpfLines::of_loaded(program).ok());
        lines.as_ref()?.find(pc)
    }
}

fn of_running_kernel() -> Result<DsoLines, Unknown> {
    let loader = DsoLoader::open(&Search::default()).map_err(|_| Unknown::NoKernelImage)?;
    loader.load_lines(&Dso::running_kernel(), &Host::running())
}
