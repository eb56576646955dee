//! The rows of `--hist`, and its bar chart.

use std::{
    fmt::{self, Write},
    ops::Range,
};

use super::{
    rows::Row,
    text::{INDENT, number, percent},
};
use crate::{
    event::{Selection, Unit},
    profile::{Bias, Block, Bucket, Count, Histogram, Scope, Status},
};

const PERCENTILES: [(&str, f64); 3] = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99)];
/// With fewer, p99 is the maximum of a sample that may well lack the slow calls.
const ENOUGH_FOR_PERCENTILES: u64 = 100;
const MOST_BARS: usize = 12;
const LONGEST_BAR: f64 = 40.0;

/// A block's histogram, and what it is of.
pub struct HistogramView<'a> {
    histogram: &'a Histogram,
    label: String,
    unit: Unit,
    status: Status,
    observed: Option<f64>,
    /// What was taken out of each call.
    removed: Bias,
    /// See [`Block::stretch`].
    stretch: f64,
}

impl<'a> HistogramView<'a> {
    pub fn of(selection: &Selection, block: &'a Block) -> Option<Self> {
        let histogram = block
            .histogram
            .as_ref()
            .filter(|_| block.gaps().is_empty() && !block.lacks_events())?;
        let events = selection.histogram.iter().map(|id| &selection.events[id.0]);
        let counts = || selection.histogram.iter().filter_map(|id| block.counts.get(id));
        let is_partial = counts().any(|count| count.observed().is_some_and(|share| share < 1.0));
        // These two are about the mean.
        let mut status = counts().map(Count::status).collect::<Status>()
            - (Status::BELOW_NOISE | Status::FEW_SAMPLES);
        status += block.status() | histogram.status;
        status +=
            Status::FEW_SAMPLES.when(is_partial && histogram.observed() < ENOUGH_FOR_PERCENTILES);
        let mut removed = Bias::default();
        counts().filter_map(Count::removed).for_each(|bias| removed += bias);
        Some(Self {
            removed,
            histogram,
            // perf's formats would round a call's time away in milliseconds.
            unit: match &events.clone().next()?.unit {
                Unit::Clock => Unit::Scaled { name: "ns".to_owned(), scale: 1.0 },
                unit => unit.clone(),
            },
            label: events.map(|event| &*event.label).collect::<Vec<_>>().join("+"),
            status,
            observed: counts().find_map(Count::observed),
            stretch: block.stretch().unwrap_or(1.0),
        })
    }

    /// Each figure's name, and its value if any call was measured.
    fn figures(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        let percentiles = PERCENTILES.map(|(name, share)| (name, self.histogram.percentile(share)));
        let all = percentiles.into_iter().chain([("max", self.histogram.largest())]);
        all.map(|(name, value)| (name, value.map(|value| value.round() * self.unit.scale())))
    }

    /// A call that read less than the probes' cost is in the first bucket too.
    fn is_below_noise(&self, value: f64) -> bool {
        let Bias { per_call, noise } = self.removed.times(self.unit.scale());
        value <= noise && (noise > 0.0 || per_call > 0.0)
    }

    pub fn rows(&self) -> Vec<Row> {
        let row = |name: &str| Row {
            observed: self.observed,
            ..Row::unknown(format!("{name}-{}", self.label), Scope::Total, self.status)
        };
        let no_calls = Status::NO_CALLS.when(self.observed.is_none() && self.status.is_empty());
        let figures = self.figures().map(|(name, count)| {
            let status = self.status
                | no_calls.when(count.is_none())
                | Status::BELOW_NOISE.when(count.is_some_and(|count| self.is_below_noise(count)));
            Row { count, unit: self.unit.clone(), status, ..row(name) }
        });
        let buckets = self.histogram.buckets().map(|(values, bucket)| Row {
            count: Some((bucket.calls * self.stretch).round()),
            raw: Some(bucket.observed),
            bucket: Some(
                values.start as f64 * self.unit.scale()..values.end as f64 * self.unit.scale(),
            ),
            ..row("hist")
        });
        figures.chain(buckets).collect()
    }

    /// `shown` is the status that the block's heading has told already.
    pub fn render(&self, out: &mut String, shown: Status) -> fmt::Result {
        let figures: Option<Vec<_>> = self
            .figures()
            .map(|(name, value)| Some(format!("{name} {}", number(value?))))
            .collect();
        let Some(figures) = figures else { return Ok(()) };
        let is_faint = self.figures().filter_map(|it| it.1).any(|value| self.is_below_noise(value));
        let doubts = (self.status - shown) | Status::BELOW_NOISE.when(is_faint);
        let doubts = if doubts.is_empty() { String::new() } else { format!("  ({doubts})") };
        writeln!(out, "{INDENT}{} per call    {}{doubts}", self.label, figures.join("    "))?;

        let bars = self.bars();
        let tallest = bars.iter().map(|bar| bar.2).fold(0.0, f64::max);
        for (low, high, calls) in bars {
            let [low, high] = [low, high - 1].map(|value| number(value as f64 * self.unit.scale()));
            let values = if low == high { low } else { format!("{low} to {high}") };
            let (count, share) =
                (number((calls * self.stretch).round()), percent(calls / self.histogram.calls()));
            let bar = "#".repeat((LONGEST_BAR * calls / tallest).ceil() as usize);
            writeln!(out, "{INDENT}{values:>30} {count:>13} {share:>7}  {bar}")?;
        }
        Ok(())
    }

    /// The start, end and calls of each. Neighbours are joined, twice as many each time, until the
    /// chart is short. Values that no call had get no bar.
    fn bars(&self) -> Vec<(u64, u64, f64)> {
        let buckets: Vec<_> = self.histogram.buckets().collect();
        let joined = |shift: u32| {
            let key = |start| agent_common::bucket_of(start) >> shift;
            let groups = buckets.chunk_by(|(a, _), (b, _)| key(a.start) == key(b.start));
            let bar = |group: &[(Range<u64>, Bucket)]| {
                let calls = group.iter().map(|(_, bucket)| bucket.calls).sum();
                (group[0].0.start, group[group.len() - 1].0.end, calls)
            };
            groups.map(bar).collect::<Vec<_>>()
        };
        (0..usize::BITS).map(joined).find(|bars| bars.len() <= MOST_BARS).unwrap_or_default()
    }
}
