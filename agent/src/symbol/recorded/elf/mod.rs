//! Reads the functions and variables of ELF files in bulk, with no allocation for each.

mod layout;
mod raw;
mod relocate;
mod symbols;

pub use layout::{
    code_segments, linked_addresses, memory_spans, module_addresses, rebuilt_spans, spans,
};
pub use raw::address_of;
pub use relocate::module_lines;
pub use symbols::TableBuilder;
