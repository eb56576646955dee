//! Finds the file that holds what was stripped from another, in the places where gdb looks.

use std::{
    fmt::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::{file::ElfFile, resolve_in_root};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

pub fn find(file: &ElfFile, root: &Path) -> Option<ElfFile> {
    let candidates = candidates(file, &file.path);
    [root, Path::new("/")]
        .into_iter()
        .flat_map(|root| candidates.iter().map(|path| root.join(resolve_in_root(root, path))))
        .filter_map(|path| ElfFile::open(&path).ok())
        .find(|debug_file| debug_file.identity != file.identity && describes(debug_file, file))
}

pub fn path_by_id(build_id: &[u8]) -> PathBuf {
    Path::new(DEBUG_DIRECTORY).join(id_link(build_id)).with_extension("debug")
}

/// `.build-id/ab/cdef`, as both debug directories and perf's cache have it.
pub fn id_link(build_id: &[u8]) -> PathBuf {
    let mut path = String::from(".build-id/");
    for (index, byte) in build_id.iter().enumerate() {
        _ = write!(path, "{byte:02x}{}", if index == 0 { "/" } else { "" });
    }
    path.into()
}

/// The paths where the debug file of `file`, which is installed at `path`, may be.
pub fn candidates(file: &ElfFile, path: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(file.build_id.as_deref().map(path_by_id));
    if let (Some(link), Some(directory)) = (&file.debug_link, path.parent()) {
        let directories = [directory.into(), directory.join(".debug"), mirror(directory)];
        paths.extend(directories.map(|directory| directory.join(&link.name)));
    }
    paths
}

/// The same path within the debug directory.
pub fn mirror(path: &Path) -> PathBuf {
    Path::new(DEBUG_DIRECTORY).join(path.strip_prefix("/").unwrap_or(path))
}

/// Whether the build ids, or else the debug link's CRC, match. The symbols of another build would
/// put probes in the middle of instructions.
pub fn describes(debug_file: &ElfFile, file: &ElfFile) -> bool {
    match (&debug_file.build_id, &file.build_id) {
        (Some(theirs), Some(ours)) => theirs == ours,
        _ => file.debug_link.as_ref().is_some_and(|link| crc(debug_file) == Some(link.crc)),
    }
}

fn crc(file: &ElfFile) -> Option<u32> {
    let (mut hasher, mut buffer, mut offset) = (crc32fast::Hasher::new(), vec![0; 1 << 16], 0);
    while let length @ 1.. = file.file.read_at(&mut buffer, offset).ok()? {
        hasher.update(&buffer[..length]);
        offset += length as u64;
    }
    Some(hasher.finalize())
}
