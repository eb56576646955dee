//! Finds the file that holds what was stripped from another, in the places where gdb looks.

use std::{
    ffi::OsStr,
    fmt::Write,
    fs,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use super::{
    debuginfod::{self, Artifact},
    file::ElfFile,
    resolve_in_root,
};
use crate::symbol::open;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// Looks under the file's root, then under `/`, and then among what debuginfod has fetched before.
pub fn find(file: &ElfFile) -> Option<ElfFile> {
    let fetched = file.build_id.as_deref().and_then(debuginfod::cached);
    let candidates = candidates(file, &file.path);
    open_any(file, &candidates)
        .chain(fetched.and_then(|path| ElfFile::open(&path).ok()))
        .find(|debug_file| debug_file.identity != file.identity && describes(debug_file, file))
}

/// The file to which dwz has moved what several debug files have in common.
pub fn supplement(file: &ElfFile) -> Option<ElfFile> {
    let link = file.section_data(".gnu_debugaltlink")?;
    let (name, id) = link.split_at(link.iter().position(|&byte| byte == 0)?);
    let (name, id) = (Path::new(OsStr::from_bytes(name)), &id[1..]);
    let paths = [path_by_id(id), beside(file, name), beside(file, Path::new(name.file_name()?))];
    let fetched = debuginfod::cached(id).and_then(|path| open::elf(&path).ok());
    open_any(file, &paths).chain(fetched).find(|found| found.build_id.as_deref() == Some(id))
}

/// Fetches the debug file of `file`, if it has no other, and the supplement of that.
pub fn fetch(file: &ElfFile) -> Option<ElfFile> {
    let path = debuginfod::fetch(file.build_id.as_deref()?, Artifact::DebugInfo)?;
    let found = ElfFile::open(&path).ok().filter(|found| describes(found, file))?;
    fetch_supplement(&found);
    Some(found)
}

pub fn fetch_supplement(file: &ElfFile) -> Option<PathBuf> {
    let link = file.section_data(".gnu_debugaltlink").filter(|_| supplement(file).is_none())?;
    debuginfod::fetch(link.splitn(2, |&byte| byte == 0).nth(1)?, Artifact::DebugInfo)
}

/// `path` as seen from the folder of `file`.
pub fn beside(file: &ElfFile, path: &Path) -> PathBuf {
    let real = fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
    real.parent().unwrap_or(&real).join(path)
}

/// Opens those of `paths` that are ELF files, under the root of `file` and then under `/`.
pub fn open_any<'a>(
    file: &'a ElfFile,
    paths: &'a [PathBuf],
) -> impl Iterator<Item = ElfFile> + use<'a> {
    let roots = [&*file.root].into_iter().chain(Some(Path::new("/")).filter(|&it| it != file.root));
    roots.flat_map(|root| {
        let open = move |path: &PathBuf| open::elf(&root.join(resolve_in_root(root, path))).ok();
        paths.iter().filter_map(open).map(|found| found.under(root))
    })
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
