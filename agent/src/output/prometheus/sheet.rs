//! The series of one target, or of the agent.

use std::{borrow::Cow, collections::BTreeMap};

use prometheus_client::metrics::MetricType;

use super::catalog::MetricFamily;
use crate::{model::Histogram, output::inert};

const LONGEST_LABEL: usize = 256;
/// Two buckets for each power of two from 16 to 2^34.
const BUCKETS: usize = 61;

/// A label's value.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelValue(pub Cow<'static, str>);

impl LabelValue {
    /// Escapes untrusted text. A long one is cut, and ends in a hash so that it stays distinct.
    pub fn of(words: &str) -> Self {
        let text = inert::line(words);
        if text.len() <= LONGEST_LABEL {
            return Self(text.into_owned().into());
        }
        let mark = format!("...{:08x}", crc32fast::hash(text.as_bytes()));
        let head = &text[..text.floor_char_boundary(LONGEST_LABEL - mark.len())];
        Self(format!("{head}{mark}").into())
    }
}

impl From<&'static str> for LabelValue {
    fn from(word: &'static str) -> Self {
        Self(word.into())
    }
}

/// A metric, and the values of its labels.
type Series = (MetricFamily, Vec<LabelValue>);

#[derive(Clone, Debug, Default)]
pub struct Sheet(pub BTreeMap<Series, MetricValue>);

#[derive(Clone, Debug, Default)]
pub struct MetricValue {
    /// The value of a counter or a gauge, or the sum of a histogram.
    pub number: f64,
    /// The largest value of each bucket, and its calls.
    pub buckets: Vec<(f64, f64)>,
}

impl Sheet {
    pub fn add(&mut self, metric: MetricFamily, labels: &[LabelValue], amount: f64) {
        // `max` also turns NaN, which would stay for good, into 0.
        self.value(metric, labels).number += amount.max(0.0);
    }

    pub fn set(&mut self, metric: MetricFamily, labels: &[LabelValue], number: f64) {
        self.value(metric, labels).number = number;
    }

    /// `scale` turns the histogram's values into the event's unit.
    pub fn add_calls(
        &mut self,
        metric: MetricFamily,
        labels: &[LabelValue],
        calls: &Histogram,
        scale: f64,
    ) {
        let buckets = &mut self.value(metric, labels).buckets;
        if buckets.is_empty() {
            buckets.extend(bucket_ends().map(|end| ((end - 1) as f64 * scale, 0.0)));
            buckets.push((f64::INFINITY, 0.0));
        }
        for (values, bucket) in calls.buckets() {
            let index = bucket_ends().take_while(|&end| end < values.end).count();
            buckets[index].1 += bucket.calls.max(0.0);
        }
    }

    pub fn forget(&mut self, metric: MetricFamily) {
        self.0.retain(|(other, _), _| *other != metric);
    }

    /// Removes the gauges, which would otherwise go on showing stale values.
    pub fn forget_gauges(&mut self) {
        self.0.retain(|(metric, _), _| !matches!(metric.describe().kind, MetricType::Gauge));
    }

    fn value(&mut self, metric: MetricFamily, labels: &[LabelValue]) -> &mut MetricValue {
        debug_assert_eq!(labels.len(), metric.describe().labels.len(), "{metric:?}");
        self.0.entry((metric, labels.to_vec())).or_default()
    }
}

/// The first value beyond each bucket. All are edges of the probes' finer buckets too.
fn bucket_ends() -> impl Iterator<Item = u64> {
    (0..BUCKETS).map(|index| [16, 24][index % 2] << (index / 2))
}
