//! `--format csv` and `--format json`: the same records, with the same names.

use std::io::Read;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{OutputOptions, Period, inert};
use crate::model::{
    Report, Scope, Status,
    rows::{self, RowDetail},
};

/// The fields of [`OutputRow`]. Columns are only ever added, at the end.
pub const CSV_HEADER: &str = "timestamp,time,target,cpu,event,scope,count,unit,per_call,\
                              raw_count,running_pct,observed_pct,error,status,\
                              probe_cost,probe_noise,low,high,by,key,detail,cpus,margin,model\r\n";
/// How many columns a file needs for the rows of `--by`.
pub const COLUMNS_OF_KEYS: usize = 21;

#[derive(Serialize)]
struct OutputRow<D> {
    timestamp: String,
    time: Option<RoundedNumber>,
    target: String,
    cpu: Option<u32>,
    event: String,
    scope: Scope,
    count: Option<RoundedNumber>,
    unit: String,
    per_call: Option<RoundedNumber>,
    raw_count: Option<u64>,
    running_pct: Option<RoundedNumber>,
    observed_pct: Option<RoundedNumber>,
    error: Option<RoundedNumber>,
    status: Status,
    probe_cost: Option<RoundedNumber>,
    probe_noise: Option<RoundedNumber>,
    low: Option<RoundedNumber>,
    high: Option<RoundedNumber>,
    by: Option<String>,
    key: Option<String>,
    /// An object in JSON, and that object's text in CSV.
    detail: Option<D>,
    /// The socket, core or node, in place of `cpu`.
    cpus: Option<String>,
    margin: Option<RoundedNumber>,
    model: Option<String>,
}

/// A number that is written as an integer if it is one, and otherwise rounded to nine decimals.
pub struct RoundedNumber(pub f64);

impl Serialize for RoundedNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rounded = if self.0.fract() == 0.0 { self.0 } else { (self.0 * 1e9).round() / 1e9 };
        if rounded.fract() == 0.0 {
            serializer.serialize_i128(rounded as i128)
        } else {
            serializer.serialize_f64(rounded)
        }
    }
}

pub fn csv(
    layout: &OutputOptions,
    report: &Report,
    period: Period,
    now: Timestamp,
) -> Result<String> {
    let mut writer = writer();
    let as_text = |detail| {
        // Escaped, a semicolon starts no cell in any spreadsheet.
        inert::json(&serde_json::to_string(&detail).unwrap_or_default()).replace(';', "\\u003b")
    };
    for mut record in records(layout, report, period, now, &as_text) {
        record.target = inert::cell(&record.target).into_owned();
        record.unit = inert::cell(&record.unit).into_owned();
        record.key = record.key.as_deref().map(key_cell);
        writer.serialize(record)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A name that no spreadsheet takes for a formula. A negative number is none.
pub fn key_cell(key: &str) -> String {
    if key.parse::<i128>().is_ok() { key.to_owned() } else { inert::cell(key).into_owned() }
}

/// How many columns a file has, if its header is the start of ours.
pub fn columns_of(file: impl Read) -> Option<usize> {
    let header = csv::Reader::from_reader(file).headers().ok()?.clone();
    let ours = CSV_HEADER.trim_end().split(',');
    ours.take(header.len()).eq(&header).then_some(header.len())
}

/// Rows of CSV with only their first columns.
pub fn narrowed(rows: &str, columns: usize) -> Result<String> {
    let mut writer = writer();
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(rows.as_bytes()).records() {
        writer.write_record(row?.iter().take(columns))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub fn writer() -> csv::Writer<Vec<u8>> {
    csv::WriterBuilder::new()
        .has_headers(false)
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::new())
}

pub fn json(
    layout: &OutputOptions,
    report: &Report,
    period: Period,
    now: Timestamp,
) -> Result<String> {
    records(layout, report, period, now, &|detail| detail)
        .map(|record| Ok(inert::json(&serde_json::to_string(&record)?).into_owned() + "\n"))
        .collect()
}

fn records<D>(
    layout: &OutputOptions,
    report: &Report,
    period: Period,
    now: Timestamp,
    detail: &impl Fn(RowDetail) -> D,
) -> impl Iterator<Item = OutputRow<D>> {
    let percent = |share: f64| RoundedNumber((share * 1e6).round() / 1e4);
    report.blocks.iter().flat_map(move |(&(slot, cpu), block)| {
        let group = cpu.and_then(|cpu| layout.groups.get(cpu));
        let is_shown =
            |row: &rows::Row| !layout.is_metric_only || row.event.starts_with(rows::METRIC_PREFIX);
        rows::all(&layout.selection, report, block).into_iter().filter(is_shown).map(move |row| {
            OutputRow {
                timestamp: format!("{now:.6}"),
                time: period.seconds().map(RoundedNumber),
                target: layout.targets[slot.index()].to_string(),
                cpu: cpu.filter(|_| group.is_none()).map(|cpu| cpu.0),
                cpus: group.map(|(name, _)| name.to_owned()),
                margin: row.spread.map(RoundedNumber),
                model: layout.model.clone(),
                scope: row.scope,
                count: row.count.map(RoundedNumber),
                unit: row.unit.name().to_owned(),
                per_call: row.per_call.map(RoundedNumber),
                raw_count: row.raw,
                running_pct: row.running.map(percent),
                observed_pct: row.observed.map(percent),
                error: row.margin.map(RoundedNumber),
                status: row.status,
                probe_cost: row.removed.map(|removed| RoundedNumber(removed.per_call)),
                probe_noise: row.removed.map(|removed| RoundedNumber(removed.noise)),
                low: row.bucket.as_ref().map(|values| RoundedNumber(values.start)),
                high: row.bucket.as_ref().map(|values| RoundedNumber(values.end)),
                by: row.part.as_ref().map(|(key, _)| key.clone()),
                key: row.part.map(|(_, name)| name),
                detail: row.detail.map(detail),
                event: row.event,
            }
        })
    })
}
