//! The stacks as pprof's `profile.proto`, packed with gzip.

use std::io::Write;

use anyhow::Result;
use flate2::{Compression, GzBuilder};
use indexmap::IndexSet;
use prost::Message;

use super::RecordingReport;
use crate::{
    model::{Counts, Rank, Value},
    output::{file::PPROF_COMMENT, inert, write_whole},
};

// In these messages, a name is a position in the profile's strings.

#[derive(Message)]
struct PprofProfile {
    #[prost(message, repeated, tag = "1")]
    value_types: Vec<PprofValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<PprofSample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<PprofLocation>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<PprofFunction>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "14")]
    default_value_type: i64,
}

#[derive(Message)]
struct PprofValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct PprofSample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<PprofLabel>,
}

#[derive(Message)]
struct PprofLabel {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct PprofLocation {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<PprofLine>,
}

#[derive(Message)]
struct PprofLine {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct PprofFunction {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}

pub fn print(report: &RecordingReport<'_>, out: &mut impl Write) -> Result<()> {
    let (table, mut profile) = (report.table, PprofProfile::default());
    let mut strings = IndexSet::from([String::new()]);
    let mut position = |text: &str| strings.insert_full(inert::line(text).into_owned()).0 as i64;
    let measures = measures(report);
    for &(rank, name, unit) in &measures {
        profile.value_types.push(PprofValueType { name: position(name), unit: position(unit) });
        if rank == Some(table.rank) {
            profile.default_value_type = position(name);
        }
    }
    let mut functions = IndexSet::new();
    for line in report.lines() {
        let counts = line.counts();
        let value = |&(rank, ..): &(Option<Rank>, _, _)| {
            rank.map_or_else(|| all_samples(&counts), |rank| rank.of(&counts))
                .try_into()
                .unwrap_or(i64::MAX)
        };
        let labels = table.keys.iter().filter_map(|&key| {
            let text = match line.value(key) {
                Value::Text(text) => text.to_owned(),
                Value::Number(number) => number?.to_string(),
                Value::Address(address) => format!("{:#x}", address?),
            };
            Some(PprofLabel { key: position(key.name()), text: position(&text) })
        });
        let stack = line.stack().iter().rev();
        profile.samples.push(PprofSample {
            locations: stack.map(|name| functions.insert_full(name).0 as u64 + 1).collect(),
            values: measures.iter().map(value).collect(),
            labels: labels.collect(),
        });
    }
    for (name, id) in functions.into_iter().zip(1..) {
        profile.functions.push(PprofFunction { id, name: position(name) });
        profile.locations.push(PprofLocation { id, lines: vec![PprofLine { function: id }] });
    }
    profile.strings = strings.into_iter().collect();
    let mut packer =
        GzBuilder::new().comment(PPROF_COMMENT).write(Vec::new(), Compression::default());
    packer.write_all(&profile.encode_to_vec())?;
    write_whole(out, &packer.finish()?)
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
