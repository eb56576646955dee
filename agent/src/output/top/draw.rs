//! Draws a table on the screen.

use ratatui::{style::Stylize, text::Line};

use super::{bar, cells};
use crate::output::table::{Cell, Column, Table};

/// Draws `table` on a screen that is `width` wide. Titles can have several lines. With a `cursor`,
/// the rows are indented to make room for its mark.
pub fn draw(
    table: &Table,
    widths: &[usize],
    width: usize,
    cursor: Option<usize>,
) -> Vec<Line<'static>> {
    let columns = || table.columns.iter().zip(widths.iter().copied()).enumerate();
    let gap = |index| if index == 0 && cursor.is_none() { "" } else { " " };
    let aligned = |column: &Column, text: &str, cells| match column {
        Column::Text(_) | Column::Bar => cells::left(text, cells),
        Column::Number(_) | Column::Level(_) => cells::right(text, cells),
    };
    let title_lines = table.columns.iter().map(|column| column.title().split('\n').count()).max();
    let heading = (0..title_lines.unwrap_or(0)).map(|number| {
        let mut line = Line::default();
        for (index, (column, cells)) in columns() {
            let title = column.title().lines().nth(number).unwrap_or("");
            line.push_span(gap(index));
            if let Column::Level(level) = column {
                line.push_span((aligned(column, title, cells - 2) + " ").bold());
                line.push_span(bar::glyphs(*level, 1));
            } else {
                line.push_span(aligned(column, title, cells).bold());
            }
        }
        line
    });
    let rows = table.rows.iter().enumerate().map(|(number, row)| {
        let mut line = Line::default();
        for (cell, (index, (column, cells))) in row.iter().zip(columns()) {
            // Only the name is reversed, which would turn a bar's light shades into the dark ones.
            let is_cursor = cursor == Some(number) && matches!(cell, Cell::Name(..));
            line.push_span(if is_cursor { ">" } else { gap(index) });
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
