//! The rows of a block's calls and counters.

use super::{Bound, Row};
use crate::{
    event::{EventId, Selected, Selection},
    model::{Count, Coverage, Scope, Status, TargetStats, ratio, share},
};

const IN_FLIGHT: &str = "calls-in-flight";
/// Up to this share, lost calls of a user function are taken to be like the others.
const LOST_TOLERATED: f64 = 0.02;

/// The row of `selected`. `None` for an event that does not exist on the block's CPU.
pub fn selected(selection: &Selection, block: &TargetStats, selected: Selected) -> Option<Row> {
    let calls = |name, count: u64, lack| {
        let row = Row::unknown(name, Scope::Total, block.status());
        if block.is_unseen() {
            return row;
        }
        Row { raw: Some(count), ..row }.with(Bound::new(count as f64, lack)).per_run(block)
    };
    match selected {
        Selected::Calls => {
            let row = calls("calls", block.calls, block.gaps());
            let observed = block.coverage.map(Coverage::share);
            let margin = row
                .count
                .and(Some(block.per_run(block.calls_margin as f64)))
                .filter(|&it| it > 0.0);
            Some(Row { observed, margin, is_thinned: block.was_detached(), ..row })
        }
        Selected::LostCalls => Some(calls("lost-calls", block.lost, Status::empty())),
        Selected::CallsInFlight => Some(match block.in_flight {
            Some(count) => calls(IN_FLIGHT, count, block.gaps()),
            None => Row::unknown(IN_FLIGHT, Scope::Total, Status::NOT_SUPPORTED),
        }),
        Selected::Event(id) => event(selection, block, id, Scope::Total),
    }
}

/// The rows of the events that are counters. `Scope::Own` has rows only once targets have nested.
pub fn events(selection: &Selection, block: &TargetStats, scope: Scope) -> Vec<Row> {
    let ids = block.counts.keys().filter(|_| scope == Scope::Total || block.shows_own);
    ids.filter_map(|&id| event(selection, block, id, scope)).collect()
}

fn event(selection: &Selection, block: &TargetStats, id: EventId, scope: Scope) -> Option<Row> {
    let counts = if scope == Scope::Own { &block.own_counts } else { &block.counts };
    let (event, count) = (&selection.events[id.0], counts.get(&id)?);
    let is_pending = block.is_running && !count.has_calls();
    let lost = share(block.lost as f64, count.due()).unwrap_or(0.0).min(1.0);
    let many_lost = Status::MANY_LOST
        .when(block.can_abandon_calls && lost > LOST_TOLERATED && !block.lacks_events());
    let status = block.status() | count.status() | many_lost | Status::IN_FLIGHT.when(is_pending);
    let mut row = Row { unit: event.unit.clone(), ..Row::unknown(&event.label, scope, status) };
    if !status.contains(Status::NOT_SUPPORTED) || count.per_call().is_some() {
        (row.running_ns, row.running) = (count.raw.running, Some(count.running()));
        // A lost call's events can be in those of a recursive call around it.
        row.observed = count.observed().map(|share| share.min(1.0 - lost));
        row.is_thinned = count.is_sampled() || block.was_detached();
    }
    let is_known = !block.is_unseen() && !block.lacks_events() && !is_pending;
    let Some(value) = count.value().filter(|_| is_known) else { return Some(row) };

    // The part of the value that is extrapolated to lost or skipped calls can be wholly wrong.
    let stood_in = (lost * count.of_ended_calls()).round();
    let skipped = share(block.calls_margin as f64, block.calls as f64).unwrap_or(0.0) * value;
    let guessed = Some(stood_in + skipped).filter(|&guessed| guessed > 0.0);
    let scale = event.unit.scale();
    let margin = count.margin().into_iter().chain(guessed).reduce(|a, b| a + b);
    row.margin = margin.map(|margin| margin.round() * scale);
    row.removed = count.removed().map(|removed| removed.times(scale));
    row.raw = Some(count.raw.count);
    if let Some((batches, per_call)) = block.batches.get(&(id, scope)).zip(count.per_call()) {
        // A batch is not scaled for the time in which the kernel had its counter off.
        let unscaled = share(
            per_call + count.removed().map_or(0.0, |it| it.per_call),
            batches.mean().unwrap_or(0.0),
        );
        let factor = unscaled.filter(|_| count.running() < 1.0).unwrap_or(1.0).max(1.0);
        row.spread = batches.margin().map(|margin| margin * factor * scale);
        row.deviation = batches
            .standard_error()
            .filter(|_| block.runs > 0)
            .and_then(|it| share(it * factor, per_call));
    }
    let others = counts.iter().filter(|(_, other)| other.excess().is_empty());
    row.ratio = ratio(event, count, &others.map(|(id, other)| (&selection.events[id.0], other)));
    Some(
        row.with(Bound {
            count: (value - if many_lost.is_empty() { 0.0 } else { stood_in }).max(0.0) * scale,
            per_call: count.per_call().map(|per_call| per_call * scale),
            lack: block.gaps() | many_lost | Status::NOT_COUNTED.when(count.lacks_calls()),
            excess: count.excess(),
        })
        .per_run(block),
    )
}

/// For each of [`events`], what interrupts took during the calls, if that was taken out of it.
pub fn interrupts(selection: &Selection, block: &TargetStats) -> Vec<Option<Row>> {
    let of = |(&id, count): (&EventId, &Count)| {
        let whole = event(selection, block, id, Scope::Total)?;
        let ((all, each), scale) = (count.interrupts(), whole.unit.scale());
        let is_shown = block.shows_interrupts && selection.events[id.0].can_count_interrupts();
        let found = whole.bound.or(whole.count.map(|count| Bound::new(count, Status::empty())));
        let row = Row {
            unit: whole.unit,
            observed: whole.observed,
            is_thinned: whole.is_thinned,
            ..Row::unknown(
                whole.event + ":interrupts",
                Scope::Total,
                whole.status - Status::BELOW_NOISE,
            )
        };
        is_shown.then(|| match found {
            Some(found) => row
                .with(Bound { count: all * scale, per_call: each.map(|it| it * scale), ..found })
                .per_run(block),
            None => row,
        })
    };
    block.counts.iter().map(of).collect()
}

/// The margin of the block's first event as a share of its mean. It stands for the drift of figures
/// that have no batches of their own.
pub(super) fn drift(selection: &Selection, block: &TargetStats) -> Option<f64> {
    events(selection, block, Scope::Total).iter().find_map(|row| share(row.spread?, row.per_call?))
}
