//! Reads the mappings in `/proc/PID/maps`.

use std::{ffi::OsStr, fs, io, ops::Range};

use super::Binary;
use crate::base::{Address, FileId, Process, Thread};

/// How the name of a file from `memfd_create` starts.
pub const MEMFD_PREFIX: &str = "/memfd:";

pub struct ProcMaps {
    /// A thread whose directory in `/proc` shows the process's memory, root and executable.
    pub thread: Thread,
    text: Vec<u8>,
}

/// Which mappings matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MappingFilter {
    #[default]
    Code,
    All,
}

pub struct MapsLine<'a> {
    pub range: Range<Address>,
    /// Such as `r-xp`.
    pub permissions: &'a str,
    pub file_offset: u64,
    pub file: FileId,
    /// A path, perhaps marked as deleted, or a name such as `[vdso]`, or empty.
    pub name: &'a [u8],
}

impl ProcMaps {
    pub fn of(process: Process) -> io::Result<Self> {
        let first = Self::of_thread(Thread(process.0))?;
        if !first.text.is_empty() {
            return Ok(first);
        }
        // A main thread that exits before the others shows no mappings.
        let mut others = process.threads()?.filter_map(|thread| Self::of_thread(thread).ok());
        Ok(others.find(|maps| !maps.text.is_empty()).unwrap_or(first))
    }

    pub fn of_thread(thread: Thread) -> io::Result<Self> {
        Ok(Self { thread, text: fs::read(format!("/proc/{}/maps", thread.0))? })
    }

    pub fn lines(&self, mapped: MappingFilter) -> impl Iterator<Item = MapsLine<'_>> {
        self.text.split(|&byte| byte == b'\n').filter_map(move |line| MapsLine::parse(line, mapped))
    }
}

impl<'a> MapsLine<'a> {
    /// Parses `START-END PERMISSIONS OFFSET MAJOR:MINOR INODE NAME`, if `mapped` selects the line.
    pub fn parse(line: &'a [u8], mapped: MappingFilter) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let permissions = field().filter(|it| mapped == MappingFilter::All || it.contains('x'))?;
        let file_offset = hex(field()?)?;
        let (major, minor) = field()?.split_once(':')?;
        let device = nix::libc::makedev(hex(major)? as u32, hex(minor)? as u32);
        let file = FileId { device, inode: field()?.parse().ok()? };
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        let range = Address(hex(start)?)..Address(hex(end)?);
        Some(Self { range, permissions, file_offset, file, name })
    }

    pub fn shows(&self, binary: &Binary) -> bool {
        self.shows_file(binary.identity(), binary.path().file_name().unwrap_or_default())
    }

    /// Whether this maps a file. overlayfs and btrfs give `maps` another device than `stat`.
    pub fn shows_file(&self, identity: FileId, name: &OsStr) -> bool {
        self.file == identity
            || self.file.inode == identity.inode
                && memchr::memmem::find(self.name, name.as_encoded_bytes()).is_some()
    }

    pub fn is_private(&self) -> bool {
        self.permissions.ends_with('p')
    }

    /// Whether this is memory that the process has allocated, and no file that ever had a name.
    pub fn is_anonymous(&self) -> bool {
        let has_prefix = |it: &&str| self.name.starts_with(it.as_bytes());
        self.name.is_empty()
            || super::datum::is_anonymous_name(self.name)
            || ["[anon", "[heap]", MEMFD_PREFIX].iter().any(has_prefix)
    }
}
