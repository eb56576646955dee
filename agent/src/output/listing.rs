//! The tables of `spe-agent list`.

use super::{
    printable,
    table::{Cell, Column, Table},
};

pub struct Listing {
    title: String,
    columns: Option<Vec<String>>,
    rows: Vec<Vec<String>>,
}

impl Listing {
    pub fn new(title: impl Into<String>, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self { title: title.into(), columns: None, rows: rows.into_iter().collect() }
    }

    /// A listing with named columns is shown even when it has no rows.
    #[must_use]
    pub fn with_columns(self, names: &[&str]) -> Self {
        Self { columns: Some(names.iter().map(|&name| name.to_owned()).collect()), ..self }
    }

    pub fn render(&self, pattern: Option<&str>) -> String {
        let pattern = pattern.unwrap_or_default().to_lowercase();
        let matches =
            |row: &&Vec<String>| row.iter().any(|cell| cell.to_lowercase().contains(&pattern));
        let rows: Vec<Vec<_>> = (self.rows.iter().filter(matches))
            .map(|row| row.iter().cloned().map(Cell::Text).collect())
            .collect();
        let untitled = || Some(vec![String::new(); rows.first()?.len()]);
        let Some(titles) = self.columns.clone().or_else(untitled) else { return String::new() };
        let columns = titles.into_iter().map(Column::Text).collect();
        let table = Table { columns, rows, ..Table::default() };
        format!("{}\n{}\n", printable(&self.title), table.text("  "))
    }
}
