//! How files are recognised, whatever their names.

use std::{fs::Metadata, os::unix::fs::MetadataExt};

/// The first bytes of a recording.
pub const PERF_DATA_MAGIC: &[u8] = b"PERFILE2";

/// A file's device and inode, which are the same for every path to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}
