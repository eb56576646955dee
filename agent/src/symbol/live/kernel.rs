//! Keeps the names and source lines of the running kernel's code current.

use std::{
    cell::OnceCell,
    iter,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use hashbrown::HashMap;
use rangemap::RangeMap;

use crate::{
    base::{Address, ProgramId},
    symbol::{
        BuildId, Dso, DsoId, DsoLoader, DsoName, Frames, Kallsyms, LoadedModule, RecordingHost,
        Unknown,
        dso::DsoLines,
        kallsyms,
        source::{BpfLines, BtfStrings, JitedLines},
    },
    sys::bpf::{self, LineInfo, ProgramInfo},
};

/// Reading kallsyms is slow, so code that was loaded later stays nameless for up to this long.
pub const RELOAD_EVERY: Duration = Duration::from_secs(30);
/// Bounds the cache of line tables, since BPF programs come and go throughout a run.
const MOST_PROGRAMS: usize = 1024;

#[derive(Default)]
pub struct RunningKernel {
    pub symbols: Kallsyms,
    /// Finds the debug information of the kernel and its modules. Without it, they have no lines.
    pub loader: Option<DsoLoader>,
    loaded: Option<Instant>,
    build_id: OnceCell<Option<BuildId>>,
    programs: RangeMap<Address, ProgramId>,
    /// The loaded modules by name, listed on first use after each reading of the symbols.
    modules: OnceCell<HashMap<String, Dso>>,
    program_lines: HashMap<ProgramId, Option<BpfLines>>,
    /// The lines of the kernel (`None`) and its modules, each read when a sample first falls in it.
    lines: HashMap<Option<Dso>, Result<DsoLines, Unknown>>,
}

impl RunningKernel {
    pub fn load(&mut self) -> Result<()> {
        // A program may be unloaded while we go through the list.
        let describe = |id| ProgramInfo::of(bpf::open_program(id).ok()?.as_fd()).ok();
        let programs = bpf::program_ids().unwrap_or_default().into_iter().filter_map(describe);
        let code = programs.flat_map(|it| it.code.into_iter().zip(iter::repeat(it.id)));
        let code: Vec<_> = code.collect();
        let bpf_code: Vec<_> = code.iter().map(|(range, _)| range.clone()).collect();
        self.programs = code.into_iter().filter(|(range, _)| !range.is_empty()).collect();
        let text = kallsyms::open_host().context(kallsyms::Unreadable)?;
        self.symbols = Kallsyms::read_code(text)?.with_bpf_code(&bpf_code);
        self.loaded = Some(Instant::now());

        // A module keeps its lines for as long as the same build stays at the same address.
        self.modules.take();
        self.lines.retain(|module, _| {
            let loaded = || self.modules.get_or_init(loaded_modules).values();
            module.as_ref().is_none_or(|module| loaded().any(|it| it == module))
        });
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

    /// The module that holds `pc`, or else the kernel itself.
    pub(super) fn dso_at(&self, pc: Address) -> DsoId {
        let Some(owner) = self.symbols.function_at(pc).and_then(|symbol| symbol.owner) else {
            let build_id = self.build_id.get_or_init(BuildId::of_running_kernel).clone();
            return DsoId { name: DsoName::Kernel, build_id };
        };
        let build_id = self.module(owner).and_then(Dso::build_id).cloned();
        DsoId { name: DsoName::Module(owner.to_owned()), build_id }
    }

    pub(super) fn frames_at(&mut self, pc: Address) -> Result<Frames, Unknown> {
        if let Some(&program) = self.programs.get(&pc) {
            if self.program_lines.len() >= MOST_PROGRAMS {
                self.program_lines.clear();
            }
            let lines = self.program_lines.entry(program).or_insert_with(|| lines_of(program));
            return lines.as_ref().and_then(|lines| lines.find(pc)).ok_or(Unknown::NoBtfLines);
        }
        let loader = self.loader.as_ref().ok_or(Unknown::NoLine)?;
        let owner = self.symbols.function_at(pc).ok_or(Unknown::NoLine)?.owner;
        let module = owner.map(|name| self.module(name).cloned().ok_or(Unknown::NoLine));
        let lines = self.lines.entry(module.transpose()?).or_insert_with_key(|module| {
            let dso = module.clone().unwrap_or_else(Dso::running_kernel);
            loader.load_lines(&dso, &RecordingHost::running())
        });
        lines.as_ref().map_err(|reason| *reason)?.find(pc.0)
    }

    fn module(&self, name: &str) -> Option<&Dso> {
        // kallsyms lists BPF programs as a module, and they are not worth listing the real ones for.
        (name != "bpf").then(|| self.modules.get_or_init(loaded_modules).get(name))?
    }
}

fn loaded_modules() -> HashMap<String, Dso> {
    LoadedModule::all().into_iter().map(|it| (it.name.clone(), it.into_dso())).collect()
}

/// The table is empty if the program was loaded without lines, or the kernel hides addresses.
fn lines_of(program: ProgramId) -> Option<BpfLines> {
    let LineInfo { program, btf_id, starts, records } = LineInfo::of(program).ok()?;
    let strings =
        if records.is_empty() { None } else { BtfStrings::of(&bpf::raw_btf(btf_id).ok()?) };
    let jited = JitedLines::new(program.code, starts, records.chunks_exact(LineInfo::RECORD_SIZE));
    Some(BpfLines { jited, strings: strings.unwrap_or_default() })
}
