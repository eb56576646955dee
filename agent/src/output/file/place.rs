//! Finds what `-o` leads to, and changes nothing there.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileTypeExt,
    },
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, fallocate},
};

use super::guard::{metadata_of, spare_content, spare_inputs};
use crate::base::FileId;

pub enum OutputPath {
    /// A device, a FIFO, or a file that the shell has opened. It is written as it is.
    Stream(File),
    /// A regular file that may be replaced. It is open for appending, and its path has no link.
    Existing(File, PathBuf),
    New(PathBuf),
}

impl OutputPath {
    pub fn of_stream(stream: impl AsFd, inputs: &[Metadata]) -> Result<Self> {
        let file = File::from(stream.as_fd().try_clone_to_owned()?);
        spare_inputs(&file.metadata()?, inputs)?;
        Ok(Self::Stream(file))
    }

    /// A FIFO blocks here until it has a reader.
    pub fn of(path: &Path, inputs: &[Metadata]) -> Result<Self> {
        let cannot = || cannot_write(path);
        let found = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return end_of_links(path).map(Self::New).with_context(cannot);
            }
            found => found.with_context(cannot)?,
        };
        spare_inputs(&found, inputs)?;
        ensure!(!found.file_type().is_block_device(), "{} is a disk; check -o", path.display());
        let is_descriptor = names_descriptor(path);
        if !is_descriptor {
            spare_content(path)?;
        }
        // Opening it again would undo the shell's `>>`, and fails for a socket.
        let is_same = |stream: &BorrowedFd<'_>| {
            metadata_of(stream).is_ok_and(|it| FileId::of(&it) == FileId::of(&found))
        };
        let (stdout, stderr) = (io::stdout(), io::stderr());
        if let Some(stream) = [stdout.as_fd(), stderr.as_fd()].into_iter().find(is_same) {
            return Self::of_stream(stream, inputs);
        }
        let file = File::options().append(true).open(path).with_context(cannot)?;
        Ok(if is_descriptor || !found.is_file() {
            Self::Stream(file)
        } else {
            Self::Existing(file, end_of_links(path).with_context(cannot)?)
        })
    }
}

/// Follows symlinks, even to a file that does not exist yet. They are known not to form a loop.
fn end_of_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path::absolute(path)?;
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    Ok(path)
}

/// Whether `path` is a link like `/dev/stdout`. Anyone can make a link elsewhere in `/dev`.
pub fn names_descriptor(path: &Path) -> bool {
    let own_links = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
    path.is_symlink() && own_links.iter().any(|it| path.starts_with(it))
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write to {}; check -o", path.display())
}

/// Fails if the disk is known to have no room for the file to grow to `size`.
pub fn reserve(file: &File, size: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, size as i64) {
        Err(errno @ (Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG)) => Err(errno.into()),
        _ => Ok(()),
    }
}

/// Empties a file, unless the `size` bytes that are to replace it would not fit.
pub fn clear_for(file: &File, size: u64) -> io::Result<()> {
    reserve(file, size)?;
    file.set_len(0)
}
