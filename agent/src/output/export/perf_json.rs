//! The layout of `perf data convert --to-json`.

use std::{borrow::Cow, io, iter};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer as _};
use serde_json::{
    Value, json,
    ser::{Formatter, PrettyFormatter, Serializer},
};

use super::{Destination, IN_MEMORY};
use crate::model::{
    Header,
    export::{Code, ExportRow, Exporter, What},
};

/// What perf writes for a time or an id that it does not know.
const UNKNOWN: i64 = -1;

pub struct PerfJson<'a> {
    destination: &'a mut Destination,
    modified: Option<Timestamp>,
    has_samples: bool,
}

#[derive(Serialize)]
struct JsonSample<'a> {
    timestamp: i64,
    pid: i64,
    tid: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
    comm: Cow<'a, str>,
    callchain: Vec<CallchainEntry<'a>>,
}

#[derive(Serialize)]
struct CallchainEntry<'a> {
    ip: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dso: Option<&'a str>,
}

impl<'a> JsonSample<'a> {
    fn of(row: &ExportRow<'a>) -> Self {
        let tid = row.thread.map_or(UNKNOWN, |thread| thread.0.into());
        let callers = match row.what {
            What::Spe(_) => &[],
            What::Sample { callers, .. } => callers,
        };
        Self {
            timestamp: row.time.map_or(UNKNOWN, |time| time.0.cast_signed()),
            pid: row.process.map_or(UNKNOWN, |process| process.0.into()),
            tid,
            cpu: row.cpu.map(|cpu| cpu.0),
            comm: row.comm.map_or_else(|| format!(":{tid}").into(), Cow::from),
            callchain: iter::once(&row.code)
                .chain(callers)
                .filter_map(CallchainEntry::of)
                .collect(),
        }
    }
}

impl<'a> CallchainEntry<'a> {
    fn of(code: &Code<'a>) -> Option<Self> {
        let symbol = code.function.ok().map(|(name, _)| name);
        Some(Self { ip: format!("{:#x}", code.pc?.0), symbol, dso: symbol.and(code.dso) })
    }
}

impl<'a> PerfJson<'a> {
    /// `modified` is the input's time, which perf takes for that of the recording.
    pub fn new(destination: &'a mut Destination, modified: Option<Timestamp>) -> Self {
        Self { destination, modified, has_samples: false }
    }

    pub fn finish(mut self, header: &Header) -> Result<()> {
        if !self.has_samples {
            self.start(header)?;
        }
        self.destination.write(b"\n\t]\n}\n")
    }

    /// Writes the headers, as late as possible, since a pipe gives its header bit by bit.
    fn start(&mut self, header: &Header) -> Result<()> {
        let mut text = b"{\n\t\"linux-perf-json-version\": 1,\n\t\"headers\": ".to_vec();
        let headers = headers(header, self.modified).into_iter();
        serializer(1, &mut text)?.collect_map(headers.filter(|(_, value)| !value.is_null()))?;
        text.extend(b",\n\t\"samples\": [");
        self.destination.write_json(&text)
    }
}

fn headers(header: &Header, modified: Option<Timestamp>) -> [(&'static str, Value); 17] {
    let Header { host, data, clock, .. } = header;
    let clock = clock.as_ref();
    [
        ("header-version", json!(1)),
        ("captured-on", json!(modified.map(|time| format!("{time:.0}")))),
        ("data-offset", json!(data.start)),
        ("data-size", json!(data.end.saturating_sub(data.start))),
        ("feat-offset", json!(data.end)),
        ("hostname", json!(host.name)),
        ("os-release", json!(host.release)),
        ("arch", json!(host.architecture)),
        ("cpu-desc", json!(header.cpu_description)),
        ("cpuid", json!(header.cpu_id)),
        ("nrcpus-online", json!(header.cpus_online)),
        ("nrcpus-avail", json!(header.cpus_available)),
        ("clockid", json!(clock.map(|clock| clock.id))),
        ("clock-time", json!(clock.map(|clock| clock.time.0))),
        ("real-time", json!(clock.map(|clock| clock.since_epoch.as_nanos() as u64))),
        ("perf-version", json!(header.perf_version)),
        ("cmdline", json!(header.command_line)),
    ]
}

impl Exporter for PerfJson<'_> {
    /// Samples, each with a comma before it.
    type Part = Vec<u8>;

    fn add(part: &mut Vec<u8>, row: &ExportRow<'_>) {
        part.extend(b",\n\t\t");
        JsonSample::of(row).serialize(&mut serializer(2, part).expect(IN_MEMORY)).expect(IN_MEMORY);
    }

    fn write(&mut self, part: Vec<u8>, header: &Header) -> Result<()> {
        if self.has_samples || part.is_empty() {
            return self.destination.write_json(&part);
        }
        self.start(header)?;
        self.has_samples = true;
        self.destination.write_json(&part[1..])
    }
}

/// Indents a value that lies `depth` levels into the document.
fn serializer(
    depth: usize,
    out: &mut Vec<u8>,
) -> io::Result<Serializer<&mut Vec<u8>, PrettyFormatter<'static>>> {
    let mut formatter = PrettyFormatter::with_indent(b"\t");
    (0..depth).try_for_each(|_| formatter.begin_object(&mut io::sink()))?;
    Ok(Serializer::with_formatter(out, formatter))
}
