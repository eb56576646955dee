//! The rows of a recording. There can be millions, so this is a packed [`Profile`], which is read
//! through [`Line`].

mod line;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

pub use line::{Line, Value};

use super::{
    Annotation, Category, Counts, Detail, Dimension, Gaps, IndexOrReason, Large, PackedCount,
    Profile, Rank, Stall,
    drill::{Contended, Traffic},
};
use crate::{
    base::{Address, Cpu, Process, Thread, Time},
    symbol::{BuildId, Unknown},
};

pub struct RecordingProfile {
    pub keys: Vec<Dimension>,
    pub rank: Rank,
    pub total: Counts,
    /// How many samples have no function, by the reason and the file.
    pub unnamed: BTreeMap<(Unknown, String), u64>,
    /// How many samples lack a name under the keys of the drill-down.
    pub gaps: Gaps,
    /// With `--sort cacheline`, the contended lines that take the place of rows.
    pub cachelines: Option<Cachelines>,
    /// With `--children`, the rows that take the place of the others.
    pub inclusive: Vec<InclusiveRow>,
    /// The instructions of the highest functions, as many as the query asks for.
    pub annotations: Vec<Annotation>,

    /// The rows, by interval and then highest rank first.
    pub lines: Vec<PackedRow>,
    /// The rows' amounts by category. [`Counts`] are large, so they are built from these on demand.
    pub amounts: Vec<(Category, PackedCount)>,
    pub large: Large,
    pub name_tables: NameTables,
    /// Each interval's sums for [`Rank::OF_CYCLES`]. Empty if no load has a latency.
    pub cycles: BTreeMap<Option<Time>, [u64; 2]>,
}

/// A function with its callees.
pub struct InclusiveRow {
    /// An index in the [`NameTables`].
    pub task: u32,
    pub function: Arc<str>,
    /// The rank's weights and the samples, each with the callees and without.
    pub weights: [u64; 2],
    pub samples: [u64; 2],
}

pub struct Cachelines {
    /// The contended lines, highest rank first.
    pub lines: Vec<Contended>,
    pub total: Traffic,
    pub dropped: Traffic,
}

/// A row. Its numbers are indexes in the [`NameTables`].
pub struct PackedRow {
    pub task: u32,
    /// The file and function of the row's largest part.
    pub named: Named,
    pub addresses: Option<Box<Addresses>>,
    pub detail: u32,
    pub amounts: Range<u32>,
    pub weight: u64,
    pub hits: u64,
}

/// What the indexes of a row stand for.
pub struct NameTables {
    pub tasks: Vec<TaskKey>,
    pub files: Vec<NamedFile>,
    pub functions: Vec<String>,
    pub details: Vec<Detail>,
}

/// The sampled DSOs that have one name.
pub struct NamedFile {
    pub name: String,
    pub build_ids: BTreeSet<BuildId>,
}

#[derive(Clone, Copy)]
pub struct Named {
    pub file: u32,
    pub function: IndexOrReason,
}

/// Who ran, where and when. What is not sorted by is left out.
pub struct TaskKey {
    pub interval: Option<Time>,
    pub comm: String,
    pub process: Option<Process>,
    pub thread: Option<Thread>,
    pub cpu: Option<Cpu>,
}

/// The part of a row's key that changes with every sample. What is not sorted by is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Addresses {
    pub pc: Option<Address>,
    pub data: Option<Address>,
    pub physical: Option<u64>,
}

impl From<()> for Addresses {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl RecordingProfile {
    /// The latency lost by a part of this table, unless samples lack the latencies to tell.
    pub fn lost_cycles(&self, counts: &Counts) -> Option<u64> {
        Some(counts.memory.known_lost_cycles()? as u64).filter(|_| !self.cycles.is_empty())
    }

    /// The stall of a part of this table, unless samples lack the latencies to tell.
    pub fn stall(&self, counts: &Counts) -> Option<Stall> {
        (counts.memory.is_timed() && !self.cycles.is_empty()).then(|| counts.memory.stall())
    }

    /// Unpacks the rows, and adds up those to which `key_of` gives the same key.
    pub fn group_by<'a, K: Ord>(&'a self, key_of: impl Fn(Line<'a>) -> K) -> Profile<K, Counts> {
        let lines = self.lines.iter().map(|row| Line(self, row));
        lines.map(|line| (key_of(line), line.counts())).collect()
    }

    /// The rows of each interval. Without intervals, all rows at once.
    pub fn intervals(&self) -> impl Iterator<Item = Vec<Line<'_>>> {
        let same_interval =
            |a: &PackedRow, b: &PackedRow| Line(self, a).interval() == Line(self, b).interval();
        self.lines
            .chunk_by(same_interval)
            .map(|lines| lines.iter().map(|it| Line(self, it)).collect())
    }
}
