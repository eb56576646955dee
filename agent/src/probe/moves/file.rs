//! The probed files, and their code as it is without breakpoints.

use std::{collections::BTreeMap, io, ops::Range, sync::Arc};

use super::copy::{Original, SAMPLE_REACH};
use crate::{probe::Point, symbol::Binary};

pub struct File {
    pub binary: Arc<Binary>,
    /// The offsets of its uprobes, in order. There is at least one.
    pub uprobes: Vec<u64>,
}

impl File {
    pub fn all_of(points: &[Point<'_>]) -> Vec<Self> {
        let mut files = BTreeMap::new();
        for Point { binary, offset, .. } in points {
            let new = || Self { binary: Arc::clone(binary), uprobes: Vec::new() };
            files.entry(binary.real_inode()).or_insert_with(new).uprobes.push(*offset);
        }
        for file in files.values_mut() {
            file.uprobes.sort_unstable();
        }
        files.into_values().collect()
    }

    /// The part of `offsets` that has all uprobes in that range, and enough code to recognize them.
    pub fn probed_part(&self, offsets: &Range<u64>) -> Option<Range<u64>> {
        let (inside, reach) = (self.uprobes_in(offsets), SAMPLE_REACH as u64);
        let start = inside.first()?.saturating_sub(reach).max(offsets.start);
        Some(start..(inside.last()? + reach).min(offsets.end))
    }

    pub fn original(&self, offsets: &Range<u64>) -> io::Result<Original> {
        let uprobes = self.uprobes_in(offsets).iter().map(|at| (at - offsets.start) as usize);
        Ok(Original { bytes: self.binary.read(offsets.clone())?, uprobes: uprobes.collect() })
    }

    fn uprobes_in(&self, offsets: &Range<u64>) -> &[u64] {
        let before = |limit| self.uprobes.partition_point(|&offset| offset < limit);
        &self.uprobes[before(offsets.start)..before(offsets.end)]
    }
}
