//! Finds the symbols of a recorded executable, library or vDSO.

use std::{
    path::{Path, PathBuf},
    sync::atomic::AtomicUsize,
};

use super::{
    Catalog, Functions, Unknown,
    elf::{self, Symbols},
    open::{self, Wanted},
};
use crate::symbol::{
    elf::{debug_file, file::ElfFile},
    without_deleted_mark,
};

/// Every host has files of the same names there, and seldom of the same build.
const SYSTEM_DIRECTORIES: [&str; 7] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

impl Catalog {
    pub(super) fn file(&self, recorded: &Path, wanted: Wanted) -> Result<Functions, Unknown> {
        let path = without_deleted_mark(recorded);
        if wanted.build_id.is_some() {
            // The id proves a file that was copied straight into `--symfs`, too.
            let flat = path.file_name().map(Path::new).filter(|_| self.search.symfs.is_some());
            let local = [path].into_iter().chain(flat).filter_map(|path| self.search.local(path));
            return self.assemble(
                path,
                local.chain(self.search.by_id(path, wanted.build_id)),
                wanted,
            );
        }
        // What stands in the place of a deleted file is another file.
        if path != recorded && self.search.symfs.is_none() {
            return Err(Unknown::FileMissing);
        }
        let is_system = SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory));
        if is_system && self.is_elsewhere(wanted.host) {
            return Err(Unknown::OtherHost);
        }
        Ok(self.assemble(path, self.search.local(path), wanted)?.unverified_if(true))
    }

    pub(super) fn vdso(&self, wanted: Wanted) -> Result<Functions, Unknown> {
        let path = Path::new("[vdso]");
        self.assemble(path, self.search.by_id(path, wanted.build_id), wanted)
            .map_err(|reason| reason.max(Unknown::NoVdso))
    }

    /// The code's offsets and its names can be in different files.
    fn assemble(
        &self,
        path: &Path,
        candidates: impl IntoIterator<Item = PathBuf>,
        wanted: Wanted,
    ) -> Result<Functions, Unknown> {
        let mut parts =
            Parts { code: None, debug_file: None, symbols: None, reason: Unknown::FileMissing };
        for candidate in candidates {
            match wanted.open(&candidate) {
                Ok(file) => parts.add(file),
                Err(reason) => parts.reason = parts.reason.max(reason),
            }
            if parts.code.is_some() && parts.symbols.is_some() {
                break;
            }
        }
        if let (Some(code), None) = (&parts.code, &parts.symbols) {
            parts.symbols = (debug_file::candidates(code, path).iter())
                .filter_map(|path| open::elf(&self.search.local(path)?).ok())
                .filter(|file| debug_file::describes(file, code))
                .find_map(|file| Symbols::complete(&file, &elf::linked_addresses(&file)).ok());
        }
        parts.into_functions(&self.room)
    }
}

/// What has been found of one build.
struct Parts {
    code: Option<ElfFile>,
    debug_file: Option<ElfFile>,
    symbols: Option<Symbols>,
    reason: Unknown,
}

impl Parts {
    fn add(&mut self, file: ElfFile) {
        if self.symbols.is_none() {
            match Symbols::complete(&file, &elf::linked_addresses(&file)) {
                Ok(symbols) => self.symbols = Some(symbols),
                Err(reason) => self.reason = self.reason.max(reason),
            }
        }
        if file.is_debug_file { &mut self.debug_file } else { &mut self.code }.get_or_insert(file);
    }

    fn into_functions(self, room: &AtomicUsize) -> Result<Functions, Unknown> {
        let gap = if self.symbols.is_some() { Unknown::NoSymbol } else { self.reason };
        let (spans, symbols) = match (self.code, self.debug_file, self.symbols) {
            (Some(code), _, symbols) => {
                let mut symbols = symbols.unwrap_or_default();
                symbols.add_dynamic(&code);
                (elf::spans(&code), symbols)
            }
            (None, Some(debug_file), Some(symbols)) => {
                (elf::rebuilt_spans(&debug_file).ok_or(Unknown::OnlyDebugFile)?, symbols)
            }
            _ => return Err(self.reason),
        };
        Ok(Functions::new(symbols.into_table().fitted(room), spans).with_gap(gap))
    }
}
