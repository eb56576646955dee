//! The global and static variables of one origin.

use std::{path::Path, sync::atomic::AtomicUsize};

use super::{
    Dso, DsoLoader, Host,
    elf::{self, TableBuilder},
    functions::Span,
    kallsyms,
    open::{self, Wanted},
    table::{FunctionIndex, Table},
};
use crate::{base::demangle::demangle, symbol::elf::file::ElfFile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VariableIndex(pub u32);

/// In a file, the places of `.bss` run on from those of its segment, as if the file held its zeros.
#[derive(Default)]
pub struct Variables {
    table: Table,
    spans: Vec<Span>,
}

impl Variables {
    pub(super) fn new(table: Table, spans: Vec<Span>) -> Self {
        Self { table, spans }
    }

    /// Of a file that is open, and of its debug file.
    pub(in crate::symbol) fn of_file(file: &ElfFile, debug_file: Option<&ElfFile>) -> Self {
        let complete =
            [file].into_iter().chain(debug_file).find_map(|it| TableBuilder::variables(it).ok());
        Self::of_symbols(file, complete)
    }

    /// Without a `complete` table, those that `file` exports.
    pub(super) fn of_symbols(file: &ElfFile, complete: Option<TableBuilder>) -> Self {
        let symbols = complete.unwrap_or_else(|| TableBuilder::exported_variables(file));
        Self::new(symbols.into_table(), elf::memory_spans(file))
    }

    /// Places are addresses. There are none if the kernel hides them, or lists only its code.
    pub fn of_running_kernel() -> Self {
        let text = open::text(Path::new("/proc/kallsyms"), open::MOST_BYTES).unwrap_or_default();
        Self::new(kallsyms::variables(&text), vec![Span::ALL])
    }

    pub fn find(&self, place: u64) -> Option<VariableIndex> {
        let mut found = self
            .spans
            .iter()
            .filter_map(|span| Some(VariableIndex(self.table.find(span.address_of(place)?)?.0)));
        // The places of `.bss` can be those of a later segment too.
        found.next().filter(|_| found.next().is_none())
    }

    /// Demangled. It is text from outside, and may hold any character.
    pub fn name(&self, variable: VariableIndex) -> String {
        let name = self.table.name(FunctionIndex(variable.0));
        demangle(name.split_once('@').map_or(&name, |(unversioned, _)| unversioned))
    }

    pub fn at(&self, place: u64) -> Option<String> {
        self.find(place).map(|variable| self.name(variable))
    }

    fn fitted(self, room: &AtomicUsize) -> Self {
        Self { table: self.table.fitted(room), ..self }
    }
}

impl DsoLoader {
    /// Empty if the origin is neither a file nor the kernel, or its symbols are not here.
    pub fn variables(&self, dso: &Dso, host: &Host) -> Variables {
        let wanted = |build_id| Wanted { build_id: Option::as_ref(build_id), host };
        let variables = match dso {
            Dso::File { path, build_id } => {
                let parts = self.file_parts(path, wanted(build_id), TableBuilder::variables);
                parts.ok().and_then(super::user::Parts::into_variables)
            }
            Dso::Kernel { build_id, anchor } => {
                self.kernel_variables(anchor.as_ref(), wanted(build_id))
            }
            _ => None,
        };
        variables.unwrap_or_default().fitted(&self.room)
    }
}
