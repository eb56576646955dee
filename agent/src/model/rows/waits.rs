//! The rows that divide wall time by what the calls' threads did in it.

use agent_common::threads::Wait;

use super::{Row, counters};
use crate::{
    event::{Selected, Selection},
    model::{Status, TargetStats},
};

/// The first is what is left when each [`Wait`] is taken out.
pub const WAIT_NAMES: [&str; 4] = ["running", "interrupted", "runnable", "blocked"];

/// A row for each of [`WAIT_NAMES`], if slow calls are kept. They cover the calls that have ended.
pub fn waits(selection: &Selection, block: &TargetStats) -> Vec<Row> {
    let Some((ranking, waits)) = selection.ranking.as_ref().zip(block.waits) else {
        return Vec::new();
    };
    let Some(wall) = counters::selected(selection, block, Selected::Event(ranking.wall)) else {
        return Vec::new();
    };
    let [interrupted, runnable, blocked] =
        Wait::ALL.map(|wait| wall.per_call.and(waits.per_call(wait)));
    let waited: Option<f64> = [interrupted, runnable, blocked].into_iter().sum();
    let running = wall.per_call.zip(waited).map(|(wall, waited)| (wall - waited).max(0.0));
    let noise = wall.removed.map_or(0.0, |it| it.noise);
    let row = |(name, per_call): (&str, Option<f64>)| {
        let is_rest = name == WAIT_NAMES[0];
        let is_faint = is_rest && noise > 0.0 && per_call.is_some_and(|it| it <= noise);
        let status = (wall.status - Status::BELOW_NOISE) | Status::BELOW_NOISE.when(is_faint);
        Row {
            count: wall.count.and(
                per_call
                    .map(|it| block.per_run((it * waits.calls).round()))
                    .or(wall.count.filter(|&it| it == 0.0)),
            ),
            per_call,
            unit: wall.unit.clone(),
            observed: wall.observed,
            is_thinned: wall.is_thinned,
            margin: wall.margin,
            spread: per_call.and(wall.spread),
            removed: wall.removed.filter(|_| is_rest),
            ..Row::unknown(format!("time-{name}"), wall.scope, status)
        }
    };
    WAIT_NAMES.into_iter().zip([running, interrupted, runnable, blocked]).map(row).collect()
}
