//! Tells whether the kernel's uprobes see two files as the same inode.

use std::{fs::File, io, os::unix::fs::MetadataExt, time::SystemTime};

use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};

use crate::base::FileId;

/// The inode that holds a file's bytes. A uprobe on it fires through every mount that shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RealInode {
    Own(FileId),
    /// A file in a layer of overlayfs, such as a container's image. Each mount has its own device
    /// number, and a file that is copied up keeps its inode number but gets a new birth time.
    InLayer {
        inode: u64,
        born: Option<SystemTime>,
        size: u64,
    },
}

impl RealInode {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(if fstatfs(file)?.filesystem_type() == OVERLAYFS_SUPER_MAGIC {
            let (inode, born, size) = (metadata.ino(), metadata.created().ok(), metadata.len());
            Self::InLayer { inode, born, size }
        } else {
            Self::Own(FileId::of(&metadata))
        })
    }

    /// Whether the two may have one inode's bytes, although they differ. With overlayfs's
    /// `metacopy=on`, a file whose owner or mode changes is born again without being copied.
    pub fn may_be(self, other: Self) -> bool {
        matches!((self, other), (Self::InLayer { size, .. }, Self::InLayer { size: other, .. }) if size == other)
    }
}
