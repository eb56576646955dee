//! The files whose code a process has mapped.

use std::{
    ffi::OsStr,
    fs,
    io::ErrorKind,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};

use crate::{
    base::{Address, FileId, Process, Thread},
    symbol::{Binary, MappingFilter, MapsLine, ProcMaps, without_deleted_mark},
};

#[derive(Debug, PartialEq, Eq)]
pub struct MappedFile {
    /// The path inside the process's root.
    pub path: PathBuf,
    is_deleted: bool,
    pub inode: u64,
    /// The addresses of the file's first executable mapping.
    pub addresses: Range<Address>,
    file_offset: u64,
}

/// Where a process has a file's code.
#[derive(Clone, Copy, Debug)]
pub struct MappedCode {
    /// Any living thread of the process.
    pub thread: Thread,
    pub start: Address,
    pub file_offset: u64,
}

impl MappedCode {
    /// What to add to the link-time addresses of `binary`, which is the mapped file.
    pub fn bias(&self, binary: &Binary) -> Option<u64> {
        let code = binary.code().next()?.start;
        let loaded =
            self.start.0.wrapping_add(binary.offset_of(code)?.wrapping_sub(self.file_offset));
        Some(loaded.wrapping_sub(code.0))
    }
}

pub struct AddressSpace {
    pub process: Process,
    thread: Thread,
    pub files: Vec<MappedFile>,
}

impl AddressSpace {
    pub fn of(process: Process) -> Result<Self> {
        let maps = ProcMaps::of(process).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("there is no process {process}; check the number"),
            _ => anyhow!(
                "cannot read the mappings of process {process}: {error}; run as root, or with CAP_SYS_PTRACE"
            ),
        })?;
        // The paths of a process in a chroot start with that directory.
        let jail = fs::read_link(format!("/proc/{}/root", maps.thread.0)).unwrap_or_default();
        Ok(Self {
            process,
            thread: maps.thread,
            files: files_in(maps.lines(MappingFilter::Code), &jail),
        })
    }

    pub fn proc_path(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.thread.0).into()
    }

    /// The executable, if the process was started under `name`, perhaps through a link.
    pub fn executable_named(&self, name: &str) -> Option<&MappedFile> {
        let command = fs::read_to_string(format!("/proc/{}/comm", self.process)).ok()?;
        self.files.iter().find(|file| command.trim_end() == name && self.is_executable(file))
    }

    /// Opens the very file that is mapped, whatever has its path now.
    pub fn open(&self, file: &MappedFile) -> Result<Binary> {
        Binary::open(&self.path_to(file)?, &self.proc_path("root"))
    }

    pub fn path_to(&self, file: &MappedFile) -> Result<PathBuf> {
        let (root, mapping) = (self.proc_path("root"), self.link_to(file));
        Ok(if self.is_executable(file) {
            self.proc_path("exe")
        } else if mapping.exists() {
            mapping
        } else if file.is_deleted {
            bail!(
                "{} was deleted or replaced after process {} mapped it; run as root to reach it",
                file.path.display(),
                self.process
            );
        } else {
            root.join(file.path.strip_prefix("/").unwrap_or(&file.path))
        })
    }

    pub fn placement(&self, binary: &Binary) -> Option<MappedCode> {
        // Ignore the device in `maps`: on overlayfs and btrfs, it differs from that of `stat`.
        let file = self.files.iter().find(|file| match fs::metadata(self.link_to(file)) {
            Ok(metadata) => FileId::of(&metadata) == binary.identity(),
            Err(_) => file.inode == binary.identity().inode || file.path == binary.path(),
        })?;
        Some(self.code_of(file))
    }

    pub fn code_of(&self, file: &MappedFile) -> MappedCode {
        MappedCode {
            thread: self.thread,
            start: file.addresses.start,
            file_offset: file.file_offset,
        }
    }

    fn link_to(&self, file: &MappedFile) -> PathBuf {
        let Range { start, end } = file.addresses;
        self.proc_path(&format!("map_files/{:x}-{:x}", start.0, end.0))
    }

    fn is_executable(&self, file: &MappedFile) -> bool {
        fs::read_link(self.proc_path("exe")).is_ok_and(|target| {
            let path = without_deleted_mark(&target);
            (path != target) == file.is_deleted
                && path.ends_with(file.path.strip_prefix("/").unwrap_or(&file.path))
        })
    }
}

fn files_in<'a>(lines: impl Iterator<Item = MapsLine<'a>>, jail: &Path) -> Vec<MappedFile> {
    let file = |line: MapsLine| {
        let marked = Path::new(OsStr::from_bytes(line.name));
        let path = without_deleted_mark(marked);
        MappedFile {
            path: Path::new("/").join(path.strip_prefix(jail).unwrap_or(path)),
            is_deleted: path != marked,
            inode: line.file.inode,
            addresses: line.range,
            file_offset: line.file_offset,
        }
    };
    let mut files: Vec<_> = lines.filter(|line| line.name.starts_with(b"/")).map(file).collect();
    files.sort_by(|a, b| (&a.path, a.inode).cmp(&(&b.path, b.inode)));
    files.dedup_by(|a, b| (&a.path, a.inode) == (&b.path, b.inode));
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_with_code_is_listed_once() {
        let maps = b"\
            00400000-00401000 r-xp 00000000 fe:00 12     /jail/my app (deleted)\n\
            00402000-00403000 r-xp 00002000 fe:00 12     /jail/my app (deleted)\n\
            7f0000000000-7f0000001000 r--p 00000000 fe:00 13 /jail/locale-archive\n\
            7f0000001000-7f0000002000 r-xp 00000000 00:00 0  [anon:a/b]\n\
            7f0000002000-7f0000003000 r-xp 00000000 00:00 0  [vdso]\n";
        let expected = MappedFile {
            path: "/my app".into(),
            is_deleted: true,
            inode: 12,
            addresses: Address(0x40_0000)..Address(0x40_1000),
            file_offset: 0,
        };
        let lines = maps
            .split(|&byte| byte == b'\n')
            .filter_map(|line| MapsLine::parse(line, MappingFilter::Code));
        assert_eq!(files_in(lines, Path::new("/jail")), [expected]);
    }
}
