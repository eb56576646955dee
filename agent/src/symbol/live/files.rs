//! The files in which samples have fallen, opened when a name is wanted.

use std::{
    collections::VecDeque,
    fs::{self, File},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use hashbrown::HashMap;
use object::elf::ELFMAG;

use super::Inode;
use crate::{
    base::{Address, Process},
    symbol::{dso::OpenDso, elf::of_descriptor, resolve_in_root},
};

/// Each takes a descriptor, and another for its debug file.
const MOST_OPEN: usize = 32;
const MOST_HELD: usize = 64;
/// Programs are replaced and temporary files come and go, so past this many, the half in which no
/// sample has fallen for longest is forgotten.
pub const MOST_SIGHTINGS: usize = 8192;

#[derive(Default)]
pub struct MappedFiles {
    sightings: HashMap<Inode, LastMapping>,
    /// How many times any file has been noted.
    notes: u64,
    /// Files that only a process leads to, which may end before a name is wanted. Newest last.
    held: VecDeque<(Inode, File)>,
    /// The most recently used come last.
    dsos: VecDeque<(Inode, OpenDso)>,
}

/// Where a file was last seen mapped.
struct LastMapping {
    path: Arc<Path>,
    process: Process,
    range: Range<Address>,
    first_seen: SystemTime,
    last_note: u64,
    /// Another process may yet lead to it.
    failed_to_open: bool,
    /// It is a file of data, which has no names and must not be kept from being freed.
    is_no_elf: bool,
}

impl MappedFiles {
    pub fn note(&mut self, inode: Inode, path: &Arc<Path>, process: Process, at: Range<Address>) {
        self.notes += 1;
        let last_note = self.notes;
        if let Some(sighting) = self.sightings.get_mut(&inode) {
            sighting.failed_to_open &= sighting.process == process;
            (sighting.process, sighting.range, sighting.last_note) = (process, at, last_note);
            return;
        }
        self.make_room();
        let (path, first_seen) = (Arc::clone(path), SystemTime::now());
        let (failed_to_open, is_no_elf) = (false, false);
        let mut sighting = LastMapping {
            path,
            process,
            range: at,
            first_seen,
            last_note,
            failed_to_open,
            is_no_elf,
        };
        let opened = sighting.paths(inode).find_map(|path| File::open(path).ok());
        if let Some(file) = opened {
            let mut magic = [0; ELFMAG.len()];
            sighting.is_no_elf = file.read_exact_at(&mut magic, 0).is_err() || magic != ELFMAG;
            if !sighting.is_no_elf && !sighting.is_at(&sighting.path, inode) {
                push_bounded(&mut self.held, (inode, file), MOST_HELD);
            }
        }
        self.sightings.insert(inode, sighting);
    }

    fn make_room(&mut self) {
        if self.sightings.len() >= MOST_SIGHTINGS {
            let mut notes: Vec<_> = self.sightings.values().map(|it| it.last_note).collect();
            let median = *notes.select_nth_unstable(MOST_SIGHTINGS / 2).1;
            self.sightings.retain(|_, sighting| sighting.last_note >= median);
        }
    }

    pub fn file_name(&self, inode: Inode) -> Option<String> {
        Some(self.sightings.get(&inode)?.path.file_name()?.to_string_lossy().into_owned())
    }

    /// The root directory of a process that maps the file, unless its path leads to it here too.
    pub fn foreign_root(&self, inode: Inode) -> Option<PathBuf> {
        self.sightings.get(&inode).filter(|it| !it.is_at(&it.path, inode)).map(LastMapping::root)
    }

    pub fn is_no_elf(&self, inode: Inode) -> bool {
        self.sightings.get(&inode).is_some_and(|sighting| sighting.is_no_elf)
    }

    /// `None` if the file cannot be opened.
    pub fn with_dso<T>(&mut self, inode: Inode, ask: impl FnOnce(&OpenDso) -> T) -> Option<T> {
        let (_, dso) = match self.dsos.iter().position(|(open, _)| *open == inode) {
            Some(index) => self.dsos.remove(index)?,
            None => (inode, self.open(inode)?),
        };
        let answer = ask(&dso);
        push_bounded(&mut self.dsos, (inode, dso), MOST_OPEN);
        Some(answer)
    }

    fn open(&mut self, inode: Inode) -> Option<OpenDso> {
        let sighting =
            self.sightings.get_mut(&inode).filter(|it| !it.failed_to_open && !it.is_no_elf)?;
        let held = self.held.iter().filter(|(held, _)| *held == inode);
        let dso = held
            .map(|(_, file)| of_descriptor(file))
            .chain(sighting.paths(inode))
            .filter_map(|path| OpenDso::open(&path, &sighting.root()))
            .find(|dso| dso.identity().inode == inode.file.inode);
        sighting.failed_to_open = dso.is_none();
        dso
    }
}

impl LastMapping {
    fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.process).into()
    }

    /// Those of the ways to the file that still lead to it.
    fn paths(&self, inode: Inode) -> impl Iterator<Item = PathBuf> {
        let (Range { start, end }, root) = (&self.range, self.root());
        let mapped = format!("/proc/{}/map_files/{:x}-{:x}", self.process, start.0, end.0);
        [mapped.into(), root.join(resolve_in_root(&root, &self.path)), self.path.to_path_buf()]
            .into_iter()
            .filter(move |path| self.is_at(path, inode))
    }

    /// Devices are not compared: on btrfs and overlayfs, `stat` gives another than the mapping.
    fn is_at(&self, path: &Path, inode: Inode) -> bool {
        // A file that is built again often gets the number of the one that it replaces.
        let is_newer = |time| self.first_seen < time && time <= SystemTime::now();
        fs::metadata(path).is_ok_and(|file| {
            file.is_file() && file.ino() == inode.file.inode && !file.modified().is_ok_and(is_newer)
        })
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}
