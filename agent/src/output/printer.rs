//! Writes the reports of a live run.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};

use super::{Format, Layout, Period, html, table, write_whole};
use crate::profile::Report;

pub struct Printer {
    pub layout: Layout,
    stream: Box<dyn Write>,
    /// Those of a CSV file that is being continued, which an earlier release may have begun.
    columns: Option<usize>,
    pub page: Option<html::Run>,
}

impl Printer {
    pub fn open(layout: Layout, file: Option<&Path>, append: bool) -> Result<Self> {
        let mut continues_file = false;
        let mut stream: Box<dyn Write> = match file {
            Some(path) => {
                let file = File::options()
                    .create(true)
                    .write(true)
                    .append(append)
                    .truncate(!append)
                    .open(path);
                let file =
                    file.with_context(|| format!("cannot write to {}; check -o", path.display()))?;
                continues_file = file.metadata()?.len() > 0;
                Box::new(file)
            }
            None if matches!(layout.format, Format::Csv | Format::Json | Format::Html) => {
                Box::new(io::stdout())
            }
            None => Box::new(io::stderr()),
        };
        write_whole(&mut stream, &layout.header(file.is_some(), continues_file))?;
        let continued = file.filter(|_| continues_file && layout.format == Format::Csv);
        let page = (layout.format == Format::Html).then(html::Run::default);
        Ok(Self { columns: continued.and_then(table::columns_of), page, layout, stream })
    }

    /// Whether all of each row is written.
    pub fn has_all_columns(&self) -> bool {
        self.columns.is_none_or(|columns| columns == table::CSV_HEADER.split(',').count())
    }

    pub fn print(&mut self, report: &Report, period: Period) -> Result<()> {
        let mut text = match &mut self.page {
            Some(page) => page.render(&self.layout, report, period),
            None => self.layout.render(report, period, jiff::Timestamp::now())?,
        };
        if let Some(columns) = self.columns {
            text = table::narrowed(&text, columns)?;
        }
        write_whole(&mut self.stream, &text)
    }
}
