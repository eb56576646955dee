//! The report for people.

use std::{fmt::Write as _, io::Write};

use anyhow::Result;

use super::{
    RecordingReport, ReportParts, ReportView, annotation, cachelines, calls, children,
    columns::{ReportColumn, columns},
    header, print_lines, remarks, stats,
};
use crate::{
    base::Level,
    model::{Counts, Dimension, Gap, Line, Rank, Value},
    output::{
        inert,
        table::{self, Aligner, Number},
        text_memory::stall_causes,
        write_whole,
    },
};

/// A longer name pushes the rest of its own row to the right.
const WIDEST_KEY: usize = 40;

pub fn print(report: &RecordingReport<'_>, out: &mut impl Write) -> Result<()> {
    if report.parts != ReportParts::Rows {
        write_whole(out, &(header::text(report) + "\n"))?;
    }
    write_whole(out, &summary(report))?;
    if report.parts == ReportParts::Header {
        return Ok(());
    }
    if let Some(lines) = &report.table.cachelines {
        return write_whole(out, &cachelines::text(lines, report.limit));
    }
    match report.view {
        ReportView::Rows => {}
        ReportView::Children => return write_whole(out, &children::text(report)),
        ReportView::Calls(sampling) => return write_whole(out, &calls::text(report, sampling)),
        ReportView::Annotations => return write_whole(out, &annotation::text(report)),
        ReportView::Stats => return write_whole(out, &stats::text(report)),
    }
    let (table, header) = (report.table, &report.outcome.header);
    let columns = columns(table, header);
    for mut lines in table.intervals() {
        let mut title = String::from("\n");
        let total = if report.has_intervals {
            let mut total = Counts::default();
            for line in &lines {
                line.add_to(&mut total);
            }
            let start =
                lines[0].interval().map_or("no time".into(), |start| format!("from {start}"));
            writeln!(title, "{start}: {}", hits(&total))?;
            total
        } else {
            table.total.clone()
        };
        lines.retain(|line| line.weight() > 0 || !matches!(table.rank, Rank::Event(_)));
        let hidden = lines.len().saturating_sub(report.limit);
        lines.truncate(report.limit);
        let layout = ReportColumns::new(&columns, &table.keys, &lines, &total);
        write_whole(out, &(title + &layout.heading))?;
        print_lines(out, &lines, |lines, _| Ok(layout.rows(lines)))?;
        write_whole(out, &remarks::more(hidden))?;
    }
    Ok(())
}

fn summary(report: &RecordingReport<'_>) -> String {
    let total = &report.table.total;
    let list = |title: &str, counts: &mut dyn Iterator<Item = (&str, u64)>| {
        let items: Vec<_> = counts
            .map(|(name, count)| format!("{} {}", inert::line(name), Number::Count(count)))
            .collect();
        if items.is_empty() { String::new() } else { format!("  {title:<8}{}\n", items.join(", ")) }
    };
    let name_of = |event| report.outcome.header.events.name(event);
    let levels = Level::ALL.map(|level| (level.name(), total.memory.records_at(level)));
    let latency = Level::ALL.into_iter().filter_map(|level| {
        Some((level.name(), total.memory.at(level).mean_latency()?.round() as u64))
    });
    let events =
        total.events().filter(|_| total.records > 0).map(|(event, count)| (event.name, count));
    [
        format!("{}: {}\n", inert::line(report.name), hits(total)),
        list("samples", &mut total.sampled.iter().map(|(&event, it)| (name_of(event), it.count))),
        list("kinds", &mut total.kinds().into_iter().filter(|&(_, count)| count > 0)),
        list("levels", &mut levels.into_iter().filter(|&(_, count)| count > 0)),
        list("latency", &mut { latency }),
        stall_causes(&total.memory).map(|it| format!("  {:<8}{it}\n", "stall")).unwrap_or_default(),
        list("events", &mut { events }),
        format!("  {:<8}{}\n", "losses", remarks::losses(report.outcome)),
    ]
    .concat()
}

fn hits(counts: &Counts) -> String {
    let records = remarks::counted(counts.records, "SPE record");
    let samples = remarks::counted(counts.samples(), "sample");
    match (counts.records, counts.samples()) {
        (1.., 0) => records,
        (0, 1..) => samples,
        _ => format!("{records} and {samples}"),
    }
}

/// The columns of figures and then the keys, aligned for the rows of one interval.
struct ReportColumns<'a> {
    columns: &'a [(ReportColumn, String)],
    keys: &'a [Dimension],
    total: &'a Counts,
    heading: String,
    aligner: Aligner<'a>,
}

impl<'a> ReportColumns<'a> {
    fn new(
        columns: &'a [(ReportColumn, String)],
        keys: &'a [Dimension],
        lines: &[Line<'_>],
        total: &'a Counts,
    ) -> Self {
        let of_figures = columns.iter().map(|(column, _)| match column {
            ReportColumn::Share(_) | ReportColumn::Level(_) => {
                Number::Share(1, 1).to_string().len()
            }
            _ => column.of(total, total).to_string().len(),
        });
        let of_keys = keys.iter().enumerate().map(|(index, &key)| {
            let mut text = String::new();
            let width = |line: &Line<'_>| {
                text.clear();
                write_value(&mut text, &line.value(key));
                table::width(&text)
            };
            let padded = if index + 1 < keys.len() { lines } else { &[] };
            padded.iter().map(width).max().unwrap_or(0).min(WIDEST_KEY)
        });
        let widths: Vec<_> = of_figures.chain(of_keys).collect();
        let titles = columns.iter().map(|(_, title)| table::Column::number(title));
        let titles = titles.chain(keys.iter().map(|key| table::Column::text(key.name())));
        let table = table::Table { columns: titles.collect(), ..table::Table::default() };
        let aligner = table.aligner("  ", |column| widths[column]);
        Self { columns, keys, total, heading: table.heading(&aligner), aligner }
    }

    fn rows(&self, lines: &[Line<'_>]) -> String {
        let mut out = String::with_capacity(200 * lines.len());
        for line in lines {
            let (counts, mut row) = (line.counts(), self.aligner.row(&mut out));
            for (column, _) in self.columns {
                row.number(column.of(&counts, self.total));
            }
            for &key in self.keys {
                row.left(|out| write_value(out, &line.value(key)));
            }
            if let Some(reason) = line.unknown() {
                out.extend(["  (", reason.word(), ")"]);
            }
            for (key, gap) in self.keys.iter().filter_map(|&key| Some((key, line.gap(key)?))) {
                match gap {
                    Gap::Symbol(reason) if line.unknown() == Some(reason) => {}
                    _ if self.keys.len() == 1 => out.extend(["  (", gap.word(), ")"]),
                    _ => out.extend(["  (", key.name(), ": ", gap.word(), ")"]),
                }
            }
            out.push('\n');
        }
        out
    }
}

fn write_value(out: &mut String, value: &Value<'_>) {
    match *value {
        Value::Text(text) => out.push_str(&inert::line(text)),
        Value::Number(Some(number)) => out.push_str(itoa::Buffer::new().format(number)),
        Value::Address(Some(address)) => _ = write!(out, "{address:#x}"),
        Value::Number(None) | Value::Address(None) => out.push('-'),
    }
}
