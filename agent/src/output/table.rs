//! A table for people. It is filled once, and drawn as text here or as part of a page in `html`.

use unicode_width::UnicodeWidthStr;

use super::inert;
use crate::{model::ByLevel, spe::Level};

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
    /// A stacked bar of loads by level, which only the HTML page draws.
    Bar,
}

pub enum Cell {
    /// The row's name, and a lesser line under it.
    Name(String, String),
    Text(String),
    /// The value to sort by, and the text to show.
    Number(f64, String),
    /// A share of the whole table.
    Meter(f64),
    Bar(ByLevel<f64>),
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

    fn title(&self) -> &str {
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

    pub fn unless_zero(value: f64, format: fn(f64) -> String) -> Self {
        if value > 0.0 { Self::Number(value, format(value)) } else { Self::Nothing }
    }

    fn text(&self) -> String {
        match self {
            Self::Name(name, detail) => format!("{name}  {detail}").trim_end().to_owned(),
            Self::Text(text) | Self::Number(_, text) => text.clone(),
            Self::Meter(share) => format!("{:.1}%", 100.0 * share),
            Self::Bar(_) => String::new(),
            Self::Nothing | Self::Unknown => "-".to_owned(),
        }
    }
}

impl Table {
    /// The titles and the rows, aligned for a terminal. Each line starts with `indent`.
    pub fn text(&self, indent: &str) -> String {
        let titles: Vec<_> = self.columns.iter().map(|column| column.title().to_owned()).collect();
        let titles = Some(titles).filter(|titles| titles.iter().any(|title| !title.is_empty()));
        let rows = self.rows.iter().map(|row| row.iter().map(Cell::text).collect());
        let inert = |line: Vec<String>| line.iter().map(|it| inert::line(it).into()).collect();
        let lines: Vec<Vec<String>> = titles.into_iter().chain(rows).map(inert).collect();
        let widest = |column: usize| lines.iter().map(|line| width(&line[column])).max();
        let widths: Vec<_> = (0..self.columns.len()).filter_map(widest).collect();

        let mut out = String::new();
        for line in &lines {
            let cells = line.iter().zip(&self.columns).zip(&widths);
            let padded = cells.map(|((cell, column), widest)| {
                let blanks = " ".repeat(widest - width(cell));
                if let Column::Text(_) = column { format!("{cell}{blanks}") } else { blanks + cell }
            });
            out.extend([indent, padded.collect::<Vec<_>>().join("  ").trim_end(), "\n"]);
        }
        out
    }
}

/// How many of a terminal's cells `text` takes.
#[inline]
pub fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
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
