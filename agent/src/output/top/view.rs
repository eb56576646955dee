//! The whole screen: a page, between the lines that say how it was measured and what keys do.

use ratatui::{
    buffer::Buffer,
    layout::{Rect, Size},
    style::{Color, Stylize},
    text::Line,
    widgets::Widget,
};

use super::{AttachState, Model, TopPage, bar, board::IntervalSummary, cells};
use crate::{base::Level, model::Scope, output::text_style::percent};

/// The least heights for the title and help lines, and for all lines around the page.
const LOWEST_WITH_HELP: u16 = 5;
const LOWEST_WITH_ALL: u16 = 10;

impl Widget for &Model {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let (width, height) = (usize::from(area.width), Model::page_height(area.as_size()));
        let mut page = match (&self.page, &self.functions) {
            (TopPage::Table, Some(list)) => self.function_page(list, width, height),
            (TopPage::Table, None) => self.table(width, height),
            _ => self.document(width),
        };
        page.drain(..self.scroll.min(page.len().saturating_sub(height)));
        page.resize(height, Line::default());
        if area.height >= LOWEST_WITH_ALL {
            page.splice(..0, [self.kind_counts(), self.cost(), self.legend()]);
            page.push(cells::left(&self.remark().unwrap_or_default(), width).into());
        } else if area.height >= LOWEST_WITH_HELP {
            page.insert(0, self.kind_counts());
        }
        page.push(cells::left(&self.help(width), width).reversed().into());
        for (line, row) in page.iter().zip(area.rows()) {
            line.render(row, buffer);
            // A number that is cut short would read as another.
            if line.width() > width && width > 0 {
                buffer[(row.right() - 1, row.y)].set_char('…');
            }
        }
        if !self.settings.has_colour {
            buffer.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
    }
}

impl Model {
    pub(super) fn page_height(size: Size) -> usize {
        usize::from(match size.height {
            height @ LOWEST_WITH_ALL.. => height - 5,
            height @ LOWEST_WITH_HELP.. => height - 2,
            height => height,
        })
    }

    /// All lines of a page that scrolls.
    pub(super) fn document(&self, width: usize) -> Vec<Line<'static>> {
        match &self.page {
            TopPage::Table => Vec::new(),
            TopPage::Target(label) => self.detail(label, width),
            TopPage::Notes => {
                let notes = self.notes.iter().flat_map(|note| {
                    let lines = cells::wrap(&note.to_string(), width.saturating_sub(2))
                        .into_iter()
                        .enumerate();
                    lines.map(|(index, line)| {
                        (if index == 0 { "- " } else { "  " }).to_owned() + &line
                    })
                });
                ["notes, the newest first".bold().into()]
                    .into_iter()
                    .chain(notes.map(Line::from))
                    .collect()
            }
        }
    }

    fn kind_counts(&self) -> Line<'static> {
        let entries = &self.shown().entries;
        let count = |like: &AttachState| {
            entries.iter().filter(|entry| entry.attach_state.order() == like.order()).count()
        };
        let (waiting, skipped) =
            (count(&AttachState::Waiting), count(&AttachState::Skipped(String::new())));
        let mut parts = vec![format!("{} watched", entries.len() - waiting - skipped)];
        parts.extend((waiting > 0).then(|| format!("{waiting} waiting")));
        parts.extend((skipped > 0).then(|| format!("{skipped} skipped")));
        let mut line = Line::from("spe-agent top  ".bold());
        for (state, holds) in [("paused", self.paused.is_some()), ("attaching", self.is_attaching)]
        {
            line.extend([state.reversed(), "  ".into()].into_iter().filter(|_| holds));
        }
        let interval = self.settings.interval.as_secs_f64();
        line.push_span(format!("{}; every {interval} s; ~ estimate, ? unknown", parts.join(", ")));
        line
    }

    fn cost(&self) -> Line<'static> {
        // Rounded, since a percentage that was divided by 100 does not always come back.
        let budget = self.settings.budget.map(|share| (share * 1e8).round() / 1e6);
        let mut parts =
            vec![budget.map_or("no budget".to_owned(), |percent| format!("budget {percent}%"))];
        if let Some(IntervalSummary { overhead, observed, .. }) = &self.shown().last {
            parts.extend(observed.map(|share| format!("{} of calls observed", percent(share))));
            parts.push(overhead.clone());
        }
        parts.join("; ").into()
    }

    /// What the host lacks, and the glyphs of the levels.
    fn legend(&self) -> Line<'static> {
        let (board, mut line) = (self.shown(), Line::default());
        line.extend(board.lacks_pmu.then(|| "no PMU, so the cost is CPU time; ".into()));
        match &board.last {
            None => line.push_span("the first interval has not ended"),
            Some(_) if board.entries.iter().all(|entry| entry.last.is_none()) => {}
            Some(last) if !last.has_spe => line.push_span("no memory levels without SPE"),
            Some(_) => {
                let totals = board.entries.iter().filter_map(|entry| entry.totals.as_ref());
                let memories = totals.filter_map(|totals| totals.block.memory.as_ref());
                let occurs = |level| {
                    memories
                        .clone()
                        .any(|memory| memory.stats(Scope::Total).at(level).all.records > 0)
                };
                for level in Level::ALL.into_iter().filter(|&it| it <= Level::Remote || occurs(it))
                {
                    line.extend([bar::glyphs(level, 1), format!(" {}  ", level.name()).into()]);
                }
            }
        }
        line
    }

    /// The remark on the row under the cursor, or else on the run.
    fn remark(&self) -> Option<String> {
        let ranked = if self.page == TopPage::Table { self.ranked() } else { Vec::new() };
        let on_row = ranked.get(self.cursor(&ranked)).and_then(|entry| entry.remark());
        let note = self.notes.first().filter(|_| self.page != TopPage::Notes);
        on_row
            .or_else(|| self.shown().last.as_ref()?.trouble.clone())
            .or_else(|| note.map(|note| format!("note: {note}")))
    }

    /// The help line, with as many keys as fit.
    fn help(&self, width: usize) -> String {
        let pause = if self.paused.is_some() { "p resume" } else { "p pause" };
        let notes = format!("n notes ({})", self.notes.len());
        let keys: &[&str] = match self.page {
            TopPage::Table if self.functions.is_some() && self.opened().is_empty() => {
                &["Enter probe", "↑↓ move", "←→ sort", pause, &notes]
            }
            TopPage::Table if self.functions.is_some() => {
                &["Enter probe", "Esc back", "Tab details", "↑↓ move", pause, &notes]
            }
            TopPage::Table => &["Enter open", "↑↓ move", "←→ sort", "r reverse", pause, &notes],
            TopPage::Target(_) => {
                &["Esc back", "Tab next view", "↑↓ scroll", "z zero", pause, &notes]
            }
            TopPage::Notes => &["Esc back", "↑↓ scroll"],
        };
        let mut help = " q quit".to_owned();
        for key in keys {
            if cells::width(&help) + 2 + cells::width(key) > width {
                break;
            }
            help.extend(["  ", key]);
        }
        help
    }
}
