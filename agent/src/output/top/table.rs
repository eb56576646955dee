//! The first page: a row for each target.

use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::{Model, board::Entry, cells, columns::Column};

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
        let columns = Column::fitting(self.shown(), self.sort, width);
        let (cursor, rows) = (self.cursor(&ranked), Self::table_rows(height));
        let heading = (0..HEADING_LINES).map(|line| self.heading(&columns, line));
        let page = ranked.iter().enumerate().skip(cursor / rows * rows).take(rows);
        heading
            .skip((HEADING_LINES + rows).saturating_sub(height))
            .chain(page.map(|(rank, entry)| self.row(&columns, entry, rank == cursor, width)))
            .collect()
    }

    fn heading(&self, columns: &[(Column, usize)], line: usize) -> Line<'static> {
        let cell = |&(column, width): &(Column, usize)| {
            let words = &column.heading(self.shown())[line];
            let mark = match (column == Column::Target) == self.is_reversed {
                _ if column != self.sort || line == 0 => "",
                true => "▼",
                false => "▲",
            };
            if column.is_numeric() {
                format!(" {}", cells::right(&format!("{mark}{words}"), width))
            } else {
                format!(" {}", cells::left(&format!("{words}{mark}"), width))
            }
        };
        columns.iter().map(cell).collect::<String>().bold().into()
    }

    fn row(
        &self,
        columns: &[(Column, usize)],
        entry: &Entry,
        has_cursor: bool,
        width: usize,
    ) -> Line<'static> {
        let (excuse, mut line) = (entry.excuse(), Line::default());
        for &(column, cells) in columns {
            let is_cursor = has_cursor && column == Column::Target;
            line.push_span(if is_cursor { ">" } else { " " });
            if let Some(excuse) = excuse.as_ref().filter(|_| column != Column::Target) {
                line.push_span(cells::left(excuse, width.saturating_sub(line.width())));
                break;
            }
            // Reversing a bar would turn its light shades into the dark ones.
            let shown = |span: Span<'static>| if is_cursor { span.reversed() } else { span };
            line.extend(column.cell(entry, self.shown(), cells).into_iter().map(shown));
        }
        line
    }
}
