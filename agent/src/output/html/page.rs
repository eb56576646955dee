//! What a page says. All its text is raw, and is escaped when it is drawn.

use std::ops::Range;

use super::timeline::Timeline;
use crate::{
    model::{Latencies, MemoryStats},
    output::table::Table,
};

/// A part of the page, or why it has nothing to show.
pub type PageSection<T> = Result<T, String>;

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
    pub subjects: Vec<PageSubject>,
    pub facts: Vec<(String, String)>,
}

/// A recording, or one target of a run.
#[derive(Default)]
pub struct PageSubject {
    /// `None` if the name is the page's title.
    pub name: Option<String>,
    pub doubts: Vec<String>,
    pub tiles: Vec<Tile>,
    pub counters: Option<Table>,
    pub calls: Option<PageHistogram>,
    pub memory: Option<PageSection<MemorySection>>,
    pub rankings: Vec<RankingSection>,
    /// Annotated functions, whose rows keep their order.
    pub listings: Vec<Table>,
    /// Unlike the rest, it is drawn and escaped already.
    pub flame_graph: Option<maud::Markup>,
    /// The tables of metrics, slow calls and `--by`, each under its title.
    pub tables: Vec<(&'static str, PageSection<Vec<Table>>)>,
}

/// A headline figure.
pub struct Tile {
    pub label: &'static str,
    /// `None` if the figure is unknown.
    pub value: Option<String>,
    pub remark: String,
}

/// The distribution of one event's count per call.
pub struct PageHistogram {
    pub event: String,
    pub percentiles: String,
    pub bars: PageSection<Vec<Bar>>,
}

/// A histogram's bucket.
pub struct Bar {
    pub values: Range<f64>,
    pub count: f64,
}

pub struct MemorySection {
    /// What the numbers of loads count: "sampled loads" or "estimated loads".
    pub unit: &'static str,
    pub total: MemoryStats,
    pub timeline: PageSection<Timeline>,
    /// What the timeline leaves out.
    pub timeline_remark: String,
    pub latencies: Latencies,
}

pub struct RankingSection {
    pub title: String,
    /// The heading of the column of names, such as "Function".
    pub noun: &'static str,
    /// What the entries' `weight` is a share of. `None` if they are ranked by their stall.
    pub weight: Option<String>,
    pub total: MemoryStats,
    /// The rows, highest rank first.
    pub entries: PageSection<Vec<RankedItem>>,
    pub left_out: usize,
}

pub struct RankedItem {
    pub name: String,
    pub detail: String,
    pub weight: Option<f64>,
    pub memory: MemoryStats,
}
