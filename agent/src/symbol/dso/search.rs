//! Where the user has said that symbols are, and the paths that follow from that.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{BuildId, cache, kallsyms_files};
use crate::symbol::{
    elf::{confined_to, debug_file},
    open,
};

/// What perf calls the files in an entry of its cache.
const CACHED_ELF_FILES: [&str; 3] = ["elf", "vdso", "debug"];

/// Each field is the flag of that name.
#[derive(Clone, Debug, Default)]
pub struct SearchPaths {
    pub symfs: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub buildid_dir: Option<PathBuf>,
}

impl SearchPaths {
    /// Checks the paths that were given, and fills in the default build-id cache.
    pub(super) fn completed(&self) -> Result<Self> {
        check("--symfs", self.symfs.as_deref(), "a directory", Path::is_dir)?;
        check("--buildid-dir", self.buildid_dir.as_deref(), "a directory", Path::is_dir)?;
        let wanted = "a copy of /proc/kallsyms or a System.map";
        check("--kallsyms", self.kallsyms.as_deref(), wanted, kallsyms_files::is_at)?;
        let wanted = "an uncompressed 64-bit vmlinux, which a vmlinuz or an Image is not";
        check("--vmlinux", self.vmlinux.as_deref(), wanted, |path| open::elf(path).is_ok())?;
        let buildid_dir = (self.buildid_dir.clone())
            .or_else(cache::usual_directory)
            .filter(|directory| directory.is_dir());
        Ok(Self { buildid_dir, ..self.clone() })
    }

    /// Where a path of the recording host is on this one.
    pub(super) fn local(&self, path: &Path) -> Option<PathBuf> {
        match &self.symfs {
            Some(root) => confined_to(root, path),
            None => path.is_absolute().then(|| path.into()),
        }
    }

    /// [`Self::local`], and then a file of the same base name directly in `--symfs`.
    pub(super) fn copies(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let flat = path.file_name().filter(|_| self.symfs.is_some());
        self.local(path).into_iter().chain(flat.and_then(|name| self.local(Path::new(name))))
    }

    /// Where ELF files with `build_id` may be, in the cache and as debug files.
    pub(super) fn by_id(
        &self,
        path: &Path,
        build_id: Option<&BuildId>,
    ) -> impl Iterator<Item = PathBuf> {
        let cached = self.cached(path, build_id, &CACHED_ELF_FILES);
        let spellings = build_id.into_iter().flat_map(BuildId::spellings);
        cached.chain(spellings.filter_map(|id| self.local(&debug_file::path_by_id(id.bytes()))))
    }

    /// The files called `names` in the cache's entry. In an old cache, the entry is the file.
    pub(super) fn cached(
        &self,
        path: &Path,
        build_id: Option<&BuildId>,
        names: &[&str],
    ) -> impl Iterator<Item = PathBuf> {
        let entry = build_id.and_then(|id| id.spellings().find_map(|id| self.entry(path, &id)));
        entry.into_iter().flat_map(|entry| {
            if entry.is_dir() {
                names.iter().map(|name| entry.join(name)).collect()
            } else {
                vec![entry]
            }
        })
    }

    fn entry(&self, path: &Path, build_id: &BuildId) -> Option<PathBuf> {
        let cache = self.buildid_dir.as_ref()?;
        let link = Some(cache.join(debug_file::id_link(build_id.bytes())));
        // Some ways of copying a cache lose its links.
        link.filter(|link| link.exists()).or_else(|| {
            confined_to(cache, &path.join(build_id.to_string())).filter(|entry| entry.exists())
        })
    }
}

fn check(flag: &str, path: Option<&Path>, wanted: &str, is: fn(&Path) -> bool) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let shown = path.display();
    open::probe(path).with_context(|| format!("cannot read {flag} {shown}; name {wanted}"))?;
    ensure!(is(path), "{flag} {shown} is of the wrong kind; name {wanted}");
    Ok(())
}
