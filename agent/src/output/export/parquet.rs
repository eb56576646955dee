//! Parquet: parts are gathered by column, and written a row group at a time.

use std::{mem, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::{
    basic::{Compression, LogicalType, Repetition, Type as Physical, ZstdLevel},
    column::writer::ColumnWriter,
    data_type::ByteArray,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::types::Type,
};

use super::{
    Destination,
    columns::{COLUMNS, ExportColumn, ExportValue},
};
use crate::model::{
    Header,
    export::{ExportRow, Exporter},
};

/// The heap that the rows of one group may take while they wait.
const GROUP_BYTES: usize = 16 << 20;

pub struct Parquet<'a> {
    destination: &'a mut Destination,
    writer: SerializedFileWriter<Vec<u8>>,
    group: Vec<ParquetBatch>,
    group_bytes: usize,
}

#[derive(Default)]
pub struct ParquetBatch {
    columns: [Values; COLUMNS.len()],
    scratch: String,
}

/// One column of a part.
#[derive(Default)]
struct Values {
    /// Parquet's definition levels: for each row, 1 if it has a value.
    levels: Vec<i16>,
    /// The values, or in a text column, where each value ends in `text`.
    numbers: Vec<i64>,
    text: Vec<u8>,
}

impl Values {
    fn push(&mut self, value: Option<ExportValue>) {
        self.levels.push(value.is_some().into());
        self.numbers.extend(value.map(|value| match value {
            ExportValue::Number(number) | ExportValue::Bits(number) => number.cast_signed(),
            ExportValue::Text(text) => {
                self.text.extend(text.as_bytes());
                self.text.len() as i64
            }
        }));
    }

    /// Frees spare capacity, and returns how many bytes are still in use.
    fn shrink(&mut self) -> usize {
        self.levels.shrink_to_fit();
        self.numbers.shrink_to_fit();
        self.text.shrink_to_fit();
        size_of::<Self>()
            + size_of_val(&*self.levels)
            + size_of_val(&*self.numbers)
            + self.text.len()
    }

    fn write(self, writer: &mut ColumnWriter) -> Result<usize> {
        let levels = Some(&*self.levels);
        Ok(match writer {
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(&self.numbers, levels, None)
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let (text, mut start) = (Bytes::from(self.text), 0);
                let ends = self.numbers.iter().map(|&end| end as usize);
                let texts = ends.map(|end| text.slice(mem::replace(&mut start, end)..end).into());
                writer.write_batch(&texts.collect::<Vec<ByteArray>>(), levels, None)
            }
            _ => unreachable!("the schema has no other type"),
        }?)
    }
}

impl<'a> Parquet<'a> {
    pub fn start(destination: &'a mut Destination) -> Result<Self> {
        let fields = COLUMNS.into_iter().map(field).collect::<Result<_>>()?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        // Indexes of pages would stay on the heap until the end.
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build();
        let writer = SerializedFileWriter::new(Vec::new(), schema.into(), properties.into())?;
        Ok(Self { destination, writer, group: Vec::new(), group_bytes: 0 })
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.group.is_empty() {
            self.write_group()?;
        }
        self.destination.write(&self.writer.into_inner()?)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for index in 0..COLUMNS.len() {
            let mut column = group.next_column()?.context("the schema lacks a column")?;
            for part in &mut self.group {
                mem::take(&mut part.columns[index]).write(column.untyped())?;
            }
            column.close()?;
        }
        group.close()?;
        (self.group, self.group_bytes) = Default::default();
        self.destination.write(&mem::take(self.writer.inner_mut()))
    }
}

fn field((name, column): (&str, ExportColumn)) -> Result<Arc<Type>> {
    let (physical, logical) = match column {
        ExportColumn::Number(_) | ExportColumn::Bits(_) => {
            (Physical::INT64, LogicalType::integer(64, false))
        }
        ExportColumn::Text(_) | ExportColumn::Words(_) => {
            (Physical::BYTE_ARRAY, LogicalType::String)
        }
    };
    let field = Type::primitive_type_builder(name, physical).with_logical_type(Some(logical));
    Ok(field.with_repetition(Repetition::OPTIONAL).build()?.into())
}

impl Exporter for Parquet<'_> {
    type Part = ParquetBatch;

    fn add(part: &mut ParquetBatch, row: &ExportRow<'_>) {
        for (values, (_, column)) in part.columns.iter_mut().zip(COLUMNS) {
            values.push(column.value(row, &mut part.scratch));
        }
    }

    fn write(&mut self, mut part: ParquetBatch, _: &Header) -> Result<()> {
        if !part.columns[0].levels.is_empty() {
            self.group_bytes += part.columns.iter_mut().map(Values::shrink).sum::<usize>();
            self.group.push(part);
        }
        if self.group_bytes < GROUP_BYTES { Ok(()) } else { self.write_group() }
    }
}
