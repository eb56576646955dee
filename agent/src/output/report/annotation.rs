//! The annotated functions of a recording.

use super::{RecordingReport, columns::columns};
use crate::{
    model::{Annotation, Counts, Header, RecordingProfile},
    output::{
        annotation, inert,
        table::{Cell, Column, Number, Table},
    },
};

/// The shares are those of the function. See [`annotation::table`] for `most`.
pub fn table(
    Annotation { function, dso, total, listing, counts }: &Annotation,
    profile: &RecordingProfile,
    header: &Header,
    most: usize,
) -> Table {
    let columns = columns(profile, header);
    let cells = |counts: &Counts| {
        let cells = columns.iter().map(|(column, _)| match column.of(counts, total) {
            Number::None => Cell::figure(""),
            number => Cell::figure(number.to_string()),
        });
        cells.collect()
    };
    let figures = counts.iter().map(|(&offset, counts)| (offset, cells(counts))).collect();
    let titles = columns.iter().map(|(_, title)| Column::number(title)).collect();
    let of_all = Number::Share(profile.rank.of(total), profile.rank.of(&profile.total));
    let label = format!("{function} in {dso}: {of_all} of all");
    annotation::table(label, listing, (titles, figures), most)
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
