//! The files that run in one process with the targets, as far as that is known beforehand.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use super::{FunctionLookup, libraries, mapped::AddressSpace};
use crate::{
    base::FileId,
    symbol::{Binary, Dynamic, RealInode},
};

/// The most processes whose mappings are read. Those of a cgroup mostly run the same files.
const MOST_PROCESSES: usize = 32;

/// The files that share a process with the targets, starting with the targets' own.
pub struct Neighbours(pub Vec<Neighbour>);

pub struct Neighbour {
    path: PathBuf,
    root: PathBuf,
    pub dynamic: Dynamic,
    binary: OnceLock<Option<Arc<Binary>>>,
}

impl Neighbours {
    /// What the counted processes have mapped, and what the command and the targets' files load.
    pub fn of(targets: &BTreeMap<RealInode, Arc<Binary>>, lookup: &FunctionLookup) -> Self {
        let (mut all, mut seen) = (Self(Vec::new()), BTreeSet::new());
        let mut add = |all: &mut Self, path: PathBuf, root: &Path, binary: Option<&Arc<Binary>>| {
            let identity = path.metadata().map(|metadata| FileId::of(&metadata));
            let is_new =
                identity.is_ok_and(|FileId { device, inode }| seen.insert((device, inode)));
            if let Some(dynamic) = is_new.then(|| Dynamic::open(&path)).flatten() {
                let binary = binary.map_or_else(OnceLock::new, |it| Some(Arc::clone(it)).into());
                all.0.push(Neighbour { path, root: root.to_owned(), dynamic, binary });
            }
        };
        let own_root = Path::new("/");
        for binary in targets.values() {
            add(&mut all, binary.probe_path(), own_root, Some(binary));
        }
        for space in lookup.counted.iter().take(MOST_PROCESSES).flat_map(|&it| AddressSpace::of(it))
        {
            for path in space.files.iter().flat_map(|file| space.path_to(file)) {
                add(&mut all, path, &space.proc_path("root"), None);
            }
        }
        if lookup.counted.is_empty() {
            if let Some(path) = lookup.program.and_then(libraries::find_program) {
                add(&mut all, path, own_root, None);
            }
            let (directories, mut next) = (libraries::directories(own_root), 0);
            while let Some(loader) = all.0.get(next) {
                for name in loader.dynamic.needed.clone() {
                    let mut paths = directories.iter().map(|directory| directory.join(&name));
                    if let Some(path) = paths.find(|path| path.is_file()) {
                        add(&mut all, path, own_root, None);
                    }
                }
                next += 1;
            }
        }
        all
    }

    pub fn position_of(&self, binary: &Binary) -> Option<usize> {
        let is_it = |other: &Arc<Binary>| other.real_inode() == binary.real_inode();
        self.0
            .iter()
            .position(|it| it.binary.get().is_some_and(|it| it.as_ref().is_some_and(is_it)))
    }
}

impl Neighbour {
    /// The parsed file, which is opened on first use.
    pub fn binary(&self) -> Option<&Arc<Binary>> {
        self.binary.get_or_init(|| Binary::open(&self.path, &self.root).ok().map(Arc::new)).as_ref()
    }
}
