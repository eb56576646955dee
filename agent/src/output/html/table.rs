//! Draws a table so that it can be sorted by any column of names or numbers.

use maud::{Markup, Render, html};

use super::{
    chart, levels,
    words::{self, plain},
};
use crate::output::table::{Cell, Column, Table};

impl Render for Table {
    fn render(&self) -> Markup {
        html! {
            .scroll role="region" aria-label=(plain(&self.label)) tabindex="0" {
                table {
                    thead { tr {
                        @for (index, column) in self.columns.iter().enumerate() {
                            (heading(column, (self.sorted_by == Some(index)).then_some("descending")))
                        }
                    } }
                    tbody { @for row in &self.rows { tr { @for cell in row { (cell) } } } }
                }
            }
            @if !self.remark.is_empty() { p.remark { (plain(&self.remark)) } }
        }
    }
}

fn heading(column: &Column, order: Option<&str>) -> Markup {
    html! {
        @match column {
            Column::Text(title) => th.text scope="col" { button { (plain(title)) } },
            Column::Number(title) => th scope="col" aria-sort=[order] { button { (plain(title)) } },
            Column::Level(level) => th scope="col" { button { (chart::key(*level)) } },
            Column::Bar => th.text.bar scope="col" { "Loads by level" },
        }
    }
}

impl Render for Cell {
    fn render(&self) -> Markup {
        html! {
            @match self {
                Self::Name(name, detail) => th.text scope="row" {
                    code { (plain(name)) }
                    @if !detail.is_empty() { " " small { (plain(detail)) } }
                },
                Self::Text(text) | Self::Remark(text) => td.text { (plain(text)) },
                Self::Number(value, text) => td data-value=(value) { (plain(text)) },
                Self::Meter(share) => td.meter data-value=(share) style=(format!("--share:{share:.3}")) {
                    (words::percent(*share))
                },
                Self::Bar(loads) | Self::RoughBar(loads) => td.bar { (levels::bar(loads)) },
                Self::Nothing => td.faint data-value="0" { "–" },
                Self::Unknown => td.faint { "unknown" },
            }
        }
    }
}
