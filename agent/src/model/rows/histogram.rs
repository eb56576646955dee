//! The rows of `--hist`.

use super::{Bound, Row, counters};
use crate::{
    event::{Selected, Selection, Unit},
    model::{Bias, Bucket, CONFIDENCE, Count, Histogram, Scope, Status, TargetStats, share},
};

const PERCENTILES: [(&str, f64); 3] = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99)];
/// With fewer calls, p99 is the maximum of a sample that may well lack the slow calls.
const ENOUGH_FOR_PERCENTILES: u64 = 100;

/// A target's histogram, and the event that it is of.
pub struct HistogramView<'a> {
    pub histogram: &'a Histogram,
    pub label: String,
    pub unit: Unit,
    pub status: Status,
    /// The event's row, which has the share of the calls that were measured.
    event: Row,
    /// The probes' cost that was subtracted from each call.
    pub removed: Bias,
    /// The reasons for which the buckets lack calls.
    lack: Status,
    runs: f64,
}

impl<'a> HistogramView<'a> {
    /// `None` without a histogram, or if the calls' values are known to be wrong.
    pub fn of(selection: &Selection, block: &'a TargetStats) -> Option<Self> {
        let histogram = block.histogram.as_ref()?;
        let events = selection.histogram.iter().map(|id| &selection.events[id.0]);
        let counts = || selection.histogram.iter().filter_map(|id| block.counts.get(id));
        let is_discarded = |count: &Count| count.value().is_none() && count.raw.running > 0;
        let is_wrong = histogram.observed() > 0
            && counts().any(|count| !count.excess().is_empty() || is_discarded(count));
        let has_false_pairs = histogram.status.contains(Status::SKIPPED_PROBES);
        if is_wrong || has_false_pairs || block.is_unseen() || block.lacks_events() {
            return None;
        }
        let row = |&id| counters::selected(selection, block, Selected::Event(id));
        let event =
            selection.histogram.iter().filter_map(row).max_by_key(|it| it.observed.is_some())?;
        let is_partial = counts().any(|count| count.observed().is_some_and(|share| share < 1.0));
        // The statuses that are removed here are about the mean, and not the distribution.
        let mut status = (counts().map(Count::status).collect::<Status>() | event.status)
            - (Status::BELOW_NOISE | Status::FEW_SAMPLES | Status::IN_FLIGHT);
        status += histogram.status;
        status +=
            Status::FEW_SAMPLES.when(is_partial && histogram.observed() < ENOUGH_FOR_PERCENTILES);
        let mut removed = Bias::default();
        counts().filter_map(Count::removed).for_each(|bias| removed += bias);
        Some(Self {
            removed,
            runs: block.runs.max(1).into(),
            histogram,
            // perf's formats would round a call's time away in milliseconds.
            unit: match &events.clone().next()?.unit {
                Unit::Clock => Unit::Scaled { name: "ns".to_owned(), scale: 1.0 },
                unit => unit.clone(),
            },
            label: events.map(|event| &*event.label).collect::<Vec<_>>().join("+"),
            status,
            lack: event.bound.map_or(Status::empty(), |bound| bound.lack),
            event,
        })
    }

    /// Each figure's name, and its value if any call was measured. They are the first rows.
    pub fn figures(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        let percentiles = PERCENTILES.map(|(name, share)| (name, self.histogram.percentile(share)));
        let all = percentiles.into_iter().chain([("max", self.histogram.largest())]);
        all.map(|(name, value)| (name, value.map(|value| value.round() * self.unit.scale())))
    }

    /// A call that read less than the probes' cost is in the first bucket too.
    pub fn is_below_noise(&self, value: f64) -> bool {
        let Bias { per_call, noise } = self.removed.times(self.unit.scale());
        value <= noise && (noise > 0.0 || per_call > 0.0)
    }

    /// How far a call's value can be off, if that is worth saying.
    pub fn margin(&self) -> Option<f64> {
        Some(self.histogram.margin.ceil() * self.unit.scale()).filter(|&margin| margin > 0.0)
    }

    /// The margin of a percentile: that of its rank, the drift of the mean, and the noise of each call.
    fn spread_at(&self, rank: f64) -> Option<f64> {
        let value = self.histogram.percentile(rank)?;
        let off = CONFIDENCE * (rank * (1.0 - rank) / self.histogram.observed() as f64).sqrt();
        let [low, high] =
            [rank - off, rank + off].map(|it| self.histogram.percentile(it).filter(|_| it < 1.0));
        let drift = share(self.event.spread?, self.event.per_call?)?;
        Some(
            ((value - low?).max(high? - value).hypot(drift * value) + self.removed.noise)
                * self.unit.scale(),
        )
    }

    pub fn rows(&self) -> Vec<Row> {
        let row = |name: &str| Row {
            observed: self.event.observed,
            is_thinned: self.event.is_thinned,
            ..Row::unknown(format!("{name}-{}", self.label), Scope::Total, self.status)
        };
        let no_calls =
            Status::NO_CALLS.when(self.event.observed.is_none() && self.status.is_empty());
        let figures = self.figures().map(|(name, value)| {
            let spread =
                PERCENTILES.iter().find(|it| it.0 == name).and_then(|it| self.spread_at(it.1));
            let is_faint = value.is_some_and(|value| self.is_below_noise(value));
            let status =
                self.status | no_calls.when(value.is_none()) | Status::BELOW_NOISE.when(is_faint);
            let count = value.filter(|_| !is_faint);
            let margin = count.and(self.margin());
            Row {
                count,
                unit: self.unit.clone(),
                margin,
                spread: count.and(spread),
                status,
                ..row(name)
            }
        });
        let buckets = self.histogram.buckets().map(|(values, bucket)| {
            let values =
                values.start as f64 * self.unit.scale()..values.end as f64 * self.unit.scale();
            Row { raw: Some(bucket.observed), bucket: Some(values), ..row("hist") }
                .with(Bound::new(self.calls_in(bucket) / self.runs, self.lack))
        });
        figures.chain(buckets).collect()
    }

    /// The calls in `bucket`, without the lost ones if too many were lost to extrapolate.
    pub fn calls_in(&self, bucket: Bucket) -> f64 {
        let is_alone = self.lack.contains(Status::MANY_LOST);
        if is_alone { bucket.observed as f64 } else { bucket.calls.round() }
    }
}

pub fn histogram(selection: &Selection, block: &TargetStats) -> Vec<Row> {
    HistogramView::of(selection, block).map(|view| view.rows()).unwrap_or_default()
}
