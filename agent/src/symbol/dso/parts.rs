//! Reads a build whose code and names may be in different files.

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicUsize},
};

use super::DsoLines;
use crate::symbol::{
    DwarfLines, Functions, Unknown, Variables,
    elf::{TableBuilder, file::ElfFile, layout},
};

/// Reads the functions, variables or lines from one of a build's files.
pub trait Extract<T>: Fn(&ElfFile) -> Result<T, Unknown> {}
impl<T, F: Fn(&ElfFile) -> Result<T, Unknown>> Extract<T> for F {}

pub fn functions(file: &ElfFile) -> Result<TableBuilder, Unknown> {
    TableBuilder::complete(file, &layout::linked_addresses(file))
}

/// The files of one build that have been found, and the names that were read from them.
pub struct BuildFiles<T> {
    pub code: Option<Arc<ElfFile>>,
    debug_file: Option<Arc<ElfFile>>,
    pub names: Option<T>,
    /// Why there are no names.
    pub reason: Unknown,
}

impl<T> Default for BuildFiles<T> {
    fn default() -> Self {
        Self { code: None, debug_file: None, names: None, reason: Unknown::FileMissing }
    }
}

impl<T> BuildFiles<T> {
    /// The first file from which `extract` gets anything gives the names.
    pub fn add(&mut self, file: Arc<ElfFile>, extract: impl Extract<T>) {
        if self.names.is_none() {
            match extract(&file) {
                Ok(names) => self.names = Some(names),
                Err(reason) => self.reason = self.reason.max(reason),
            }
        }
        if file.is_debug_file { &mut self.debug_file } else { &mut self.code }.get_or_insert(file);
    }
}

impl BuildFiles<DwarfLines> {
    pub fn into_lines(self) -> Result<DsoLines, Unknown> {
        let lines = self.names.ok_or(self.reason)?;
        let rebuilt = || layout::rebuilt_spans(self.debug_file.as_ref()?);
        let spans = self.code.as_deref().map(layout::spans).or_else(rebuilt);
        Ok(DsoLines::new(lines, spans.ok_or(Unknown::OnlyDebugFile)?))
    }
}

impl BuildFiles<TableBuilder> {
    /// A debug file alone does not tell where the data lay. A stripped file names what it exports.
    pub fn into_variables(self) -> Option<Variables> {
        let code = self.code?;
        let symbols = self.names.unwrap_or_else(|| TableBuilder::exported_variables(&code));
        Some(Variables::new(symbols.into_table(), layout::memory_spans(&code)))
    }

    /// `path` is where the file ran from. `room` is how many more bytes of names may stay in memory.
    pub fn into_functions(self, path: &Path, room: &AtomicUsize) -> Result<Functions, Unknown> {
        let gap = if self.names.is_some() { Unknown::NoSymbol } else { self.reason };
        let (spans, symbols) = match (self.code, self.debug_file, self.names) {
            (Some(code), _, symbols) => {
                let is_stripped = symbols.is_none();
                let mut symbols = symbols.unwrap_or_else(|| TableBuilder::of_stripped(&code));
                symbols.add_dynamic(&code);
                if is_stripped {
                    symbols.add_unnamed(
                        &code,
                        &path.file_name().unwrap_or_default().to_string_lossy(),
                    );
                }
                (layout::spans(&code), symbols)
            }
            (None, Some(debug_file), Some(symbols)) => {
                (layout::rebuilt_spans(&debug_file).ok_or(Unknown::OnlyDebugFile)?, symbols)
            }
            _ => return Err(self.reason),
        };
        Ok(Functions::new(symbols.into_table().fitted(room), spans).with_gap(gap))
    }
}
