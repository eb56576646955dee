//! Gives `--slowest`, `--slowest-by` and `--above` their events.

use anyhow::{Context, Result};
use jiff::SignedDuration;

use super::{CallRanking, Event, Resolver, Selection, resolve::DURATION};

#[derive(Clone, Copy)]
pub struct RankingFlags<'a> {
    pub slowest: Option<usize>,
    pub by: Option<&'a str>,
    pub above: Option<&'a str>,
}

impl Resolver<'_> {
    pub fn add_ranking(&self, selection: &mut Selection, flags: RankingFlags<'_>) -> Result<()> {
        let RankingFlags { slowest, by, above } = flags;
        let by = self.read_in_each_call(selection, by.unwrap_or(DURATION), "--slowest-by")?;
        let wall = self.read_in_each_call(selection, DURATION, "--slowest")?[0];
        let event = &selection.events[by[0].0];
        let above = above.map(|text| threshold(text.trim(), event)).transpose()?;
        selection.ranking = Some(CallRanking { by, wall, slowest, above });
        Ok(())
    }
}

/// A threshold in the event's own counts.
fn threshold(text: &str, event: &Event) -> Result<f64> {
    if event.unit.name() == "ns" {
        // A bare number could mean perf's milliseconds, or the nanoseconds that are printed.
        let time = text.parse::<SignedDuration>().ok().filter(|time| !time.is_negative());
        return Ok(time
            .context("give --above a time with its unit, such as 10ms, 1.5s or 250us")?
            .as_nanos() as f64);
    }
    let count = text.replace('_', "").parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
    Ok(count.with_context(|| {
        format!("give --above a number of {}, such as 50000 or 2e6", event.label)
    })? / event.unit.scale())
}
