//! The kernel's symbols, from `/proc/kallsyms`, a copy of it or a `System.map`.

mod code;
mod line;
mod table;
mod variables;

pub use code::{HIDDEN_ADDRESSES, KernelSymbol};
pub use line::{KallsymsLine, Unreadable, open_host};
pub use table::{CORE, Families, Kallsyms, KallsymsEntry, SymbolRole};
