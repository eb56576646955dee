//! Aligns the rows of a table as text, one at a time, so that millions need not be kept.

use std::slice;

use unicode_width::UnicodeWidthStr;

use super::number::{Number, pad};

/// The blanks between two columns.
const GAP: usize = 2;

pub struct Aligner<'a> {
    pub indent: &'a str,
    /// Each column's width. A wider cell pushes the rest of its own row to the right.
    pub widths: Vec<usize>,
}

/// Appends the cells of one row. Their text must be inert already.
pub struct RowWriter<'a> {
    out: &'a mut String,
    widths: slice::Iter<'a, usize>,
    /// The blanks before the next cell. They are left out if none follows.
    blanks: usize,
}

impl Aligner<'_> {
    /// Starts a row, which the caller ends.
    #[inline]
    pub fn row<'a>(&'a self, out: &'a mut String) -> RowWriter<'a> {
        out.push_str(self.indent);
        RowWriter { out, widths: self.widths.iter(), blanks: 0 }
    }
}

impl RowWriter<'_> {
    #[inline]
    pub fn number(&mut self, number: Number) {
        let cells = self.blanks + self.next_width();
        number.write(self.out, cells);
        self.blanks = GAP;
    }

    pub fn right(&mut self, text: &str) {
        let blanks = self.blanks + self.next_width().saturating_sub(width(text));
        pad(self.out, blanks);
        self.out.push_str(text);
        self.blanks = GAP;
    }

    /// Aligns to the left what `write` appends.
    #[inline]
    pub fn left(&mut self, write: impl FnOnce(&mut String)) {
        pad(self.out, self.blanks);
        let start = self.out.len();
        write(self.out);
        self.blanks = GAP + self.next_width().saturating_sub(width(&self.out[start..]));
    }

    #[inline]
    fn next_width(&mut self) -> usize {
        self.widths.next().copied().unwrap_or(0)
    }
}

/// How many of a terminal's cells `text` takes.
#[inline]
pub fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}
