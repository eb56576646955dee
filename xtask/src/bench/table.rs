//! Tables, to Markdown and back.

use std::{collections::HashMap, fmt};

use thousands::Separable;

const HEADING: &str = "### ";

pub struct Table {
    pub title: &'static str,
    /// The first stands above the rows' labels.
    pub columns: &'static [&'static str],
    pub rows: Vec<Row>,
}

pub struct Row {
    pub label: String,
    pub cells: Vec<Cell>,
}

pub enum Cell {
    Unmeasured,
    Text(String),
    /// Instructions, of which more is worse. Another run may read up to `slack` more.
    Guarded {
        value: f64,
        slack: f64,
    },
    Verdict {
        is_met: bool,
    },
}

impl Cell {
    pub fn number(value: Option<f64>, decimals: usize) -> Self {
        value.map_or(Self::Unmeasured, |value| Self::Text(number(value, decimals)))
    }
}

pub fn number(value: f64, decimals: usize) -> String {
    format!("{value:.decimals$}").separate_with_commas()
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmeasured => f.write_str("-"),
            Self::Text(text) => f.write_str(text),
            Self::Guarded { value, .. } => f.write_str(&number(*value, 0)),
            Self::Verdict { is_met } => f.write_str(if *is_met { "met" } else { "**missed**" }),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}{}\n\n| {} |", self.title, self.columns.join(" | "))?;
        writeln!(f, "|---|{}", "--:|".repeat(self.columns.len() - 1))?;
        self.rows.iter().try_for_each(|row| {
            let cells: Vec<_> = row.cells.iter().map(Cell::to_string).collect();
            writeln!(f, "| {} | {} |", row.label, cells.join(" | "))
        })
    }
}

pub fn to_markdown(tables: &[Table]) -> String {
    tables.iter().map(Table::to_string).collect::<Vec<_>>().join("\n")
}

#[derive(PartialEq, Eq, Hash)]
pub struct Place {
    pub title: String,
    pub row: String,
    pub column: String,
}

impl Place {
    pub fn new(title: &str, row: &str, column: &str) -> Self {
        Self { title: title.to_owned(), row: row.to_owned(), column: column.to_owned() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} / {} / {}", self.title, self.row, self.column)
    }
}

/// The cells of what [`to_markdown`] wrote.
pub struct Recorded(HashMap<Place, String>);

impl Recorded {
    pub fn parse(markdown: &str) -> Self {
        let mut cells = HashMap::new();
        for table in markdown.split(HEADING) {
            let title = table.lines().next().unwrap_or_default();
            let mut rows = table.lines().filter_map(|line| {
                Some(line.strip_prefix("| ")?.strip_suffix(" |")?.split(" | ").collect::<Vec<_>>())
            });
            let columns = rows.next().unwrap_or_default();
            for row in rows {
                for (column, cell) in columns.iter().zip(&row) {
                    cells.insert(Place::new(title, row[0], column), (*cell).to_owned());
                }
            }
        }
        Self(cells)
    }

    pub fn text(&self, place: &Place) -> Option<&str> {
        self.0.get(place).map(String::as_str)
    }

    pub fn number(&self, place: &Place) -> Option<f64> {
        self.text(place)?.replace(',', "").parse().ok()
    }
}
