//! Gathers the [`Overview`] of a recording and its rows, in one reading of the file.

use std::{num::NonZeroU64, ops::RangeInclusive};

use anyhow::Result;

use super::{
    Counted, Machine, Query, Recording, ReplayContext, StackUse,
    count::{check_header, counter_for},
    each_piece,
    loads::LoadCounter,
    replay,
};
use crate::{
    base::Time,
    model::{Dimension, Intervals, Overview, Rank, Sliced, drill::Ranking},
};

/// With fewer loads in each slice, a timeline shows mostly chance.
const LOADS_IN_A_SLICE: u64 = 30;
const FEWEST_SLICES: u64 = 12;
const ANNOTATED: usize = 3;

/// The rows have no intervals, which go to the timeline, and are ranked by stall if the source lines are.
pub fn overview(
    recording: Recording<'_>,
    mut query: Query,
    most_slices: u64,
) -> Result<(Overview, Counted)> {
    let (asked, loader) = (query.intervals.take(), recording.loader);
    let of_loads = Query { keys: Vec::new(), ..query.clone() };
    let by_line = Query {
        keys: vec![Dimension::Line, Dimension::Sym],
        annotated: ANNOTATED,
        ..query.clone()
    };
    let mut by_stack =
        Query { keys: vec![Dimension::Comm], stacks: Some(StackUse::Drawn), ..query.clone() };
    query.wants_extent = true;

    let [rows, lines, stacks] = [&query, &by_line, &by_stack].map(counter_for);
    let (loads, machine) =
        (LoadCounter::new(asked), Machine::with_data_if(query.has(Dimension::Data)));
    let (header, trouble, mut machine) = replay(recording, Some(machine), |context, batch| {
        check_header(&query, context.header)?;
        Ok(each_piece(batch, |piece| {
            if context.header.events.have_chains() {
                stacks.count(context, &by_stack, piece);
            }
            if piece.ring().is_some() || context.header.events.have_data_sources() {
                loads.count(context, &of_loads, piece);
            }
            rows.count(context, &query, piece);
            lines.count(context, &by_line, piece)
        }))
    })?;
    machine.keep_only_names();

    let context = ReplayContext { header: &header, machine: &machine, loader };
    let lines = lines.finish(context, &by_line)?.table;
    if lines.rank == Rank::Stall {
        (query.ranking, by_stack.ranking) = (Some(Ranking::Stall), Some(Ranking::Stall));
    }
    let stacks = header.events.have_chains().then(|| stacks.finish(context, &by_stack));
    let stacks = stacks.transpose()?.map(|tallied| tallied.table);
    let (rows, (latencies, bins)) = (rows.finish(context, &query)?, loads.finish());
    let timeline = rows.extent.as_ref().map(|extent| {
        let periods = query.filter.times.clone();
        let (start, end) = within(extent, &periods).into_inner();
        let span = end.0.saturating_sub(start.0);
        let slices = (lines.total.memory.load_records() / LOADS_IN_A_SLICE)
            .clamp(FEWEST_SLICES, most_slices);
        let nanoseconds = match asked {
            Some(Intervals { nanoseconds, .. }) => {
                nanoseconds.saturating_mul(one_more(span / nanoseconds / most_slices))
            }
            None => one_more(span / slices),
        };
        let (intervals, loads) = bins.sliced(Intervals { start, nanoseconds });
        Sliced { loads, intervals, end, periods }
    });
    Ok((
        Overview { lines, stacks, timeline, latencies },
        rows.counted(&query, (header, trouble), &machine)?,
    ))
}

fn one_more(number: u64) -> NonZeroU64 {
    NonZeroU64::MIN.saturating_add(number)
}

/// `extent`, without what lies before the first period or after the last.
fn within(extent: &RangeInclusive<Time>, periods: &[RangeInclusive<Time>]) -> RangeInclusive<Time> {
    let first = periods.iter().map(RangeInclusive::start).min().unwrap_or(extent.start());
    let last = periods.iter().map(RangeInclusive::end).max().unwrap_or(extent.end());
    *first.max(extent.start())..=*last.min(extent.end())
}
