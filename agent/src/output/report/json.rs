//! The report as one JSON object, with a line for each row. Keys are only ever added.

use std::io::Write;

use anyhow::Result;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::json;

use super::{
    RecordingReport, ReportParts, STALL_NAMES, cachelines, derived::DerivedRows, header, lost,
    print_lines, stall_figures,
};
use crate::{
    base::{Level, Time},
    model::{Counts, Header, Line, Rank, Value},
    output::{inert, write_whole},
};

pub fn print(report: &RecordingReport<'_>, out: &mut impl Write) -> Result<()> {
    let summary = to_string(&JsonSummary(report))?;
    write_whole(out, &format!("{},\"rows\":[", &summary[..summary.len() - 1]))?;
    let mut finish =
        |rows: Result<Vec<_>>| write_whole(out, &format!("\n{}\n]}}\n", rows?.join(",\n")));
    if let Some(lines) = &report.table.cachelines {
        return finish(cachelines::rows(lines, report.limit).map(|row| to_string(&row)).collect());
    } else if let Some(DerivedRows { titles, rows }) = report.derived() {
        return finish(
            rows.iter().map(|row| to_string(&JsonObject(titles.iter().zip(row)))).collect(),
        );
    }
    let lines = if report.parts == ReportParts::Header { Vec::new() } else { report.lines() };
    print_lines(out, &lines, |lines, are_first| {
        let rows = lines.iter().map(|&line| to_string(&JsonRow(report, line)));
        let rows = rows.collect::<Result<Vec<_>>>()?.join(",\n");
        Ok(format!("{}\n{rows}", if are_first { "" } else { "," }))
    })?;
    write_whole(out, "\n]}\n")
}

fn to_string(value: &impl Serialize) -> Result<String> {
    Ok(inert::json(&serde_json::to_string(value)?).into_owned())
}

/// Rounds a mean latency to a hundredth of a cycle.
pub fn latency(mean: Option<f64>) -> Option<f64> {
    mean.map(|cycles| (100.0 * cycles).round() / 100.0)
}

struct JsonSummary<'a>(&'a RecordingReport<'a>);

impl Serialize for JsonSummary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let RecordingReport { table, outcome, remarks, parts, .. } = self.0;
        let (trouble, findings) = (&outcome.trouble, &outcome.findings);
        let mut map = serializer.serialize_map(None)?;
        add_counts(&mut map, &table.total, &outcome.header)?;
        for (name, count) in [
            ("lost", trouble.lost),
            ("lost_samples", trouble.lost_samples),
            ("truncated", trouble.truncated),
            ("collisions", trouble.collisions),
            ("bad_bytes", findings.damage.bytes),
            ("damaged_records", findings.damage.records),
            ("filtered_out", findings.filtered_out),
        ] {
            map.serialize_entry(name, &count)?;
        }
        let unnamed = table.unnamed.iter().map(
            |((reason, file), count)| json!({"dso": file, "reason": reason.word(), "count": count}),
        );
        map.serialize_entry("unknown_symbols", &unnamed.collect::<Vec<_>>())?;
        map.serialize_entry("warnings", &remarks.warnings)?;
        map.serialize_entry("notes", &remarks.notes)?;
        if *parts != ReportParts::Rows {
            map.serialize_entry("header", &JsonObject(header::facts(self.0).into_iter()))?;
        }
        map.serialize_entry("lost_cycles", &table.lost_cycles(&table.total))?;
        let stalls = stall_figures(table, &table.total, Rank::Stall.of(&table.total));
        STALL_NAMES.iter().zip(stalls).try_for_each(|(name, it)| map.serialize_entry(name, &it))?;
        let files = table.name_tables.files.iter().filter(|file| !file.build_ids.is_empty());
        let build_ids = files.map(|file| {
            (&file.name, file.build_ids.iter().map(ToString::to_string).collect::<Vec<_>>())
        });
        map.serialize_entry("build_ids", &JsonObject(build_ids))?;
        if let Some(lines) = &table.cachelines {
            map.serialize_entry("contention", &cachelines::summary(lines))?;
        }
        map.end()
    }
}

struct JsonRow<'a>(&'a RecordingReport<'a>, Line<'a>);

impl Serialize for JsonRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(report, line) = *self;
        let mut map = serializer.serialize_map(None)?;
        if report.has_intervals {
            map.serialize_entry("time", &line.interval().map(Time::seconds))?;
        }
        for &key in &report.table.keys {
            match line.value(key) {
                Value::Text(text) => map.serialize_entry(key.name(), text),
                Value::Number(number) => map.serialize_entry(key.name(), &number),
                Value::Address(at) => {
                    map.serialize_entry(key.name(), &at.map(|at| format!("{at:#x}")))
                }
            }?;
        }
        if let Some(reason) = line.unknown() {
            map.serialize_entry("sym_unknown", reason.word())?;
        }
        let counts = line.counts();
        add_counts(&mut map, &counts, &report.outcome.header)?;
        let (cycles, percent) = lost(report.table, line, &counts);
        map.serialize_entry("lost_cycles", &cycles)?;
        map.serialize_entry("lost_pct", &percent)?;
        let stalls = stall_figures(report.table, &counts, line.cycles_of_all()[1]);
        STALL_NAMES.iter().zip(stalls).try_for_each(|(name, it)| map.serialize_entry(name, &it))?;
        for &key in &report.table.keys {
            if let Some(gap) = line.gap(key) {
                map.serialize_entry(&format!("{}_unknown", key.name()), gap.word())?;
            }
        }
        if let Some(frames) = line.frames() {
            let frames = frames.0.iter().map(|it| {
                json!({"file": &*it.file, "line": it.line, "function": it.function.as_deref(), "text": it.text.as_deref()})
            });
            map.serialize_entry("frames", &frames.collect::<Vec<_>>())?;
        }
        map.end()
    }
}

fn add_counts<M: SerializeMap>(
    map: &mut M,
    counts: &Counts,
    header: &Header,
) -> Result<(), M::Error> {
    for (name, count) in counts.totals() {
        map.serialize_entry(name, &count)?;
    }
    let events = counts.events().map(|(event, count)| (event.name, count));
    map.serialize_entry("events", &JsonObject(events))?;
    let (levels, memory) = (Level::ALL.into_iter(), &counts.memory);
    let loads = levels.clone().map(|level| (level.name(), memory.records_at(level)));
    map.serialize_entry("levels", &JsonObject(loads))?;
    map.serialize_entry("mean_latency", &latency(memory.mean_latency()))?;
    let latencies =
        levels.filter_map(|level| Some((level.name(), latency(memory.at(level).mean_latency())?)));
    map.serialize_entry("latency", &JsonObject(latencies))?;
    // An object cannot have two events of one name.
    let sampled = counts.sampled.group_by(|&event| header.events.name(event));
    let sampled = sampled.iter().map(|(name, it)| {
        (name, JsonObject([("samples", it.count), ("period", it.period)].into_iter()))
    });
    map.serialize_entry("sampled", &JsonObject(sampled))
}

/// A JSON object that keeps the order of its keys.
struct JsonObject<I>(I);

impl<I: Clone + Iterator<Item = (K, V)>, K: Serialize, V: Serialize> Serialize for JsonObject<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}
