//! Names addresses: in the kernel, in ELF files, and in the processes that map those.

mod datum;
mod elf;
pub mod kallsyms;
mod kernel;
mod maps;
mod recorded;
mod source;
mod spaces;
mod unknown;

pub use datum::{ANONYMOUS, BPF_MAP_PREFIX, Datum, Region};
pub use elf::{
    Binary, Dynamic, ElfSymbol, FileId, RealInode, resolve_in_root, without_deleted_mark,
};
pub use kernel::{HIDDEN_ADDRESSES, KernelSymbols, Symbol};
pub use maps::{Mapped, Maps, MapsLine};
pub use recorded::{
    BuildId, Cache, Dso, DsoLines, DsoLoader, FunctionIndex, Functions, Host, KERNEL_NAME, Search,
    VDSO_NAME, VariableIndex, Variables, module_name,
};
pub use source::{BpfLines, BtfStrings, Frames, JitedLines, LineLabels, Lines};
pub use spaces::{
    AddressSpaces, Backing, Change, Inode, Location, Mapping, SharedRanges, may_be_copy,
};
pub use unknown::Unknown;
