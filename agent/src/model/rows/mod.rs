//! The measures of a *block* (one target, on one CPU or all) as the rows that every format prints.
//! What is unknown, and why, is decided here.

mod breakdowns;
pub mod cachelines;
mod counters;
mod histogram;
mod memory;
mod metrics;
mod parts;
mod row;
mod slow_calls;
mod time;
mod waits;

pub use counters::{events, interrupts, selected};
pub use histogram::{HistogramView, histogram};
pub use memory::{MemoryView, memory};
pub use metrics::{METRIC_PREFIX, metrics};
pub use parts::PartsView;
pub use row::{Bound, Row, RowDetail};
pub use slow_calls::{CallView, SlowCallsView};
pub use time::{TimePart, TimeView};
pub use waits::{WAIT_NAMES, waits};

use super::{Report, Scope, TargetStats, share};
use crate::event::{Selected, Selection};

/// All the rows of one of the report's blocks.
pub fn all(selection: &Selection, report: &Report, block: &TargetStats) -> Vec<Row> {
    let in_flight = block.in_flight.map(|_| Selected::CallsInFlight);
    let calls = [Selected::Calls, Selected::LostCalls].into_iter().chain(in_flight);
    let sampled = memory(block).into_iter().chain(breakdowns::rows(report, block));
    let sampled = sampled.chain(TimeView::of(block).into_iter().flat_map(TimeView::rows));
    let drift = counters::drift(selection, block);
    let with_spread = |row: Row| {
        let error = row.margin.zip(row.count).and_then(|(margin, count)| share(margin, count));
        let spread = error
            .zip(drift)
            .zip(row.per_call.or(row.count))
            .map(|((error, drift), value)| value * error.hypot(drift));
        Row { spread, ..row }
    };
    calls
        .filter_map(|row| selected(selection, block, row))
        .chain(events(selection, block, Scope::Total))
        .chain(events(selection, block, Scope::Own))
        .chain(interrupts(selection, block).into_iter().flatten())
        .chain(waits(selection, block))
        .chain(metrics(selection, block))
        .chain(PartsView::of(selection, block).rows())
        .chain(SlowCallsView::of(selection, block).into_iter().flat_map(SlowCallsView::rows))
        .chain(histogram(selection, block))
        .chain(sampled.map(with_spread))
        .collect()
}
