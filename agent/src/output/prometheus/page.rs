//! Writes the metrics in Prometheus's text format.

use std::{collections::BTreeMap, fmt};

pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

use super::{Metrics, sheet::MetricValue};

impl Metrics {
    pub fn into_page(self) -> Result<String, fmt::Error> {
        let (mut registry, mut page) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut page, &registry).map(|()| page)
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let places = self.places.iter().map(|((identity, cpu), account)| {
            (identity.labels(), cpu.map(|cpu| cpu.to_string()), &account.sheet)
        });
        let sheets: Vec<_> = places.chain([(Vec::new(), None, &self.agent)]).collect();
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for (target, cpu, sheet) in &sheets {
            for ((metric, values), value) in &sheet.0 {
                let own = metric.describe().labels.iter().zip(values);
                let labels = (target.iter().copied())
                    .chain(cpu.as_deref().map(|cpu| ("cpu", cpu)))
                    .chain(own.map(|(&name, text)| (name, &*text.0)))
                    .filter(|(_, text)| !text.is_empty());
                families.entry(metric).or_default().push((labels.collect::<Vec<_>>(), value));
            }
        }
        for (metric, series) in families {
            let about = metric.describe();
            let mut family = encoder.encode_descriptor(about.name, about.help, None, about.kind)?;
            for (labels, value) in series {
                encode_value(family.encode_family(&labels)?, about.kind, value)?;
            }
        }
        Ok(())
    }
}

fn encode_value(mut encoder: MetricEncoder, kind: MetricType, value: &MetricValue) -> fmt::Result {
    match kind {
        MetricType::Counter => encoder.encode_counter::<NoLabelSet, _, f64>(&value.number, None),
        MetricType::Histogram => {
            // Each bucket is rounded by itself, so that no count can fall between scrapes.
            let buckets: Vec<_> = value
                .buckets
                .iter()
                .map(|&(largest, calls)| (largest, calls.round() as u64))
                .collect();
            let count = buckets.iter().map(|(_, calls)| calls).sum();
            encoder.encode_histogram::<NoLabelSet>(value.number, count, &buckets, None)
        }
        _ => encoder.encode_gauge(&value.number),
    }
}
