//! Finds the symbols and the lines of a recorded executable, library or vDSO.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    BuildId, Dso, DsoLoader, RecordingHost, VDSO_NAME,
    parts::{BuildFiles, Extract, functions},
    running::open_running_vdso,
    wanted::RequiredBuild,
};
use crate::symbol::{
    Functions, Unknown,
    elf::{
        debug_file,
        debuginfod::{self, Artifact},
        layout,
    },
    open,
    unknown::first_found,
    without_deleted_mark,
};

/// Every host has files of the same names in these directories, but seldom of the same build.
const SYSTEM_DIRECTORIES: [&str; 7] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

impl DsoLoader {
    pub(super) fn file(
        &self,
        recorded: &Path,
        wanted: RequiredBuild,
    ) -> Result<Functions, Unknown> {
        let parts = self.file_parts(recorded, wanted, functions)?;
        let functions = parts.into_functions(without_deleted_mark(recorded), &self.room)?;
        Ok(functions.unverified_if(wanted.build_id.is_none()))
    }

    /// The file offsets of the executable segments of a program or library, if it can be found.
    pub fn code_segments(&self, dso: &Dso, host: &RecordingHost) -> Vec<Range<u64>> {
        let Dso::File { path, build_id } = dso else { return Vec::new() };
        let parts =
            self.file_parts(path, RequiredBuild { build_id: build_id.as_ref(), host }, |_| Ok(()));
        parts
            .ok()
            .and_then(|parts| parts.code)
            .map(|it| layout::code_segments(&it))
            .unwrap_or_default()
    }

    pub(super) fn vdso(&self, wanted: RequiredBuild) -> Result<Functions, Unknown> {
        let functions =
            self.vdso_parts(wanted, functions).into_functions(Path::new(VDSO_NAME), &self.room);
        functions.map_err(|reason| reason.max(Unknown::NoVdso))
    }

    pub(super) fn file_parts<T>(
        &self,
        recorded: &Path,
        wanted: RequiredBuild,
        extract: impl Extract<T>,
    ) -> Result<BuildFiles<T>, Unknown> {
        let path = without_deleted_mark(recorded);
        if wanted.build_id.is_some() {
            let candidates =
                self.search.copies(path).chain(self.search.by_id(path, wanted.build_id));
            return Ok(self.assemble(path, candidates, wanted, extract));
        }
        // A file that is now at the path of a deleted one is another file.
        if path != recorded && self.search.symfs.is_none() {
            return Err(Unknown::FileMissing);
        }
        let is_system = SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory));
        if is_system && self.is_elsewhere(wanted.host) {
            return Err(Unknown::OtherHost);
        }
        // Without a build id, nothing could tell which of two copies is meant.
        let first = self.search.copies(path).find(|copy| copy.exists());
        Ok(self.assemble(path, first, wanted, extract))
    }

    pub(super) fn vdso_parts<T>(
        &self,
        wanted: RequiredBuild,
        extract: impl Extract<T>,
    ) -> BuildFiles<T> {
        let path = Path::new(VDSO_NAME);
        let mut parts =
            self.assemble(path, self.search.by_id(path, wanted.build_id), wanted, &extract);
        if parts.code.is_none()
            && wanted.build_id.is_some()
            && let Some(running) = open_running_vdso().and_then(|file| wanted.check(file).ok())
        {
            parts.add(running.into(), &extract);
        }
        parts
    }

    /// Searches `candidates` for the code and for its names, which can be in different files.
    fn assemble<T>(
        &self,
        path: &Path,
        candidates: impl IntoIterator<Item = PathBuf>,
        wanted: RequiredBuild,
        extract: impl Extract<T>,
    ) -> BuildFiles<T> {
        let (mut parts, root) =
            (BuildFiles::default(), self.search.symfs.as_deref().unwrap_or(Path::new("/")));
        for candidate in candidates {
            match wanted.open(&candidate) {
                Ok(file) => parts.add(file.under(root).into(), &extract),
                Err(reason) => parts.reason = parts.reason.max(reason),
            }
            if parts.code.is_some() && parts.names.is_some() {
                break;
            }
        }
        if let (Some(code), None) = (&parts.code, &parts.names) {
            let beside = path.with_added_extension("debug");
            let attempts = (debug_file::candidates(code, path).into_iter().chain([beside]))
                .flat_map(|path| self.search.copies(&path))
                .filter_map(|path| Some(open::elf(&path).ok()?.under(root)))
                .filter(|file| debug_file::describes(file, code))
                .map(|file| extract(&file));
            match first_found(attempts, parts.reason) {
                Ok(names) => parts.names = Some(names),
                Err(reason) => parts.reason = reason,
            }
        }
        let own_id = || BuildId::new(parts.code.as_ref()?.build_id.as_deref()?);
        if let Some(id) = wanted.build_id.cloned().or_else(own_id).filter(|_| path != VDSO_NAME) {
            for artifact in [Artifact::DebugInfo, Artifact::Executable] {
                let is_lacking = match artifact {
                    Artifact::DebugInfo => parts.names.is_none(),
                    Artifact::Executable => parts.code.is_none(),
                };
                let fetched = is_lacking.then(|| debuginfod::fetch(id.bytes(), artifact)).flatten();
                if let Some(file) = fetched.and_then(|path| wanted.open(&path).ok()) {
                    debug_file::fetch_supplement(&file);
                    parts.add(file.into(), &extract);
                }
            }
        }
        parts
    }
}
