//! The measures of a *block* (one target, on one CPU or all) as the rows that every format prints.
//! What is unknown, and why, is decided here.

mod breakdowns;
pub mod cachelines;
mod callers;
mod counters;
mod histogram;
mod memory;
mod row;
mod time;

pub use callers::CallersView;
pub use counters::{events, interrupts, selected};
pub use histogram::{HistogramView, histogram};
pub use memory::{MemoryView, memory};
pub use row::{Bound, Row};
pub use time::{TimePart, TimeView};

use super::{Report, Scope, TargetStats};
use crate::event::{Selected, Selection};

/// All the rows of one of the report's blocks.
pub fn all(selection: &Selection, report: &Report, block: &TargetStats) -> Vec<Row> {
    let in_flight = block.in_flight.map(|_| Selected::CallsInFlight);
    let calls = [Selected::Calls, Selected::LostCalls].into_iter().chain(in_flight);
    calls
        .filter_map(|row| selected(selection, block, row))
        .chain(events(selection, block, Scope::Total))
        .chain(events(selection, block, Scope::Own))
        .chain(interrupts(selection, block).into_iter().flatten())
        .chain(CallersView::of(selection, block).rows())
        .chain(histogram(selection, block))
        .chain(memory(block))
        .chain(breakdowns::rows(report, block))
        .chain(TimeView::of(block).into_iter().flat_map(TimeView::rows))
        .collect()
}
