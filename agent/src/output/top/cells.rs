//! Fits text to a number of a terminal's cells. Names from outside become plain text here.

use crate::output::inert;
pub use crate::output::table::width;

/// How many cells are kept of a long name's end, which has its id or its line number.
const TAIL_KEPT: usize = 12;

/// Pads `text` to `cells`, or cuts its end.
pub fn left(text: &str, cells: usize) -> String {
    fit(text, cells, 0)
}

/// Pads `text` to `cells`, or cuts its middle.
pub fn name(text: &str, cells: usize) -> String {
    fit(text, cells, TAIL_KEPT.min(cells / 2))
}

pub fn right(text: &str, cells: usize) -> String {
    let text = left(text, cells);
    let words = text.trim_end_matches(' ');
    " ".repeat(text.len() - words.len()) + words
}

/// Breaks `text` between words into lines of at most `cells`.
pub fn wrap(text: &str, cells: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in inert::line(text).split(' ') {
        match lines.last_mut() {
            Some(line) if width(line) + 1 + width(word) <= cells => line.extend([" ", word]),
            _ => lines.push(name(word, cells.min(width(word)))),
        }
    }
    lines
}

fn fit(text: &str, cells: usize, tail: usize) -> String {
    let mut text = inert::line(text).into_owned();
    if width(&text) > cells {
        let Some(head) = cells.checked_sub(tail + 1) else { return " ".repeat(cells) };
        let end: Vec<_> = within(text.chars().rev(), tail).collect();
        text = within(text.chars(), head).chain(['…']).chain(end.into_iter().rev()).collect();
    }
    let padding = " ".repeat(cells.saturating_sub(width(&text)));
    text + &padding
}

fn within(letters: impl Iterator<Item = char>, cells: usize) -> impl Iterator<Item = char> {
    letters.scan(cells, |left, letter| {
        *left = left.checked_sub(width(letter.encode_utf8(&mut [0; 4])))?;
        Some(letter)
    })
}
