//! Cheap signs that a request would find other targets. Resolving it again costs far more.

use std::{
    fs,
    os::unix::fs::DirEntryExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{Spec, TargetSpecs};
use crate::{
    base::{FileId, Process, ProgramId},
    sys::bpf::program_ids_after,
};

#[derive(PartialEq, Eq)]
pub struct ChangeHints {
    programs: Vec<ProgramId>,
    /// The inodes of the directories in `/sys/module`.
    modules: Vec<u64>,
    viewpoints: Vec<Process>,
    files: Vec<Option<(FileId, SystemTime)>>,
}

impl TargetSpecs {
    /// Takes a snapshot, to compare with a later one. `found` has the files of the last search.
    pub fn hints(&self, viewpoints: &[Process], found: &[PathBuf]) -> ChangeHints {
        let mut hints = ChangeHints {
            programs: Vec::new(),
            modules: Vec::new(),
            viewpoints: Vec::new(),
            files: self.programs.iter().filter_map(Spec::pin).map(|pin| stamp(&pin)).collect(),
        };
        if !self.programs.is_empty() {
            hints.programs.extend(program_ids_after(ProgramId(0)));
        }
        if !self.kernel.is_empty() || !self.spans.is_empty() {
            let modules = fs::read_dir("/sys/module").into_iter().flatten().flatten();
            hints.modules.extend(modules.map(|module| module.ino()));
        }
        if self.has_user_functions() {
            let paths = self.user_specs().map(|spec| &spec.path).chain(found);
            hints.files.extend(paths.map(|path| stamp(path)));
            hints.viewpoints.extend(viewpoints);
        }
        hints
    }
}

fn stamp(path: &Path) -> Option<(FileId, SystemTime)> {
    let metadata = fs::metadata(path).ok()?;
    Some((FileId::of(&metadata), metadata.modified().ok()?))
}
