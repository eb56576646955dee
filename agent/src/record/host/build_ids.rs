//! Gives each mapping the build id of its file, while that file is still there.
//!
//! The kernel could do that, but only for a file whose first page is in memory.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use hashbrown::HashMap;
use nix::libc::MAP_SHARED;

use crate::{
    base::{Address, FileId},
    record::encode::Mmap2,
    symbol::{BuildId, VDSO_NAME, has_running_vdso, running_vdso},
};

const MOST_FILES: usize = 1 << 16;

pub struct BuildIds {
    /// Keyed by ctime too, since a new file often reuses the inode of an old one.
    files: HashMap<(FileId, i64, i64), Option<BuildId>>,
    pub vdso: Option<(BuildId, Vec<u8>)>,
}

impl BuildIds {
    pub fn new() -> Self {
        let vdso = running_vdso().and_then(|image| Some((BuildId::of_image(&image)?, image)));
        Self { files: HashMap::new(), vdso }
    }

    pub fn identify(&mut self, mapping: &mut Mmap2) {
        mapping.build_id = if *mapping.name == *VDSO_NAME.as_bytes() {
            let is_ours = has_running_vdso(Address(mapping.range.start));
            self.vdso.as_ref().filter(|_| is_ours).map(|(id, _)| id.clone())
        } else {
            self.of_file(mapping)
        };
    }

    fn of_file(&mut self, mapping: &Mmap2) -> Option<BuildId> {
        // Loaders never use `MAP_SHARED`, and a database may have thousands of such mappings.
        let may_be_loaded = mapping.file.inode != 0 && mapping.flags & MAP_SHARED == 0;
        let id = mapping.task.filter(|_| may_be_loaded)?.thread.0;
        let name = Path::new(OsStr::from_bytes(&mapping.name));
        // `map_files` reaches even a deleted file. Only the plain path outlives the task.
        let paths = [
            format!("/proc/{id}/map_files/{:x}-{:x}", mapping.range.start, mapping.range.end)
                .into(),
            Path::new(&format!("/proc/{id}/root")).join(name.strip_prefix("/").ok()?),
            name.to_owned(),
        ];
        for path in paths {
            // Btrfs and overlayfs give `stat` another device than they give a mapping.
            let found = fs::metadata(&path).ok().filter(|it| it.ino() == mapping.file.inode);
            let Some(found) = found else { continue };
            let key = (FileId::of(&found), found.ctime(), found.ctime_nsec());
            if let Some(known) = self.files.get(&key) {
                return known.clone();
            }
            let id = BuildId::of_file(&path);
            // The task may have ended just now, and taken this path with it.
            if id.is_some() || path.exists() {
                if self.files.len() == MOST_FILES {
                    self.files.clear();
                }
                self.files.insert(key, id.clone());
                return id;
            }
        }
        None
    }
}
