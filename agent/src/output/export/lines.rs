//! CSV and JSON Lines: a line for each row.

use std::io::{self, Cursor, Write};

use anyhow::Result;

use super::{
    Destination, IN_MEMORY,
    columns::{COLUMNS, ExportValue},
};
use crate::{
    model::{
        Header,
        export::{ExportRow, Exporter},
    },
    output::{inert, records},
};

pub struct Csv<'a>(&'a mut Destination);

impl<'a> Csv<'a> {
    pub fn start(destination: &'a mut Destination) -> Result<Self> {
        destination.write((COLUMNS.map(|(name, _)| name).join(",") + "\r\n").as_bytes())?;
        Ok(Self(destination))
    }
}

pub struct CsvPart {
    writer: csv::Writer<Vec<u8>>,
    scratch: String,
}

impl Default for CsvPart {
    fn default() -> Self {
        Self { writer: records::writer(), scratch: String::new() }
    }
}

impl CsvPart {
    fn add(&mut self, row: &ExportRow) -> csv::Result<()> {
        for (_, column) in COLUMNS {
            match column.value(row, &mut self.scratch) {
                None => self.writer.write_field(""),
                Some(ExportValue::Number(number)) => {
                    self.writer.write_field(itoa::Buffer::new().format(number))
                }
                Some(ExportValue::Bits(bits)) => {
                    let mut text = Cursor::new([0; 18]);
                    write!(text, "{bits:#x}")?;
                    self.writer.write_field(&text.get_ref()[..text.position() as usize])
                }
                Some(ExportValue::Text(text)) => self.writer.write_field(&*inert::cell(text)),
            }?;
        }
        self.writer.write_record(None::<&str>)
    }
}

impl Exporter for Csv<'_> {
    type Part = CsvPart;

    fn add(part: &mut CsvPart, row: &ExportRow<'_>) {
        part.add(row).expect(IN_MEMORY);
    }

    fn write(&mut self, part: CsvPart, _: &Header) -> Result<()> {
        self.0.write(&part.writer.into_inner()?)
    }
}

pub struct JsonLines<'a>(pub &'a mut Destination);

#[derive(Default)]
pub struct JsonPart {
    text: Vec<u8>,
    scratch: String,
}

impl JsonPart {
    fn add(&mut self, row: &ExportRow) -> io::Result<()> {
        let (out, mut before) = (&mut self.text, "{\"");
        for (name, column) in COLUMNS {
            for text in [before, name, "\":"] {
                out.extend(text.as_bytes());
            }
            match column.value(row, &mut self.scratch) {
                None => out.extend(b"null"),
                Some(ExportValue::Number(number)) => serde_json::to_writer(&mut *out, &number)?,
                Some(ExportValue::Bits(bits)) => write!(out, "\"{bits:#x}\"")?,
                Some(ExportValue::Text(text)) => serde_json::to_writer(&mut *out, text)?,
            }
            before = ",\"";
        }
        out.write_all(b"}\n")
    }
}

impl Exporter for JsonLines<'_> {
    type Part = JsonPart;

    fn add(part: &mut JsonPart, row: &ExportRow<'_>) {
        part.add(row).expect(IN_MEMORY);
    }

    fn write(&mut self, part: JsonPart, _: &Header) -> Result<()> {
        self.0.write_json(&part.text)
    }
}
