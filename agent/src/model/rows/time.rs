//! The rows of a target's time, as samples of cycles or of a timer divide it.

use super::{MemoryView, Row};
use crate::model::{Dimension, MemoryStats, Scope, TargetStats, drill::Breakdown, share};

pub struct TimeView<'a>(pub MemoryView<'a>);

/// A function, line or stack within a target.
pub struct TimePart {
    pub name: String,
    pub share: Option<f64>,
    pub row: Row,
}

impl<'a> TimeView<'a> {
    /// `None` unless time was sampled.
    pub fn of(block: &'a TargetStats) -> Option<Self> {
        Some(Self(MemoryView { block, memory: block.time.as_deref()?, scope: Scope::Total }))
    }

    pub fn whole(&self) -> Row {
        self.row(&self.0.memory.total)
    }

    pub fn keys(&self) -> impl Iterator<Item = Dimension> {
        self.0.memory.breakdowns.keys().copied()
    }

    /// The largest first. There are none if the probes' own time cannot be told from the target's.
    pub fn parts(&self, key: Dimension) -> Vec<TimePart> {
        let memory = self.0.memory;
        let breakdown = memory.breakdowns.get(&key).filter(|_| !self.0.is_unknown());
        let part = |(name, stats): (String, MemoryStats)| TimePart {
            share: share(stats.all.operations, memory.total.all.operations),
            row: Row { part: Some((key.name().to_owned(), name.clone())), ..self.row(&stats) },
            name,
        };
        breakdown.into_iter().flat_map(Breakdown::ranked).map(part).collect()
    }

    fn row(&self, stats: &MemoryStats) -> Row {
        let source = self.0.memory.source;
        let row =
            self.0.estimate(format!("sampled-{source}"), &stats.all, &self.0.memory.total.all);
        Row { unit: source.unit(), count: row.count.map(f64::round), ..row }
    }

    pub(super) fn rows(self) -> Vec<Row> {
        let parts = self.keys().flat_map(|key| self.parts(key)).map(|part| part.row);
        [self.whole()].into_iter().chain(parts).collect()
    }
}
