//! Finds the source lines of the code of a live run.

use std::time::Instant;

use hashbrown::HashMap;

use super::{kernel_names::KernelNames, names::Names};
use crate::{
    base::{Address, ProgramId},
    profile::Callee,
    symbol::{BpfLines, Dso, DsoLines, DsoLoader, Frames, Host, LineLabels, LoadedModule, Unknown},
};

/// Bounds the cache of line tables, since BPF programs come and go throughout a run.
const MOST_PROGRAMS: usize = 1024;

pub struct LineNames {
    programs: HashMap<ProgramId, Option<BpfLines>>,
    /// `None` unless the kernel's source lines were asked for.
    kernel: Option<KernelLines>,
    labels: LineLabels,
}

/// The lines of the kernel and its modules, each read when a sample first falls in it.
struct KernelLines {
    loader: DsoLoader,
    by_module: HashMap<Option<String>, Result<DsoLines, Unknown>>,
    /// When the kernel's symbols were read. After that, a module may have been loaded elsewhere.
    symbols_of: Option<Instant>,
}

impl LineNames {
    /// Without a `loader`, the kernel's own code has no lines.
    pub fn new(loader: Option<DsoLoader>) -> Self {
        let kernel = loader.map(|loader| KernelLines {
            loader,
            by_module: HashMap::new(),
            symbols_of: None,
        });
        Self { programs: HashMap::new(), kernel, labels: LineLabels::default() }
    }

    /// The source line of `code`, or else its function and the reason why it has no line.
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
                None => self.kernel.as_mut().ok_or(Unknown::NoLine)?.find(pc, &names.kernel),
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

impl KernelLines {
    fn find(&mut self, pc: Address, names: &KernelNames) -> Result<Frames, Unknown> {
        if self.symbols_of != names.loaded {
            self.symbols_of = names.loaded;
            self.by_module.retain(|module, _| module.is_none());
        }
        let module = names.symbols.function_at(pc).ok_or(Unknown::NoLine)?.owner;
        let lines = self.by_module.entry(module.map(str::to_owned)).or_insert_with(|| {
            let dso = match module {
                Some(name) => {
                    let loaded = LoadedModule::all().into_iter().find(|it| it.name == name);
                    loaded.ok_or(Unknown::NoLine)?.into_dso()
                }
                None => Dso::running_kernel(),
            };
            self.loader.load_lines(&dso, &Host::running())
        });
        lines.as_ref().map_err(|reason| *reason)?.find(pc.0)
    }
}
