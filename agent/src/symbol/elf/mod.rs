//! Executables, shared libraries and the kernel's images.
//!
//! Files are read and never mapped, so one that shrinks meanwhile cannot raise SIGBUS.

mod binary;
pub(super) mod debug_file;
pub(super) mod debuginfod;
pub(super) mod dwarf_file;
mod dwarf_types;
mod dynamic;
pub(super) mod file;
mod frame_rules;
mod go;
mod inlining;
pub(super) mod layout;
mod paths;
mod plt;
pub(super) mod raw;
mod real_inode;
pub(super) mod relocate;
mod relocations;
pub(super) mod sections;
mod segment;
mod statements;
mod symbols;
mod table_builder;
mod unwind;
mod usdt;

use std::ops::Range;

pub use binary::Binary;
pub use dwarf_types::DwarfTypes;
pub use dynamic::Dynamic;
pub use frame_rules::{FrameRule, FrameRules, StackCopy};
pub use paths::{confined_to, of_descriptor, resolve_in_root, without_deleted_mark};
pub use real_inode::RealInode;
pub use symbols::ElfSymbol;
pub use table_builder::TableBuilder;

use crate::base::Address;

type ElfHeader = object::elf::FileHeader64<object::LittleEndian>;

fn range_of(start: u64, size: u64) -> Range<Address> {
    Address(start)..Address(start.saturating_add(size))
}
