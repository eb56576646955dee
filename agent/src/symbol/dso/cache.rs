//! Used while recording: reads build ids, and saves in perf's build-id cache what is in no file.

use std::{
    env,
    fs::DirBuilder,
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, symlink},
    path::{Path, PathBuf},
};

use object::{LittleEndian, Object, read::elf::ElfFile64};
use tempfile::NamedTempFile;

use super::BuildId;
use crate::symbol::{elf::debug_file, open};

pub fn usual_directory() -> Option<PathBuf> {
    let named = env::var_os("PERF_BUILDID_DIR").filter(|it| !it.is_empty()).map(Into::into);
    named.or_else(|| Some(env::home_dir()?.join(".debug")))
}

pub struct Cache(pub PathBuf);

impl Cache {
    pub fn usual() -> Option<Self> {
        usual_directory().map(Self)
    }

    /// Saves `bytes` as `file` in the cache entry for `name` and `id`, unless it is there already.
    /// Only the owner may read it, since kallsyms gives the kernel's addresses away.
    pub fn keep(&self, name: &str, id: &BuildId, file: &str, bytes: &[u8]) -> io::Result<()> {
        let create = |directory| DirBuilder::new().recursive(true).mode(0o700).create(directory);
        let entry = Path::new(name).join(id.to_string());
        let (directory, link) = (self.0.join(&entry), self.0.join(debug_file::id_link(id.bytes())));
        if directory.is_file() || directory.join(file).exists() {
            return Ok(());
        }
        create(directory.as_path())?;
        let mut copy = NamedTempFile::new_in(&directory)?;
        copy.write_all(bytes)?;
        copy.persist(directory.join(file))?;
        if let Some(parent) = link.parent() {
            create(parent)?;
        }
        match symlink(Path::new("../..").join(entry), &link) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    }
}

impl BuildId {
    pub fn of_file(path: &Path) -> Option<Self> {
        Self::new(&open::elf(path).ok()?.build_id?)
    }

    pub fn of_image(image: &[u8]) -> Option<Self> {
        Self::new(ElfFile64::<LittleEndian>::parse(image).ok()?.build_id().ok()??)
    }
}
