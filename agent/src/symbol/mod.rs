//! Names addresses: in the kernel, in ELF files, and in the processes that map those.

mod alias;
mod datum;
mod dso;
mod elf;
mod function_listing;
mod functions;
pub mod kallsyms;
mod live;
mod location;
mod maps;
mod open;
mod perf_map;
mod source;
mod spaces;
mod span;
mod symbolizer;
mod table;
mod unknown;
mod variables;

pub use datum::{BPF_MAP_PREFIX, Datum, Region, is_anonymous_name};
pub use dso::{
    BuildId, Cache, Dso, DsoId, DsoLoader, DsoName, KERNEL_NAME, LoadedModule, MachineCode,
    RecordingHost, SearchPaths, Sources, VDSO_NAME, has_running_vdso, running_vdso,
};
pub use elf::{
    Binary, DwarfTypes, Dynamic, ElfSymbol, FrameRule, FrameRules, RealInode, StackCopy,
    resolve_in_root, without_deleted_mark,
};
pub use function_listing::{
    CodeReader, FunctionListing, ListingCaveat, PlaceInFunction, SourcedInstruction,
};
pub use functions::Functions;
pub use kallsyms::{HIDDEN_ADDRESSES, Kallsyms, KernelSymbol};
pub use live::{
    Backing, Inode, LiveMapping, LivePlace, LiveSymbolizer, ProcessChange, RELOAD_EVERY,
    may_be_copy,
};
pub use location::{LabelledLine, Location};
pub use maps::{MEMFD_PREFIX, MappingFilter, MapsLine, ProcMaps};
pub use source::{BtfStrings, DwarfLines, Frames, JitedLines, LineLabels, SourceLine};
pub use spaces::{ALWAYS, MappingLifetime, SharedRanges, SpaceIndex, Spaces, Versions, overlap};
pub use symbolizer::{FoundLine, Symbolizer};
pub use table::FunctionIndex;
pub use unknown::Unknown;
pub use variables::{VariableIndex, Variables};
