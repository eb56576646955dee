//! What `--header` shows.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use serde::{Serialize, Serializer};

use super::RecordingReport;
use crate::{
    base::{CpuSet, EventIndex, Time},
    model::Header,
    output::inert,
};

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Fact {
    Flag(bool),
    Number(u64),
    Text(String),
    List(Vec<String>),
    Seconds(#[serde(serialize_with = "seconds")] Time),
}

/// The header's facts by name, with `None` for what the recording does not say.
pub fn facts(report: &RecordingReport<'_>) -> Vec<(&'static str, Option<Fact>)> {
    let header = &report.outcome.header;
    let (first, last) = report.extent.clone().map(RangeInclusive::into_inner).unzip();
    let text = |text: &Option<String>| text.clone().map(Fact::Text);
    vec![
        ("format", Some(Fact::Text(header.container.to_string()))),
        ("compressed", Some(Fact::Flag(header.is_compressed))),
        ("hostname", text(&header.host.name)),
        ("os_release", text(&header.host.release)),
        ("perf_version", text(&header.perf_version)),
        ("arch", text(&header.host.architecture)),
        ("cpus_online", header.cpus_online.map(|count| Fact::Number(count.into()))),
        ("cpu_description", text(&header.cpu_description)),
        ("cpu_id", text(&header.cpu_id)),
        ("cpu_models", Some(Fact::List(models(header)))),
        ("memory_kib", header.memory_kib.map(Fact::Number)),
        ("command_line", header.command_line.as_ref().map(|words| Fact::Text(words.join(" ")))),
        ("events", Some(Fact::List(header.events.names().to_vec()))),
        ("groups", Some(Fact::List(groups(header)))),
        ("kernel_build_id", header.kernel_build_id.as_ref().map(|id| Fact::Text(id.to_string()))),
        ("first_sample_time", first.map(Fact::Seconds)),
        ("last_sample_time", last.map(Fact::Seconds)),
        ("duration", first.zip(last).map(|(first, last)| Fact::Seconds(Time(last.0 - first.0)))),
    ]
}

fn models(header: &Header) -> Vec<String> {
    let mut cpus = BTreeMap::<_, Vec<_>>::new();
    header.models.iter().for_each(|(&cpu, &model)| cpus.entry(model).or_default().push(cpu));
    cpus.into_iter()
        .map(|(model, cpus)| format!("{model} on {}", CpuSet::from_iter(cpus)))
        .collect()
}

fn groups(header: &Header) -> Vec<String> {
    let members = |&(leader, size): &(EventIndex, u32)| {
        let names = header.events.names().get(leader.0.into()..)?.get(..size as usize)?;
        Some(format!("{{{}}}", names.join(",")))
    };
    header.groups.iter().filter_map(members).collect()
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn seconds<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.seconds())
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::List(items) => items.join(", ").fmt(f),
            Self::Seconds(time) => time.fmt(f),
        }
    }
}

pub fn text(report: &RecordingReport<'_>) -> String {
    let line = |(name, fact): (&str, Option<Fact>)| {
        let value = Some(fact?.to_string()).filter(|value| !value.is_empty())?;
        Some(format!("{:<19}{}\n", name.replace('_', " "), inert::line(&value)))
    };
    facts(report).into_iter().filter_map(line).collect()
}
