//! What `--header` shows.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Report;
use crate::{datafile::Header, event::CpuSet, output::inert};

/// What the recording does not say is null.
pub fn facts(report: &Report<'_>) -> Vec<(&'static str, Value)> {
    let header = &report.outcome.header;
    let (first, last) = report.extent.clone().map(std::ops::RangeInclusive::into_inner).unzip();
    vec![
        ("format", json!(header.container.to_string())),
        ("compressed", json!(header.is_compressed)),
        ("hostname", json!(header.host.name)),
        ("os_release", json!(header.host.release)),
        ("perf_version", json!(header.perf_version)),
        ("arch", json!(header.host.architecture)),
        ("cpus_online", json!(header.cpus_online)),
        ("cpu_description", json!(header.cpu_description)),
        ("cpu_id", json!(header.cpu_id)),
        ("cpu_models", json!(models(header))),
        ("memory_kib", json!(header.memory_kib)),
        ("command_line", json!(header.command_line.as_ref().map(|words| words.join(" ")))),
        ("events", json!(header.events.names())),
        ("groups", json!(groups(header))),
        ("kernel_build_id", json!(header.kernel_build_id.as_ref().map(ToString::to_string))),
        ("first_sample_time", json!(first.map(|time| time.seconds()))),
        ("last_sample_time", json!(last.map(|time| time.seconds()))),
        (
            "duration",
            json!(
                first
                    .zip(last)
                    .map(|(first, last)| crate::datafile::Time(last.0 - first.0).seconds())
            ),
        ),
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
    let members = |&(leader, size): &(crate::datafile::EventIndex, u32)| {
        let names = header.events.names().get(leader.0.into()..)?.get(..size as usize)?;
        Some(format!("{{{}}}", names.join(",")))
    };
    header.groups.iter().filter_map(members).collect()
}

pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Value::Number(number) if number.is_f64() => {
            format!("{:.9}", number.as_f64().unwrap_or_default())
        }
        other => other.to_string(),
    }
}

pub fn text(report: &Report<'_>) -> String {
    let known =
        facts(report).into_iter().map(|(name, value)| (name.replace('_', " "), plain(&value)));
    let line = |(name, value): (String, String)| format!("{name:<19}{}\n", inert::line(&value));
    known.filter(|(_, value)| !value.is_empty()).map(line).collect()
}
