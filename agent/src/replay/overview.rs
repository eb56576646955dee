//! Gathers the [`Overview`] of a recording. Each part takes a pass over the file.

use std::{mem, num::NonZeroU64, ops::RangeInclusive};

use anyhow::Result;

use super::{Counted, Query, Recording, StackUse, count, latencies::latencies};
use crate::{
    base::Time,
    model::{Dimension, Intervals, Overview, Rank, Sliced, drill::Ranking},
};

/// With fewer loads in each slice, a timeline shows mostly chance.
const LOADS_IN_A_SLICE: u64 = 30;
const FEWEST_SLICES: u64 = 12;
const ANNOTATED: usize = 3;

/// Leaves `query` ready for the page's main table: without intervals, which go to the timeline, and
/// ranked by stall if the source lines are.
pub fn overview<'a>(
    mut recording: impl FnMut() -> Result<Recording<'a>>,
    query: &mut Query,
    most_slices: u64,
) -> Result<Overview> {
    let keys = mem::replace(&mut query.keys, vec![Dimension::Line, Dimension::Sym]);
    let asked = query.intervals.take();
    (query.wants_extent, query.annotated) = (true, ANNOTATED);
    let Counted { table: lines, extent, outcome } = count(recording()?, query)?;
    query.annotated = 0;
    if lines.rank == Rank::Stall {
        query.ranking = Some(Ranking::Stall);
    }

    (query.keys, query.stacks) = (vec![Dimension::Comm], Some(StackUse::Drawn));
    let stacks = outcome.header.events.have_chains().then(|| count(recording()?, query));
    let stacks = stacks.transpose()?.map(|counted| counted.table);

    (query.keys, query.stacks) = (Vec::new(), None);
    let latencies = latencies(recording()?, query)?;
    let periods = query.filter.times.clone();
    let slice = |extent| {
        let (start, end) = within(&extent, &periods).into_inner();
        let span = end.0.saturating_sub(start.0);
        let slices = (lines.total.memory.load_records() / LOADS_IN_A_SLICE)
            .clamp(FEWEST_SLICES, most_slices);
        let nanoseconds = match asked {
            Some(Intervals { nanoseconds, .. }) => {
                nanoseconds.saturating_mul(one_more(span / nanoseconds / most_slices))
            }
            None => one_more(span / slices),
        };
        let intervals = Intervals { start, nanoseconds };
        query.intervals = Some(intervals);
        let table = count(recording()?, query)?.table;
        anyhow::Ok(Sliced { table, intervals, end, periods: periods.clone() })
    };
    let timeline = extent.map(slice).transpose()?;
    (query.keys, query.intervals) = (keys, None);
    Ok(Overview { lines, stacks, timeline, latencies })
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
