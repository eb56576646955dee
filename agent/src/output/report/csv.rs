//! The report's rows as CSV.

use std::{borrow::Cow, io::Write};

use anyhow::Result;
use serde_json::Value as Json;

use super::{
    RecordingReport, ReportParts, STALL_NAMES, cachelines, derived::DerivedRows, header,
    json::latency, lost, print_lines, stall_figures,
};
use crate::{
    base::Level,
    model::{Dimension, Gap, Line, RecordingProfile, SpeEvent, Unknown, Value},
    output::{inert, log, records::writer, write_whole},
};

pub fn print(report: &RecordingReport<'_>, out: &mut impl Write) -> Result<()> {
    match report.parts {
        ReportParts::Rows => {}
        ReportParts::HeaderAndRows => log(&header::text(report)),
        ReportParts::Header => {
            let facts = header::facts(report).into_iter();
            let rows = facts.map(|(name, value)| {
                vec![
                    name.into(),
                    inert::cell(&value.map(|it| it.to_string()).unwrap_or_default())
                        .into_owned()
                        .into(),
                ]
            });
            return write_whole(
                out,
                &render([vec!["name".into(), "value".into()]].into_iter().chain(rows))?,
            );
        }
    }
    if let Some(lines) = &report.table.cachelines {
        return write_whole(out, &cachelines::csv(lines, report.limit)?);
    }
    if let Some(DerivedRows { titles, rows }) = report.derived() {
        let cell = |value| match value {
            Json::Null => Cow::from(""),
            Json::String(text) => inert::cell(&text).into_owned().into(),
            number => number.to_string().into(),
        };
        let rows = rows.into_iter().map(|row| row.into_iter().map(cell).collect());
        let titles = titles.into_iter().map(Cow::from).collect();
        return write_whole(out, &render([titles].into_iter().chain(rows))?);
    }
    write_whole(out, &render([titles(report)].into_iter())?)?;
    print_lines(out, &report.lines(), |lines, _| {
        render(lines.iter().map(|&line| cells(report, line)))
    })
}

fn render<'a>(rows: impl Iterator<Item = Vec<Cow<'a, str>>>) -> Result<String> {
    let mut writer = writer();
    for row in rows {
        writer.write_record(row.iter().map(|cell| cell.as_bytes()))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn titles<'a>(report: &RecordingReport<'a>) -> Vec<Cow<'a, str>> {
    let table = report.table;
    let fixed = (report.has_intervals.then_some("time").into_iter())
        .chain(table.keys.iter().map(|key| key.name()))
        .chain(table.total.totals().map(|(name, _)| name))
        .chain(Level::ALL.map(Level::name))
        .chain(["mean_latency"])
        .chain(SpeEvent::ALL.map(|event| event.name))
        .chain(table.keys.contains(&Dimension::Sym).then_some("sym_unknown"));
    let sampled = table.total.sampled.keys().flat_map(|&event| {
        let name = inert::cell(report.outcome.header.events.name(event));
        ["samples", "period"].map(|what| format!("{name} {what}").into())
    });
    let gaps = details(table).map(|key| format!("{}_unknown", key.name()).into());
    let last = ["lost_cycles", "lost_pct"]
        .into_iter()
        .chain(table.keys.contains(&Dimension::Line).then_some("line_file"));
    let earlier = fixed.map(Cow::from).chain(sampled).chain(last.map(Cow::from)).chain(gaps);
    earlier.chain(STALL_NAMES.map(Cow::from)).collect()
}

fn details(table: &RecordingProfile) -> impl Iterator<Item = Dimension> {
    table.keys.iter().copied().filter(|key| key.is_detail())
}

fn cells<'a>(report: &RecordingReport<'_>, line: Line<'a>) -> Vec<Cow<'a, str>> {
    fn cell<'a>(value: Option<impl ToString>) -> Cow<'a, str> {
        value.map(|value| value.to_string()).unwrap_or_default().into()
    }
    let (table, counts) = (report.table, line.counts());
    let keys = table.keys.iter().map(|&key| match line.value(key) {
        Value::Text(text) => inert::cell(text),
        Value::Number(number) => cell(number),
        Value::Address(address) => cell(address.map(|address| format!("{address:#x}"))),
    });
    let number = |count| cell(Some(count));
    let sampled = table.total.sampled.keys().flat_map(|event| {
        counts.sampled.get(event).map_or([0, 0], |amount| [amount.count, amount.period])
    });
    let (lost_cycles, lost_percent) = lost(table, line, &counts);
    let file =
        || line.frames().map(|frames| inert::cell(&frames.innermost().file)).unwrap_or_default();
    (report.has_intervals.then(|| cell(line.interval())).into_iter())
        .chain(keys)
        .chain(counts.totals().map(|(_, count)| number(count)))
        .chain(Level::ALL.map(|level| number(counts.memory.records_at(level))))
        .chain([cell(latency(counts.memory.mean_latency()))])
        .chain(counts.events().map(|(_, count)| number(count)))
        .chain(
            table.keys.contains(&Dimension::Sym).then(|| cell(line.unknown().map(Unknown::word))),
        )
        .chain(sampled.map(number))
        .chain([cell(lost_cycles), cell(lost_percent)])
        .chain(table.keys.contains(&Dimension::Line).then(file))
        .chain(details(table).map(|key| cell(line.gap(key).map(Gap::word))))
        .chain(stall_figures(table, &counts, line.cycles_of_all()[1]).map(cell))
        .collect()
}
