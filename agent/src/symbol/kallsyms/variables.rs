//! The variables that kallsyms lists. Pure.

use super::table::{Kallsyms, SymbolRole};
use crate::symbol::table::{Function, NameTable, SymbolTable};

impl Kallsyms {
    /// The variables of the kernel itself. Each reaches to the next symbol, since the list has no
    /// sizes.
    pub(in crate::symbol) fn variable_table(&self) -> SymbolTable {
        let own = self.by_address().filter(|aliases| aliases[0].module.is_none());
        let mut groups = own
            .filter_map(|aliases| Some((aliases[0].address.filter(|it| it.is_kernel())?, aliases)))
            .peekable();
        let (mut variables, mut names) = (Vec::new(), NameTable::default());
        while let (Some((start, aliases)), Some((end, _))) = (groups.next(), groups.peek()) {
            let data = aliases
                .iter()
                .filter(|it| it.role == SymbolRole::Variable && !is_data_mark(&it.name));
            if let Some(best) = data.min_by_key(|alias| alias.rank()) {
                let name = names.add(best.name.as_bytes());
                variables.push(Function::new(start.0, end.0 - start.0, name));
            }
        }
        SymbolTable::sorted(variables, names)
    }
}

/// Whether `name` is a linker symbol at the edge of a section, such as `__bss_start`.
fn is_data_mark(name: &str) -> bool {
    let is_edge =
        |word| ["start", "stop", "begin", "end", "sdata", "edata", "etext"].contains(&word);
    let mut words = name.split('_').filter(|word| !word.is_empty());
    name.starts_with('_') && [words.next(), words.next_back()].into_iter().flatten().any(is_edge)
}
