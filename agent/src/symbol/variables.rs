//! The global and static variables of one DSO.

use std::sync::atomic::AtomicUsize;

use super::{
    kallsyms::Kallsyms,
    span::AddressSpan,
    table::{FunctionIndex, SymbolTable},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VariableIndex(pub u32);

/// Variables by place. The places of `.bss` run on from its segment, as if the file held its zeros.
#[derive(Default)]
pub struct Variables {
    table: SymbolTable,
    spans: Vec<AddressSpan>,
}

impl Variables {
    pub(super) fn new(table: SymbolTable, spans: Vec<AddressSpan>) -> Self {
        Self { table, spans }
    }

    /// Places are addresses here. Empty if the kernel hides them, or lists only its code.
    pub fn of_running_kernel() -> Self {
        let table = Kallsyms::of_host().map(|kallsyms| kallsyms.variable_table());
        Self::new(table.unwrap_or_default(), vec![AddressSpan::ALL])
    }

    pub fn find(&self, place: u64) -> Option<VariableIndex> {
        let mut found = self
            .spans
            .iter()
            .filter_map(|span| Some(VariableIndex(self.table.find(span.address_of(place)?)?.0)));
        // The places of `.bss` can be those of a later segment too.
        found.next().filter(|_| found.next().is_none())
    }

    /// See [`SymbolTable::name`].
    pub fn name(&self, variable: VariableIndex) -> String {
        self.table.name(FunctionIndex(variable.0))
    }

    pub fn at(&self, place: u64) -> Option<String> {
        self.find(place).map(|variable| self.name(variable))
    }

    pub(super) fn fitted(self, room: &AtomicUsize) -> Self {
        Self { table: self.table.fitted(room), ..self }
    }
}
