//! A recording's stacks as a profile for pprof.

use std::io::Write;

use anyhow::Result;

use super::RecordingReport;
use crate::{
    model::{Counts, Rank, Value},
    output::{pprof::PprofBuilder, write_whole},
};

pub fn print(report: &RecordingReport<'_>, out: &mut impl Write) -> Result<()> {
    let (table, measures) = (report.table, measures(report));
    let shown = measures.iter().position(|&(rank, ..)| rank == Some(table.rank));
    let mut profile =
        PprofBuilder::new(measures.iter().map(|&(_, name, unit)| (name, unit)), shown);
    for line in report.lines() {
        let counts = line.counts();
        let values = measures
            .iter()
            .map(|(rank, ..)| rank.map_or_else(|| all_samples(&counts), |rank| rank.of(&counts)));
        let labels = table.keys.iter().filter_map(|&key| {
            let text = match line.value(key) {
                Value::Text(text) => text.to_owned(),
                Value::Number(number) => number?.to_string(),
                Value::Address(address) => format!("{:#x}", address?),
            };
            Some((key.name(), text))
        });
        profile.add(line.stack(), &labels.collect::<Vec<_>>(), values);
    }
    write_whole(out, &profile.finish()?)
}

fn all_samples(counts: &Counts) -> u64 {
    counts.records + counts.samples()
}

/// The values of each sample, with their names and units. `None` is the number of all samples.
fn measures<'a>(report: &RecordingReport<'a>) -> Vec<(Option<Rank>, &'a str, &'static str)> {
    let (table, mut all) = (report.table, vec![(None, "samples", "count")]);
    all.extend((table.total.records > 0).then_some((Some(Rank::Records), "records", "count")));
    all.extend(table.total.sampled.keys().map(|&event| {
        let name = report.outcome.header.events.name(event);
        let is_clock = ["cpu-clock", "task-clock"].iter().any(|clock| name.starts_with(clock));
        (Some(Rank::Sampled(event)), name, if is_clock { "nanoseconds" } else { "count" })
    }));
    let events = table.total.events().filter(|&(_, count)| count > 0);
    all.extend(events.map(|(event, _)| (Some(Rank::Event(event)), event.name, "count")));
    if table.stall(&table.total).is_some() {
        all.extend([
            (Some(Rank::Stall), "stall", "cycles"),
            (Some(Rank::Latency), "latency-lost", "cycles"),
        ]);
    }
    all
}
