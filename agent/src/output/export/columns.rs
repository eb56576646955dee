//! The columns of CSV, JSON Lines and Parquet.

use std::fmt::{self, Write};

use ExportColumn::{Bits, Number, Text, Words};

use crate::{
    base::Level,
    model::{
        Tlb,
        export::{ExportRow, What},
        spe::{ExecutionUnit, Kind, Operation, Record},
    },
    output::labels,
};

/// Columns are only ever added, at the end.
pub const COLUMNS: [(&str, ExportColumn); 29] = [
    ("time", Number(|row| Some(row.time?.0))),
    ("cpu", Number(|row| Some(row.cpu?.0.into()))),
    ("pid", Number(|row| Some(row.process?.0.into()))),
    ("tid", Number(|row| Some(row.thread?.0.into()))),
    ("comm", Text(|row| row.comm)),
    ("event", Text(event)),
    ("period", Number(period)),
    ("pc", Bits(|row| Some(row.code.pc?.0))),
    ("dso", Text(|row| row.code.dso)),
    ("sym", Text(|row| Some(row.code.function.ok()?.0))),
    ("sym_offset", Number(|row| Some(row.code.function.ok()?.1))),
    ("sym_unknown", Text(|row| Some(row.code.function.err()?.word()))),
    ("operation", Text(operation)),
    ("details", Words(details)),
    ("mem", Text(|row| row.category.kind().level().map(Level::name))),
    ("tlb", Text(|row| Some(row.category.tlb()).filter(|&tlb| tlb != Tlb::None).map(Tlb::name))),
    ("total_latency", Number(total_latency)),
    ("issue_latency", Number(|row| Some(record(row)?.issue_latency?.into()))),
    ("translation_latency", Number(|row| Some(record(row)?.translation_latency?.into()))),
    ("daddr", Bits(data_address)),
    ("paddr", Bits(physical_address)),
    ("data_source", Bits(data_source)),
    ("branch_target", Bits(|row| Some(record(row)?.branch_target?.0))),
    ("previous_branch_target", Bits(|row| Some(record(row)?.previous_branch_target?.0))),
    ("event_bits", Bits(|row| Some(record(row)?.events.bits()))),
    ("event_names", Words(event_names)),
    ("ticks", Number(|row| Some(record(row)?.time?.0))),
    ("symoff", Words(symoff)),
    ("addr", Bits(|row| row.code.linked)),
];

/// How to get a value from a row.
#[derive(Clone, Copy)]
pub enum ExportColumn {
    Number(fn(&ExportRow) -> Option<u64>),
    /// An address or a code. It is written as hexadecimal text, since a double cannot hold it.
    Bits(fn(&ExportRow) -> Option<u64>),
    Text(for<'a> fn(&ExportRow<'a>) -> Option<&'a str>),
    /// Text that is put together from [`labels`].
    Words(fn(&ExportRow, &mut String) -> fmt::Result),
}

pub enum ExportValue<'a> {
    Number(u64),
    Bits(u64),
    Text(&'a str),
}

impl ExportColumn {
    /// Empty text counts as unknown, because CSV cannot tell the two apart.
    pub fn value<'a>(
        self,
        row: &ExportRow<'a>,
        scratch: &'a mut String,
    ) -> Option<ExportValue<'a>> {
        let text = match self {
            Number(get) => return get(row).map(ExportValue::Number),
            Bits(get) => return get(row).map(ExportValue::Bits),
            Text(get) => get(row)?,
            Words(write) => {
                scratch.clear();
                write(row, scratch).ok()?;
                scratch.trim_start()
            }
        };
        (!text.is_empty()).then_some(ExportValue::Text(text))
    }
}

fn record<'a>(row: &ExportRow<'a>) -> Option<&'a Record> {
    match row.what {
        What::Spe(record) => Some(record),
        What::Sample { .. } => None,
    }
}

#[expect(clippy::unnecessary_wraps, reason = "the type of a column")]
fn event<'a>(row: &ExportRow<'a>) -> Option<&'a str> {
    Some(match row.what {
        What::Spe(_) => "arm_spe",
        What::Sample { event, .. } => event,
    })
}

fn period(row: &ExportRow) -> Option<u64> {
    match row.what {
        What::Spe(_) => None,
        What::Sample { sample, .. } => sample.period,
    }
}

fn operation<'a>(row: &ExportRow<'a>) -> Option<&'a str> {
    let Some(record) = record(row) else {
        let kind = row.category.kind();
        return kind.touches_memory().then_some(if kind == Kind::STORE { "store" } else { "load" });
    };
    Some(match record.operation? {
        Operation::Load(_) => "load",
        Operation::Store(_) => "store",
        Operation::Branch { .. } => "branch",
        Operation::Other { unit: ExecutionUnit::Sve(_), .. } => "sve",
        Operation::Other { unit: ExecutionUnit::Sme { .. }, .. } => "sme",
        Operation::Other { .. } => "other",
        Operation::Reserved { .. } => "reserved",
    })
}

fn details(row: &ExportRow, out: &mut String) -> fmt::Result {
    let operation = record(row).and_then(|record| record.operation);
    operation.map_or(Ok(()), |operation| labels::details(operation, out))
}

fn total_latency(row: &ExportRow) -> Option<u64> {
    match row.what {
        What::Spe(record) => record.total_latency.map(u64::from),
        What::Sample { sample, .. } => sample.weight,
    }
}

fn data_address(row: &ExportRow) -> Option<u64> {
    match row.what {
        What::Spe(record) => Some(record.data_address?.0),
        What::Sample { sample, .. } => Some(sample.data_address?.0),
    }
}

fn physical_address(row: &ExportRow) -> Option<u64> {
    match row.what {
        What::Spe(record) => record.physical_address,
        What::Sample { sample, .. } => sample.physical_address,
    }
}

fn data_source(row: &ExportRow) -> Option<u64> {
    match row.what {
        What::Spe(record) => record.source,
        What::Sample { sample, .. } => Some(sample.data_source?.0),
    }
}

fn event_names(row: &ExportRow, out: &mut String) -> fmt::Result {
    record(row).map_or(Ok(()), |record| labels::events(record.events, out))
}

fn symoff(row: &ExportRow, out: &mut String) -> fmt::Result {
    row.code.function.map_or(Ok(()), |(name, offset)| write!(out, "{name}+{offset:#x}"))
}
