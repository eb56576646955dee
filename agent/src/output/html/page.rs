//! What a page says. All its text is raw, and is escaped when it is drawn.

use std::ops::Range;

use super::timeline::Timeline;
use crate::{
    model::{Counts, Latencies, MemoryStats, SpeEvent, share},
    output::table::{ByLevel, Table},
    spe::Level,
};

/// A part of the page, or why it has nothing to show.
pub type Section<T> = Result<T, String>;

pub struct Page {
    pub command: &'static str,
    pub title: String,
    /// Short phrases that go under the title.
    pub summary: Vec<String>,
    pub losses: String,
    pub has_losses: bool,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    /// The table of targets, if the run has several.
    pub targets: Option<Table>,
    pub subjects: Vec<Subject>,
    pub facts: Vec<(String, String)>,
}

/// A recording, or one target of a run.
#[derive(Default)]
pub struct Subject {
    /// `None` if the name is the page's title.
    pub name: Option<String>,
    pub doubts: Vec<String>,
    pub tiles: Vec<Tile>,
    pub counters: Option<Table>,
    pub calls: Option<Distribution>,
    pub memory: Option<Section<Memory>>,
    pub rankings: Vec<Ranking>,
    /// The tables of `--by caller` and `--by cacheline`, each under its title.
    pub tables: Vec<(&'static str, Section<Vec<Table>>)>,
}

/// A headline figure.
pub struct Tile {
    pub label: &'static str,
    /// `None` if the figure is unknown.
    pub value: Option<String>,
    pub remark: String,
}

/// The distribution of one event's count per call.
pub struct Distribution {
    pub event: String,
    pub percentiles: String,
    pub bars: Section<Vec<Bar>>,
}

/// A histogram's bucket.
pub struct Bar {
    pub values: Range<f64>,
    pub count: f64,
}

pub struct Memory {
    /// What the numbers of loads count: "sampled loads" or "estimated loads".
    pub unit: &'static str,
    pub total: Usage,
    pub timeline: Section<Timeline>,
    /// What the timeline leaves out.
    pub timeline_remark: String,
    pub latencies: Latencies,
}

pub struct Ranking {
    pub title: String,
    /// The heading of the column of names, such as "Function".
    pub noun: &'static str,
    /// What the entries' `weight` is a share of. `None` if they are ranked by the latency lost.
    pub weight: Option<String>,
    pub total: Usage,
    /// The rows, highest rank first.
    pub entries: Section<Vec<Entry>>,
    pub left_out: usize,
}

pub struct Entry {
    pub name: String,
    pub detail: String,
    pub weight: Option<f64>,
    pub usage: Usage,
}

/// The sampled operations of a row or of a total, from a live run or a recording.
#[derive(Clone, Default)]
pub struct Usage {
    pub samples: u64,
    pub loads: ByLevel<f64>,
    pub latencies: ByLevel<Option<f64>>,
    pub mean_latency: Option<f64>,
    pub tlb_misses: f64,
    pub lost_cycles: Option<f64>,
}

impl Usage {
    pub fn at(&self, level: Level) -> f64 {
        self.loads[level as usize]
    }

    pub fn all_loads(&self) -> f64 {
        self.loads.iter().sum()
    }

    /// The levels that have loads.
    pub fn levels(&self) -> impl Iterator<Item = Level> + Clone {
        Level::ALL.into_iter().filter(|&level| self.at(level) > 0.0)
    }

    /// The share of loads that missed L1, among those whose level is known.
    pub fn missed_l1(&self) -> Option<f64> {
        let missed = self.levels().filter(|level| level.missed_l1()).map(|level| self.at(level));
        let missed = missed.fold(0.0, |sum, loads| sum + loads);
        share(missed, missed + self.at(Level::L1))
    }

    pub fn share_of_lost(&self, total: &Self) -> Option<f64> {
        share(self.lost_cycles?, total.lost_cycles?)
    }
}

impl From<&Counts> for Usage {
    fn from(counts: &Counts) -> Self {
        Self {
            samples: counts.records + counts.samples(),
            loads: Level::ALL.map(|level| counts.at(level) as f64),
            latencies: Level::ALL.map(|level| counts.mean_latency(|it| it == level)),
            mean_latency: counts.mean_latency(|_| true),
            tlb_misses: counts.of_event(SpeEvent::TLB_MISS) as f64,
            lost_cycles: counts.known_lost_cycles().map(|cycles| cycles as f64),
        }
    }
}

impl From<&MemoryStats> for Usage {
    fn from(mix: &MemoryStats) -> Self {
        Self {
            samples: mix.all.records,
            loads: Level::ALL.map(|level| mix.at(level).all.operations),
            latencies: Level::ALL.map(|level| mix.at(level).mean_latency()),
            mean_latency: mix.loads(|_| true).mean_latency(),
            tlb_misses: mix.tlb_misses.operations,
            lost_cycles: mix.known_lost_cycles(),
        }
    }
}
