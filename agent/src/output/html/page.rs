//! What a page says. All its text is raw, and is escaped when it is drawn.

use std::ops::Range;

use super::timeline::Timeline;
use crate::{
    model::{Latencies, MemoryStats},
    output::table::Table,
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
    pub total: MemoryStats,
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
    pub total: MemoryStats,
    /// The rows, highest rank first.
    pub entries: Section<Vec<Entry>>,
    pub left_out: usize,
}

pub struct Entry {
    pub name: String,
    pub detail: String,
    pub weight: Option<f64>,
    pub memory: MemoryStats,
}
