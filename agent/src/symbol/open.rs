//! Opens the files that a recording or a process names, which can be anything.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use nix::libc::O_NONBLOCK;
use object::elf;

use super::{Unknown, elf::file::ElfFile};

/// The most that is read of a text file.
pub const MOST_BYTES: u64 = 1 << 30;

pub fn elf(path: &Path) -> Result<ElfFile, Unknown> {
    parse(filled(path)?, path)
}

pub fn parse(file: File, path: &Path) -> Result<ElfFile, Unknown> {
    let mut start = [0; 6];
    file.read_exact_at(&mut start, 0).or(Err(Unknown::Damaged))?;
    match start.strip_prefix(&elf::ELFMAG) {
        Some([elf::ELFCLASS32, _] | [_, elf::ELFDATA2MSB]) => Err(Unknown::Unsupported),
        _ => ElfFile::parse(file, path).or(Err(Unknown::Damaged)),
    }
}

/// The first `limit` bytes, without a byte order mark.
pub fn text(path: &Path, limit: u64) -> Result<String, Unknown> {
    let (file, size) = regular(path, 0)?;
    let mut bytes = Vec::with_capacity(size.min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes).or(Err(Unknown::Unreadable))?;
    let mut text = String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Opens a regular file whose size is not 0, which rules out `/proc`, where reads can have effects.
pub fn filled(path: &Path) -> Result<File, Unknown> {
    Ok(regular(path, 1)?.0)
}

/// Fails with the OS error if `path` is missing, or is a file that cannot be read.
pub fn probe(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_file() {
        File::open(path)?;
    }
    Ok(())
}

/// Opens a regular file, and gives its size too.
fn regular(path: &Path, least_size: u64) -> Result<(File, u64), Unknown> {
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::PermissionDenied => Unknown::Unreadable,
        _ => Unknown::FileMissing,
    };
    // Opening a device can have effects, and a FIFO that takes the file's place would block.
    let metadata = fs::metadata(path).map_err(explain)?;
    if !metadata.is_file() {
        return Err(Unknown::FileMissing);
    }
    if metadata.len() < least_size {
        return Err(Unknown::Damaged);
    }
    let file = File::options().read(true).custom_flags(O_NONBLOCK).open(path).map_err(explain)?;
    Ok((file, metadata.len()))
}
