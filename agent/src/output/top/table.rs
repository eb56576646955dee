//! The first page: a row for each target.

use ratatui::{style::Stylize, text::Line};

use super::{Model, bar, board::TopEntry, cells, columns::TopColumn};
use crate::output::{
    inert,
    table::{self, Cell, Table},
};

const HEADING_LINES: usize = 2;

impl Model {
    /// On a low screen, the heading makes way for the rows.
    pub(super) fn table_rows(height: usize) -> usize {
        height.saturating_sub(HEADING_LINES).max(1)
    }

    /// Gives the page of rows that has the cursor.
    pub(super) fn table(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        let ranked = self.ranked();
        if ranked.is_empty() {
            let text = "No BPF program is loaded. One that is loaded from now on appears here. \
                        For functions, start again with -k or -u.";
            let lines = cells::wrap(text, width).into_iter().filter(|_| !self.is_attaching);
            return lines.map(Line::from).collect();
        }
        let columns = TopColumn::fitting(self.shown(), self.sort, width);
        let (cursor, rows) = (self.cursor(&ranked), Self::table_rows(height));
        let page = ranked.iter().skip(cursor / rows * rows).take(rows);
        let table = Table {
            columns: columns.iter().map(|&(column, _)| self.heading(column)).collect(),
            rows: page.map(|entry| self.row(&columns, entry)).collect(),
            ..Table::default()
        };
        let widths: Vec<_> = columns.iter().map(|&(_, cells)| cells).collect();
        let mut lines = draw(&table, &widths, width, cursor % rows);
        lines.split_off((HEADING_LINES + rows).saturating_sub(height).min(lines.len()))
    }

    fn heading(&self, column: TopColumn) -> table::Column {
        let [upper, lower] = column.heading(self.shown()).map(|it| inert::line(&it).into_owned());
        let mark = match (column == TopColumn::Target) == self.is_reversed {
            _ if column != self.sort => "",
            true => "▼",
            false => "▲",
        };
        if column.is_numeric() {
            table::Column::Number(format!("{upper}\n{mark}{lower}"))
        } else {
            table::Column::Text(format!("{upper}\n{lower}{mark}"))
        }
    }

    fn row(&self, columns: &[(TopColumn, usize)], entry: &TopEntry) -> Vec<Cell> {
        let cells = columns.iter().map(|&(column, width)| column.cell(entry, self.shown(), width));
        match entry.excuse() {
            Some(excuse) => {
                cells.take(1).chain([Cell::Remark(excuse)]).take(columns.len()).collect()
            }
            None => cells.collect(),
        }
    }
}

/// Draws `table` on a screen that is `width` wide. Its titles have [`HEADING_LINES`] lines.
fn draw(table: &Table, widths: &[usize], width: usize, cursor: usize) -> Vec<Line<'static>> {
    let columns = || table.columns.iter().zip(widths.iter().copied());
    let aligned = |column: &table::Column, text: &str, cells| match column {
        table::Column::Text(_) => cells::left(text, cells),
        _ => cells::right(text, cells),
    };
    let heading = (0..HEADING_LINES).map(|line| {
        let titles = columns().map(|(column, cells)| {
            " ".to_owned() + &aligned(column, column.title().lines().nth(line).unwrap_or(""), cells)
        });
        Line::from(titles.collect::<String>().bold())
    });
    let rows = table.rows.iter().enumerate().map(|(index, row)| {
        let mut line = Line::default();
        for (cell, (column, cells)) in row.iter().zip(columns()) {
            // Only the name is reversed, which would turn a bar's light shades into the dark ones.
            let is_cursor = index == cursor && matches!(cell, Cell::Name(..));
            line.push_span(if is_cursor { ">" } else { " " });
            match cell {
                Cell::Name(name, _) if is_cursor => {
                    line.push_span(cells::name(name, cells).reversed());
                }
                Cell::Name(name, _) => line.push_span(cells::name(name, cells)),
                Cell::Remark(text) => {
                    line.push_span(cells::left(text, width.saturating_sub(line.width())));
                }
                Cell::Bar(loads) | Cell::RoughBar(loads) => {
                    line.push_span(if let Cell::Bar(_) = cell { " " } else { "~" });
                    line.extend(bar::levels(loads, cells - 1));
                }
                _ => line.push_span(aligned(column, &cell.text(), cells)),
            }
        }
        line
    });
    heading.chain(rows).collect()
}
