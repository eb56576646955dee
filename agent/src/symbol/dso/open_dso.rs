//! A file that a running process has mapped, held open so that it outlives its name.

use std::{cell::OnceCell, path::Path, sync::Arc};

use super::{
    BuildId, DsoLines, MachineCode,
    parts::{self, BuildFiles, Extract},
    running::open_running_vdso,
};
use crate::{
    base::FileId,
    symbol::{
        DwarfLines, Frames, Functions, PlaceInFunction, Unknown, Variables,
        elf::{TableBuilder, debug_file, file::ElfFile},
    },
};

/// An open DSO. Each of its tables is read on first use, and then stays in memory.
pub struct OpenDso {
    code: Arc<ElfFile>,
    debug_file: Option<Arc<ElfFile>>,
    functions: OnceCell<Option<Functions>>,
    lines: OnceCell<Result<DsoLines, Unknown>>,
    variables: OnceCell<Option<Variables>>,
}

impl OpenDso {
    /// Looks for a debug file under `root`, such as `/proc/PID/root`, and then under `/`.
    pub fn open(path: &Path, root: &Path) -> Option<Self> {
        Some(Self::of(ElfFile::open(path).ok()?, root))
    }

    pub fn running_vdso() -> Option<Self> {
        Some(Self::of(open_running_vdso()?, Path::new("/")))
    }

    fn of(code: ElfFile, root: &Path) -> Self {
        let code = code.under(root);
        let debug_file = debug_file::find(&code).map(Arc::new);
        let (functions, lines, variables) = Default::default();
        Self { code: code.into(), debug_file, functions, lines, variables }
    }

    pub fn identity(&self) -> FileId {
        self.code.identity
    }

    pub fn build_id(&self) -> Option<BuildId> {
        BuildId::new(self.code.build_id.as_deref()?)
    }

    pub fn function_at(&self, file_offset: u64) -> Option<String> {
        self.functions()?.name_at(file_offset)
    }

    pub fn place_in_function(&self, file_offset: u64) -> Option<PlaceInFunction> {
        self.functions()?.place_in_function(file_offset)
    }

    pub fn code_at(&self, file_offset: u64, size: u64) -> Option<MachineCode> {
        MachineCode::of(&self.code, self.code.bytes(file_offset, size)?)
    }

    fn functions(&self) -> Option<&Functions> {
        let read = || {
            self.parts(parts::functions).into_functions(&self.code.path, &usize::MAX.into()).ok()
        };
        self.functions.get_or_init(read).as_ref()
    }

    pub fn frames_at(&self, file_offset: u64) -> Result<Frames, Unknown> {
        let lines = self.lines.get_or_init(|| self.parts(DwarfLines::read).into_lines());
        lines.as_ref().map_err(|reason| *reason)?.find(file_offset)
    }

    /// `place` is an offset in the file, or runs on from one into `.bss`.
    pub fn variable_at(&self, place: u64) -> Option<String> {
        let read = || self.parts(TableBuilder::variables).into_variables();
        self.variables.get_or_init(read).as_ref()?.at(place)
    }

    /// The debug file comes first, since the mapped file may have kept only some of its symbols.
    fn parts<T>(&self, extract: impl Extract<T>) -> BuildFiles<T> {
        let mut parts = BuildFiles::default();
        for file in self.debug_file.iter().chain([&self.code]) {
            parts.add(Arc::clone(file), &extract);
        }
        parts.code = Some(Arc::clone(&self.code));
        parts
    }
}
