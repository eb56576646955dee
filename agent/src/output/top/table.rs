//! The first page: a row for each target.

use ratatui::text::Line;

use super::{Model, board::TopEntry, cells, columns::TopColumn, draw::draw};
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
        let mut lines = draw(&table, &widths, width, Some(cursor % rows));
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
