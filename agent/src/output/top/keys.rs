//! What each key does to the model.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{Model, Page, TABS, columns::Column};

pub enum Action {
    Quit,
    Suspend,
    Change(Change),
}

#[derive(Clone, Copy)]
pub enum Change {
    Lines(isize),
    Pages(isize),
    /// To another column of the table, or another tab of a target.
    Sideways(isize),
    Open,
    Back,
    Reverse,
    Pause,
    Notes,
    Zero,
}

impl Action {
    pub fn of(key: KeyEvent) -> Option<Self> {
        use KeyCode::Char;
        let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
        Some(Self::Change(match key.code {
            Char('c') if has_control => return Some(Self::Quit),
            Char('z') if has_control => return Some(Self::Suspend),
            // A line feed, which some terminals send for Enter.
            Char('j') if has_control => Change::Open,
            _ if has_control => return None,
            Char('q' | 'Q') => return Some(Self::Quit),
            KeyCode::Up | Char('k') => Change::Lines(-1),
            KeyCode::Down | Char('j') => Change::Lines(1),
            KeyCode::Home | Char('g') => Change::Lines(isize::MIN),
            KeyCode::End | Char('G') => Change::Lines(isize::MAX),
            KeyCode::PageUp => Change::Pages(-1),
            KeyCode::PageDown => Change::Pages(1),
            KeyCode::Left | KeyCode::BackTab | Char('h' | '<') => Change::Sideways(-1),
            KeyCode::Right | KeyCode::Tab | Char('l' | '>' | 's') => Change::Sideways(1),
            KeyCode::Enter => Change::Open,
            KeyCode::Esc | KeyCode::Backspace => Change::Back,
            Char('r') => Change::Reverse,
            Char('p' | ' ') => Change::Pause,
            Char('n') => Change::Notes,
            Char('z') => Change::Zero,
            _ => return None,
        }))
    }
}

impl Model {
    pub fn apply(&mut self, change: Change) {
        let height = Self::page_height(self.size);
        match (change, &self.page) {
            (Change::Lines(by), Page::Table) => self.move_cursor(by),
            (Change::Pages(by), Page::Table) => {
                self.move_cursor(by * Self::table_rows(height) as isize);
            }
            (Change::Lines(by), _) => self.scroll_by(by),
            (Change::Pages(by), _) => self.scroll_by(by * height as isize),
            (Change::Sideways(by), Page::Table) => {
                let columns = Column::sortable(self.shown());
                let now = columns.iter().position(|&column| column == self.sort).unwrap_or(0);
                (self.sort, self.is_reversed) = (columns[around(now, by, columns.len())], false);
            }
            (Change::Sideways(by), Page::Target(_)) => self.tab = around(self.tab, by, TABS.len()),
            (Change::Open, Page::Table) => {
                self.move_cursor(0);
                self.turn_to(self.chosen.clone().map_or(Page::Table, Page::Target));
            }
            (Change::Back, Page::Table) => self.chosen = None,
            (Change::Back, _) | (Change::Notes, Page::Notes) => self.turn_to(Page::Table),
            (Change::Notes, _) => self.turn_to(Page::Notes),
            (Change::Reverse, Page::Table) => self.is_reversed = !self.is_reversed,
            (Change::Pause, _) => self.paused = self.paused.is_none().then(|| self.board.clone()),
            (Change::Zero, Page::Target(label)) => {
                let entries = self.board.entries.iter_mut();
                entries.filter(|entry| entry.label == *label).for_each(|entry| entry.totals = None);
            }
            _ => {}
        }
    }

    fn turn_to(&mut self, page: Page) {
        (self.page, self.scroll) = (page, 0);
    }

    fn move_cursor(&mut self, by: isize) {
        let ranked = self.ranked();
        let row = self.cursor(&ranked).saturating_add_signed(by);
        self.chosen = ranked.get(row).or(ranked.last()).map(|entry| entry.label.clone());
    }

    fn scroll_by(&mut self, by: isize) {
        let lines = self.document(self.size.width.into()).len();
        let furthest = lines.saturating_sub(Self::page_height(self.size));
        self.scroll = self.scroll.min(furthest).saturating_add_signed(by).min(furthest);
    }
}

fn around(index: usize, by: isize, count: usize) -> usize {
    (index as isize + by).rem_euclid(count as isize) as usize
}
