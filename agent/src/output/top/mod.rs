//! What `spe-agent top` shows. Pure: reports and keys change a model, and the screen follows from it.

mod bar;
mod board;
mod cells;
mod columns;
mod detail;
mod draw;
mod figures;
mod functions;
mod keys;
mod table;
#[cfg(test)]
mod tests;
mod view;

use std::{cmp::Ordering, time::Duration};

pub use board::AttachState;
use board::{TopBoard, TopEntry};
use columns::TopColumn;
pub use functions::FunctionList;
pub use keys::Action;
use ratatui::layout::Size;

use crate::{
    base::Note,
    model::{Dimension, Label},
};

/// What a target's loads are broken down by.
pub const TABS: [Dimension; 4] =
    [Dimension::Sym, Dimension::Line, Dimension::Data, Dimension::Symoff];
const NOTES_KEPT: usize = 200;

#[derive(Clone, Copy)]
pub struct TopSettings {
    pub interval: Duration,
    /// The share of each CPU that the probes may take.
    pub budget: Option<f64>,
    pub has_colour: bool,
}

pub struct Model {
    pub board: TopBoard,
    /// With `-p` and no target, the sampled functions, which take the table's place.
    pub functions: Option<FunctionList>,
    pub is_attaching: bool,
    /// The screen's size, which decides how far the paging keys move.
    pub size: Size,
    settings: TopSettings,
    /// The board as it was when the user paused.
    paused: Option<TopBoard>,
    /// The notes, the newest first.
    notes: Vec<Note>,
    page: TopPage,
    /// How many lines of a page other than the table have moved off the top.
    scroll: usize,
    /// The target under the cursor, which follows it from rank to rank. `None` is the first row.
    chosen: Option<Label>,
    /// An index into [`TABS`], or its length for the annotated code.
    tab: usize,
    sort: TopColumn,
    is_reversed: bool,
}

#[derive(Clone, PartialEq, Eq)]
enum TopPage {
    Table,
    Target(Label),
    Notes,
}

impl Model {
    pub fn new(settings: TopSettings) -> Self {
        Self {
            board: TopBoard::default(),
            functions: None,
            is_attaching: true,
            size: Size::ZERO,
            settings,
            paused: None,
            notes: Vec::new(),
            page: TopPage::Table,
            scroll: 0,
            chosen: None,
            tab: 0,
            sort: TopColumn::Cost,
            is_reversed: false,
        }
    }

    pub fn set_targets(&mut self, targets: Vec<(Label, AttachState)>) {
        let gone = self.board.set_targets(targets);
        let gone = if self.functions.is_some() { Vec::new() } else { gone };
        self.add_notes(
            gone.iter().map(|label| Note::general(format_args!("{label} was unloaded"))),
        );
    }

    /// Adds the notes that are new, since every round of targets repeats the same ones.
    pub fn add_notes(&mut self, notes: impl IntoIterator<Item = Note>) {
        for note in notes {
            if !self.notes.contains(&note) {
                self.notes.insert(0, note);
            }
        }
        self.notes.truncate(NOTES_KEPT);
    }

    fn shown(&self) -> &TopBoard {
        self.paused.as_ref().unwrap_or(&self.board)
    }

    /// The rows of the table. Those that lack the figure come last in either direction.
    fn ranked(&self) -> Vec<&TopEntry> {
        let (board, sort) = (self.shown(), self.sort);
        let directed = |order: Ordering| if self.is_reversed { order.reverse() } else { order };
        let figures = |entry| [sort, TopColumn::Calls].map(|by| by.figure(entry, board).value());
        let mut rows: Vec<_> = board.entries.iter().map(|entry| (entry, figures(entry))).collect();
        rows.sort_by(|(a, of_a), (b, of_b)| {
            if sort == TopColumn::Target {
                return directed(a.label.name.cmp(&b.label.name));
            }
            let by_figure = |index: usize| match (of_a[index], of_b[index]) {
                (Some(a), Some(b)) => directed(b.total_cmp(&a)),
                (a, b) => b.is_some().cmp(&a.is_some()),
            };
            by_figure(0)
                .then(by_figure(1))
                .then(a.attach_state.order().cmp(&b.attach_state.order()))
        });
        rows.into_iter().map(|(entry, _)| entry).collect()
    }

    fn cursor(&self, rows: &[&TopEntry]) -> usize {
        rows.iter().position(|entry| Some(&entry.label) == self.chosen.as_ref()).unwrap_or(0)
    }
}
