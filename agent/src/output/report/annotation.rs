//! A function's source and assembly, with the samples of each instruction.

use std::path::Path;

use super::{RecordingReport, columns::columns};
use crate::{
    model::{AnnotatedInstruction, Annotation, Header, RecordingProfile},
    output::{
        inert,
        table::{Cell, Column, Number, Table},
    },
};

/// Where not all instructions fit, this many are kept on each side of a sampled one.
const CONTEXT: usize = 3;

/// The shares are those of the function. A function of over `most` instructions loses those that lie
/// far from its samples.
pub fn table(
    annotation: &Annotation,
    profile: &RecordingProfile,
    header: &Header,
    most: usize,
) -> Table {
    let (figures, all) = (columns(profile, header), &annotation.instructions);
    let is_shown = |nth: usize| {
        let mut near =
            all.iter().skip(nth.saturating_sub(CONTEXT)).take(nth.min(CONTEXT) + CONTEXT + 1);
        all.len() <= most || near.any(|it| it.counts.is_some())
    };
    let blanks = || figures.iter().map(|_| Cell::figure(""));
    let prose = |text: String| blanks().chain([Cell::figure(""), Cell::Text(text)]).collect();
    let (mut rows, mut last_line) = (Vec::new(), None);
    for (nth, AnnotatedInstruction { address, assembly, source, counts }) in all.iter().enumerate()
    {
        if !is_shown(nth) {
            rows.extend((nth == 0 || is_shown(nth - 1)).then(|| prose("...".to_owned())));
            continue;
        }
        if let Some(line) = source.as_ref().filter(|&line| last_line.replace(line) != Some(line)) {
            let file = Path::new(&*line.file).file_name().unwrap_or_default().display();
            rows.push(prose(format!(
                "{file}:{}  {}",
                line.line,
                line.text.as_deref().unwrap_or("")
            )));
        }
        let cells = figures.iter().map(|(column, _)| {
            match counts.as_ref().map(|it| column.of(it, &annotation.total)) {
                None | Some(Number::None) => Cell::figure(""),
                Some(number) => Cell::figure(number.to_string()),
            }
        });
        rows.push(
            cells
                .chain([
                    Cell::figure(format!("{address:x}")),
                    Cell::Text(format!("    {assembly}")),
                ])
                .collect(),
        );
    }
    let titles = figures.iter().map(|(_, title)| Column::number(title));
    let of_all = Number::Share(profile.rank.of(&annotation.total), profile.rank.of(&profile.total));
    Table {
        label: format!("{} in {}: {of_all} of all", annotation.function, annotation.dso),
        columns: titles.chain([Column::number("addr"), Column::text("")]).collect(),
        rows,
        sorted_by: None,
        remark: annotation.remarks.join("; "),
    }
}

pub fn text(report: &RecordingReport<'_>) -> String {
    let tables = report.table.annotations.iter().map(|annotation| {
        let table = table(annotation, report.table, &report.outcome.header, report.limit);
        let remark =
            if table.remark.is_empty() { String::new() } else { format!("  {}\n", table.remark) };
        format!("\n{}\n{remark}{}", inert::line(&table.label), table.text("  "))
    });
    tables.collect()
}
