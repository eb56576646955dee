//! The further passes over a recording that `report --format html` takes.

use std::{mem, num::NonZeroU64, ops::RangeInclusive};

use anyhow::Result;

use super::recording::Source;
use crate::{
    datafile::Time,
    output::html::{MOST_SLICES, Replayed, Sliced},
    profile::drill::Ranking,
    replay::{self, Counted, Intervals, Query, Rank, Recording, SortKey},
    symbol::Catalog,
};

/// With fewer loads in each slice, a timeline shows mostly chance.
const LOADS_IN_A_SLICE: u64 = 30;
const FEWEST_SLICES: u64 = 12;

/// Leaves `query` fit for the page's table. Its intervals go to the timeline, and it ranks as lines do.
pub fn replay(source: &mut Source<'_>, catalog: &Catalog, query: &mut Query) -> Result<Replayed> {
    let mut recording = || anyhow::Ok(Recording { reader: source.reader()?, catalog });
    let keys = mem::replace(&mut query.keys, vec![SortKey::Line, SortKey::Sym]);
    let asked = query.intervals.take();
    query.wants_extent = true;
    let Counted { table: lines, extent, .. } = replay::count(recording()?, query)?;

    if lines.rank == Rank::Latency {
        query.ranking = Some(Ranking::Latency);
    }

    query.keys.clear();
    let latencies = replay::latencies(recording()?, query)?;
    let periods = query.filter.times.clone();
    let slice = |extent| {
        let (start, end) = within(&extent, &periods).into_inner();
        let span = end.0.saturating_sub(start.0);
        let slices =
            (lines.total.loads() / LOADS_IN_A_SLICE).clamp(FEWEST_SLICES, MOST_SLICES as u64);
        let nanoseconds = match asked {
            Some(Intervals { nanoseconds, .. }) => {
                nanoseconds.saturating_mul(one_more(span / nanoseconds / MOST_SLICES as u64))
            }
            None => one_more(span / slices),
        };
        let intervals = Intervals { start, nanoseconds };
        query.intervals = Some(intervals);
        let table = replay::count(recording()?, query)?.table;
        anyhow::Ok(Sliced { table, intervals, end, periods: periods.clone() })
    };
    let timeline = extent.map(slice).transpose()?;
    (query.keys, query.intervals) = (keys, None);
    Ok(Replayed { lines, timeline, latencies })
}

fn one_more(number: u64) -> NonZeroU64 {
    NonZeroU64::MIN.saturating_add(number)
}

/// Without what lies before all periods, or after them.
fn within(extent: &RangeInclusive<Time>, periods: &[RangeInclusive<Time>]) -> RangeInclusive<Time> {
    let first = periods.iter().map(RangeInclusive::start).min().unwrap_or(extent.start());
    let last = periods.iter().map(RangeInclusive::end).max().unwrap_or(extent.end());
    *first.max(extent.start())..=*last.min(extent.end())
}
