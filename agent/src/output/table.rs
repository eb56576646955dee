//! A table for people. It is filled once, and drawn as text here, on a page in `html`, or on the
//! screen in `top`.

mod aligner;
mod number;

pub use aligner::{Aligner, width};
pub use number::Number;

use super::inert;
use crate::{base::Level, model::ByLevel};

/// A table whose texts are raw, and are made inert when they are drawn.
#[derive(Default)]
pub struct Table {
    pub label: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    /// The column by which the rows descend.
    pub sorted_by: Option<usize>,
    pub remark: String,
}

pub enum Column {
    Text(String),
    Number(String),
    Level(Level),
    /// A stacked bar of loads by level, which text leaves out.
    Bar,
}

pub enum Cell {
    /// The row's name, and a lesser line under it.
    Name(String, String),
    Text(String),
    /// Why the row has no figures. It is the last cell, and takes their place.
    Remark(String),
    /// The value to sort by, and the text to show.
    Number(f64, String),
    /// A share of the whole table.
    Meter(f64),
    Bar(ByLevel<f64>),
    /// A bar that rests on few samples, or has another status.
    RoughBar(ByLevel<f64>),
    /// There is nothing to count, or it does not apply.
    Nothing,
    Unknown,
}

impl Column {
    pub fn text(title: &str) -> Self {
        Self::Text(title.to_owned())
    }

    pub fn number(title: &str) -> Self {
        Self::Number(title.to_owned())
    }

    pub fn title(&self) -> &str {
        match self {
            Self::Text(title) | Self::Number(title) => title,
            Self::Level(level) => level.name(),
            Self::Bar => "",
        }
    }
}

impl Cell {
    pub fn of(value: Option<f64>, format: fn(f64) -> String) -> Self {
        value.map_or(Self::Unknown, |value| Self::Number(value, format(value)))
    }

    /// A figure that is already written out, in a table that is not sorted.
    pub fn figure(text: impl Into<String>) -> Self {
        Self::Number(0.0, text.into())
    }

    pub fn unless_zero(value: f64, format: fn(f64) -> String) -> Self {
        if value > 0.0 { Self::Number(value, format(value)) } else { Self::Nothing }
    }

    pub fn text(&self) -> String {
        let text = match self {
            Self::Name(name, detail) => format!("{name}  {detail}").trim_end().to_owned(),
            Self::Text(text) | Self::Remark(text) | Self::Number(_, text) => text.clone(),
            Self::Meter(share) => format!("{:.1}%", 100.0 * share),
            Self::Bar(_) | Self::RoughBar(_) => String::new(),
            Self::Nothing | Self::Unknown => "-".to_owned(),
        };
        inert::line(&text).into_owned()
    }
}

impl Table {
    /// The titles and the rows, aligned for a terminal. Each line starts with `indent`.
    pub fn text(&self, indent: &str) -> String {
        self.text_with_widths(indent, |_| 0)
    }

    /// As [`Self::text`], with each column at least `least` wide, so that the tables of successive
    /// intervals line up.
    pub fn text_with_widths(&self, indent: &str, least: impl Fn(usize) -> usize) -> String {
        let widest = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            let cells = cells.filter(|cell| !matches!(cell, Cell::Remark(_)));
            cells.map(|cell| width(&cell.text())).fold(least(column), usize::max)
        };
        let aligner = self.aligner(indent, widest);
        let mut out = self.heading(&aligner);
        for row in &self.rows {
            self.write_line(&mut out, &aligner, &row.iter().map(Cell::text).collect::<Vec<_>>());
        }
        out
    }

    /// Aligns rows that are not kept in the table. `widest` gives the width of a column's cells.
    pub fn aligner<'a>(&self, indent: &'a str, widest: impl Fn(usize) -> usize) -> Aligner<'a> {
        let widths = self.titles().enumerate().map(|(at, title)| width(&title).max(widest(at)));
        Aligner { indent, widths: widths.collect() }
    }

    /// The line of titles. Empty if no column has one.
    pub fn heading(&self, aligner: &Aligner<'_>) -> String {
        let (titles, mut out) = (self.titles().collect::<Vec<_>>(), String::new());
        if titles.iter().any(|title| !title.is_empty()) {
            self.write_line(&mut out, aligner, &titles);
        }
        out
    }

    fn titles(&self) -> impl Iterator<Item = String> {
        self.columns.iter().map(|column| inert::line(column.title()).into_owned())
    }

    fn write_line(&self, out: &mut String, aligner: &Aligner<'_>, texts: &[String]) {
        let start = out.len() + aligner.indent.len();
        let mut row = aligner.row(out);
        for (text, column) in texts.iter().zip(&self.columns) {
            match column {
                Column::Text(_) => row.left(|out| out.push_str(text)),
                _ => row.right(text),
            }
        }
        out.truncate(start + out[start..].trim_end().len());
        out.push('\n');
    }
}

#[test]
fn columns_line_up_whatever_their_names_hold() {
    let row = |name: &str, calls: f64| {
        vec![Cell::Text(name.to_owned()), Cell::unless_zero(calls, |it| it.to_string())]
    };
    let table = Table {
        columns: vec![Column::text("name"), Column::number("n")],
        rows: vec![row("解析器", 10.0), row("café", 0.0), row("a\nb", 7.0)],
        ..Table::default()
    };
    assert_eq!(table.text(" "), " name     n\n 解析器  10\n café     -\n a\\nb     7\n");
}
