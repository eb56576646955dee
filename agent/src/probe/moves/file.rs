//! The probed files, and their code as it is without breakpoints.

use std::{
    collections::BTreeMap, ffi::OsString, fs, io, ops::Range, os::unix::fs::FileExt, sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::copy::{Original, SAMPLE_REACH};
use crate::{
    base::FileId,
    probe::Point,
    symbol::{Binary, MappingFilter, MapsLine, ProcMaps},
};

/// What the guard must know of a probed file, besides a descriptor.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileDescription {
    name: OsString,
    /// The offsets of its uprobes, in order. There is at least one.
    pub uprobes: Vec<u64>,
}

pub struct GuardedFile {
    pub opened: fs::File,
    pub description: FileDescription,
    identity: FileId,
    size: u64,
}

impl GuardedFile {
    pub fn new(opened: fs::File, description: FileDescription) -> io::Result<Self> {
        let metadata = opened.metadata()?;
        Ok(Self { opened, description, identity: FileId::of(&metadata), size: metadata.len() })
    }

    /// The files that `points` are in, each with the [`Binary`] that it was opened from.
    pub fn all_of(points: &[Point<'_>]) -> io::Result<(Vec<Arc<Binary>>, Vec<Self>)> {
        let mut offsets = BTreeMap::new();
        for Point { binary, offset, .. } in points {
            offsets.entry(binary.real_inode()).or_insert((*binary, Vec::new())).1.push(*offset);
        }
        let open = |(binary, mut uprobes): (&Arc<Binary>, Vec<u64>)| {
            uprobes.sort_unstable();
            let name = binary.path().file_name().unwrap_or_default().to_owned();
            let file = fs::File::open(binary.probe_path())?;
            Ok((Arc::clone(binary), Self::new(file, FileDescription { name, uprobes })?))
        };
        offsets.into_values().map(open).collect()
    }

    pub fn uprobes(&self) -> &[u64] {
        &self.description.uprobes
    }

    /// The mappings of this file among `maps`.
    pub fn mappings<'a>(&self, maps: &'a ProcMaps) -> impl Iterator<Item = MapsLine<'a>> {
        maps.lines(MappingFilter::All)
            .filter(|line| line.shows_file(self.identity, &self.description.name))
    }

    /// The part of `offsets` that has all uprobes in that range, and enough code to recognize them.
    pub fn probed_part(&self, offsets: &Range<u64>) -> Option<Range<u64>> {
        let (inside, reach) = (self.uprobes_in(offsets), SAMPLE_REACH as u64);
        let start = inside.first()?.saturating_sub(reach).max(offsets.start);
        Some(start..(inside.last()? + reach).min(offsets.end))
    }

    /// Reads up to the size that the file had when it was opened.
    pub fn read(&self, offsets: &Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; offsets.end.min(self.size).saturating_sub(offsets.start) as usize];
        self.opened.read_exact_at(&mut bytes, offsets.start)?;
        Ok(bytes)
    }

    pub fn original(&self, offsets: &Range<u64>) -> io::Result<Original> {
        let uprobes = self.uprobes_in(offsets).iter().map(|at| (at - offsets.start) as usize);
        Ok(Original { bytes: self.read(offsets)?, uprobes: uprobes.collect() })
    }

    fn uprobes_in(&self, offsets: &Range<u64>) -> &[u64] {
        let before = |limit| self.uprobes().partition_point(|&offset| offset < limit);
        &self.uprobes()[before(offsets.start)..before(offsets.end)]
    }
}
