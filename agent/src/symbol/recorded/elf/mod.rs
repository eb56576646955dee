//! Reads the functions of ELF files in bulk, with no allocation for each.

mod layout;
mod plt;
mod raw;
mod symbols;

pub use layout::{linked_addresses, module_addresses, rebuilt_spans, spans};
pub use raw::address_of;
pub use symbols::Symbols;
