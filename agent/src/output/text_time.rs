//! A target's time by function, line, instruction or stack, as tables for people.

use thousands::Separable;

use super::{
    table::{Cell, Column, Table},
    text_memory::doubts,
    text_style::{INDENT, percent, small_number},
};
use crate::model::{
    Dimension,
    rows::{TimePart, TimeView},
    share,
};

const PARTS_SHOWN: usize = 10;

impl TimeView<'_> {
    /// The first `most` parts, or why there are none.
    pub(super) fn table(&self, key: Dimension, most: usize) -> Result<Table, String> {
        let (parts, whole) = (self.parts(key), self.whole());
        let source = self.0.memory.source;
        if self.0.is_unknown() {
            return Err(format!(
                "samples of {source} cannot divide these calls{}",
                doubts(whole.status)
            ));
        } else if parts.is_empty() {
            return Err(format!("no sample of {source} fell in a call"));
        }
        let row = |TimePart { name, share: part, row }: &TimePart| {
            let margin = row.margin.zip(row.count).and_then(|(margin, count)| share(margin, count));
            vec![
                Cell::of(*part, percent),
                Cell::of(row.per_call, small_number),
                Cell::of(margin, |it| format!("+-{:.0}%", (100.0 * it).ceil())),
                Cell::of(row.raw.map(|it| it as f64), |it| it.separate_with_commas()),
                Cell::Name(name.clone(), String::new()),
            ]
        };
        let figures = ["share", &format!("{}/call", whole.unit.name()), "margin", "samples"]
            .map(Column::number);
        let more = parts.len().saturating_sub(most);
        Ok(Table {
            label: format!("by {}, from samples of {source}{}", key.name(), doubts(whole.status)),
            columns: figures.into_iter().chain([Column::text(key.name())]).collect(),
            rows: parts.iter().take(most).map(row).collect(),
            sorted_by: Some(0),
            remark: if more == 0 { String::new() } else { format!("and {more} more") },
        })
    }

    pub(super) fn text(&self) -> String {
        let tables = self.keys().map(|key| {
            let table = self.table(key, PARTS_SHOWN)?;
            let more = if table.remark.is_empty() {
                String::new()
            } else {
                format!("{INDENT}  {}, which --format csv lists\n", table.remark)
            };
            Ok(format!("{INDENT}{}\n{}{more}", table.label, table.text(&format!("{INDENT}  "))))
        });
        tables.collect::<Result<_, String>>().unwrap_or_else(|why| format!("{INDENT}{why}\n"))
    }
}
