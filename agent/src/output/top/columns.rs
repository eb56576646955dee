//! The columns of the table: what each holds, and which of them fit.

use super::{
    bar,
    board::{TopBoard, TopEntry},
    cells,
    figures::{Figure, compact},
};
use crate::{
    model::{Event, EventId, Scope, Selected, Unit},
    output::{table::Cell, text_style::percent},
};

/// The width of a compact figure with its `~` or `<`.
const FIGURE_WIDTH: usize = 7;
const WIDEST_EVENT: usize = 20;
const NARROWEST_NAME: usize = 20;
const WIDEST_NAME: usize = 60;

/// The table's columns, from left to right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopColumn {
    Target,
    Cost,
    Calls,
    PerCall(EventId),
    Observed,
    Trend,
    Levels,
    Status,
}

impl TopColumn {
    /// The columns that the board has data for, the most telling first.
    fn by_worth(board: &TopBoard) -> Vec<Self> {
        let mut events = (0..board.events.events.len()).map(EventId).map(Self::PerCall);
        let mut columns = vec![Self::Cost, Self::Calls];
        columns.extend(events.next());
        columns.extend(board.has_spe().then_some(Self::Levels));
        columns.push(Self::Trend);
        columns.extend(events.chain([Self::Observed, Self::Status]));
        columns
    }

    pub fn sortable(board: &TopBoard) -> Vec<Self> {
        let mut columns = Self::by_worth(board);
        columns.retain(|column| ![Self::Trend, Self::Status].contains(column));
        columns.push(Self::Target);
        columns.sort();
        columns
    }

    /// The columns that fit with a blank before each, and their widths. `sort` is dropped last.
    pub fn fitting(board: &TopBoard, sort: Self, width: usize) -> Vec<(Self, usize)> {
        let labels = board.entries.iter().map(|entry| cells::width(&entry.label.to_string()));
        let longest = labels.max().unwrap_or(0).clamp(NARROWEST_NAME, WIDEST_NAME);
        let name = NARROWEST_NAME.min(width * 3 / 5);
        let mut left = width.saturating_sub(name + 1);
        let mut wanted = Self::by_worth(board);
        wanted.sort_by_key(|&column| column != sort);
        let mut fitting = Vec::new();
        for column in wanted {
            let cells = column.narrowest(board);
            let Some(rest) = left.checked_sub(cells + 1) else { break };
            fitting.push((column, cells));
            left = rest;
        }
        fitting.push((Self::Target, name));
        fitting.sort();
        for (column, widest) in
            [(Self::Target, longest), (Self::Levels, 21), (Self::Trend, 20), (Self::Status, width)]
        {
            if let Some((_, cells)) = fitting.iter_mut().find(|(shown, _)| *shown == column) {
                let more = left.min(widest.saturating_sub(*cells));
                (*cells, left) = (*cells + more, left - more);
            }
        }
        fitting
    }

    fn narrowest(self, board: &TopBoard) -> usize {
        match self {
            Self::Trend => 8,
            Self::Levels => 11,
            Self::Status => 20,
            _ => {
                let [upper, lower] = self.heading(board).map(|line| cells::width(&line));
                // The lower line needs a cell for the sort arrow.
                upper.max(lower + 1).clamp(FIGURE_WIDTH, WIDEST_EVENT)
            }
        }
    }

    pub fn heading(self, board: &TopBoard) -> [String; 2] {
        let events = &board.events.events;
        let of =
            |event: &Event, each| [event.label.clone(), format!("{}/{each}", event.unit.name())];
        let words = match (self, events.first()) {
            (Self::Target, _) => ["", "target"],
            (Self::Cost, Some(event)) if event.unit == Unit::Clock => ["share", "of a CPU"],
            (Self::Cost, Some(event)) => return of(event, "s"),
            (Self::Cost | Self::Calls, _) => ["calls", "/s"],
            (Self::PerCall(id), _) => return of(&events[id.0], "call"),
            (Self::Observed, _) => ["calls", "observed"],
            (Self::Trend, _) => ["", "trend"],
            (Self::Levels, _) => [" loads", " by level"],
            (Self::Status, _) => ["", "status"],
        };
        words.map(String::from)
    }

    pub fn is_numeric(self) -> bool {
        Self::Target < self && self < Self::Trend
    }

    /// The figure by which this column sorts `entry`.
    pub fn figure(self, entry: &TopEntry, board: &TopBoard) -> Figure {
        let Some(last) = &entry.last else { return Figure::Unknown };
        match self {
            Self::Cost => last.cost(&board.events),
            Self::Calls => last.rate(&board.events, Selected::Calls),
            Self::PerCall(id) => last.per_call(&board.events, id),
            Self::Observed => last.observed(),
            Self::Levels => last.stall(),
            Self::Target | Self::Trend | Self::Status => Figure::Unknown,
        }
    }

    pub fn cell(self, entry: &TopEntry, board: &TopBoard, width: usize) -> Cell {
        let figure = |format: fn(f64) -> String| {
            let figure = self.figure(entry, board);
            let text = figure.text(format);
            if let Some(value) = figure.value() {
                Cell::Number(value, text)
            } else {
                Cell::Text(text)
            }
        };
        let is_time = board.events.events.first().is_some_and(|event| event.unit == Unit::Clock);
        match self {
            Self::Target => Cell::Name(entry.label.to_string(), String::new()),
            Self::Cost if is_time => figure(|nanoseconds| percent(nanoseconds / 1e9)),
            Self::Cost | Self::Calls | Self::PerCall(_) => figure(compact),
            Self::Observed => figure(percent),
            Self::Trend => Cell::Text(bar::trend(&entry.trend, width)),
            Self::Levels => levels(entry),
            Self::Status if entry.status().is_empty() => Cell::Text(String::new()),
            Self::Status => Cell::Text(entry.status().to_string()),
        }
    }
}

fn levels(entry: &TopEntry) -> Cell {
    let Some(view) = entry.last.as_ref().and_then(|last| last.memory(Scope::Total)) else {
        return Cell::Text(" ?".to_owned());
    };
    let stats = view.memory.stats(view.scope);
    let loads = stats.loads(|_| true).all;
    let is_firm = loads.records == 0 || view.status(&loads).is_empty();
    if is_firm { Cell::Bar(stats.by_level()) } else { Cell::RoughBar(stats.by_level()) }
}
