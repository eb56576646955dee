//! A mapping, and those that `/proc` lists for a process.

use std::{ffi::OsStr, ops::Range, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use crate::{
    base::{Address, FileId, Process},
    symbol::{MappingFilter, MapsLine, ProcMaps, Region, without_deleted_mark},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveMapping {
    pub range: Range<Address>,
    /// The offset in the file of the first byte of `range`.
    pub file_offset: u64,
    pub backing: Backing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    /// The path is in the mount namespace of the process.
    File(Inode, Arc<Path>),
    Vdso,
    /// Where the kernel runs the instructions that uprobes displace.
    Uprobes,
    /// By the kernel's name for it, such as `[heap]`.
    Anonymous(Arc<[u8]>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inode {
    pub file: FileId,
    /// Tells apart the files that have had one number in turn. It is 0 where unknown.
    pub generation: u64,
}

impl Backing {
    /// `name` is the kernel's, from `/proc` or from a perf record.
    pub fn named(name: &[u8], inode: Inode) -> Self {
        match name {
            b"[vdso]" | b"[vsyscall]" => Self::Vdso,
            _ if name.starts_with(b"[uprobes") => Self::Uprobes,
            // Names such as `//anon` are no paths.
            [b'/', second, ..] if *second != b'/' => {
                Self::File(inode, without_deleted_mark(Path::new(OsStr::from_bytes(name))).into())
            }
            _ => Self::Anonymous(name.into()),
        }
    }
}

impl LiveMapping {
    /// Those that `process` has now. None if it has ended.
    pub fn all_of(process: Process, mapped: MappingFilter) -> Vec<Self> {
        let listed =
            |maps: ProcMaps| maps.restored_lines(mapped).into_iter().map(Self::listed).collect();
        ProcMaps::of(process).map(listed).unwrap_or_default()
    }

    /// Itself, unless it holds code that `process` has moved out of a file.
    pub(super) fn restored(self, process: Process) -> Self {
        let moved = |maps: ProcMaps| maps.moved_code(&self.range).map(Self::listed);
        ProcMaps::of(process).ok().and_then(moved).unwrap_or(self)
    }

    pub(super) fn listed(MapsLine { range, file_offset, file, name, .. }: MapsLine) -> Self {
        Self { range, file_offset, backing: Backing::named(name, Inode { file, generation: 0 }) }
    }

    pub(super) fn region(&self) -> Region<'_, &Self> {
        let name = match &self.backing {
            Backing::File(_, path) => path.as_os_str().as_bytes(),
            Backing::Vdso => b"[vdso]",
            Backing::Uprobes => b"[uprobes]",
            Backing::Anonymous(name) => name,
        };
        Region { name, start: self.range.start, file_offset: self.file_offset, file: self }
    }

    pub(super) fn offset_of(&self, address: Address) -> u64 {
        self.file_offset.wrapping_add(address.0 - self.range.start.0)
    }
}
