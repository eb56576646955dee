//! What each key does to the model.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{Model, TABS, TopPage, columns::TopColumn};

pub enum Action {
    Quit,
    Suspend,
    Change(ViewChange),
}

#[derive(Clone, Copy)]
pub enum ViewChange {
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
            Char('j') if has_control => ViewChange::Open,
            _ if has_control => return None,
            Char('q' | 'Q') => return Some(Self::Quit),
            KeyCode::Up | Char('k') => ViewChange::Lines(-1),
            KeyCode::Down | Char('j') => ViewChange::Lines(1),
            KeyCode::Home | Char('g') => ViewChange::Lines(isize::MIN),
            KeyCode::End | Char('G') => ViewChange::Lines(isize::MAX),
            KeyCode::PageUp => ViewChange::Pages(-1),
            KeyCode::PageDown => ViewChange::Pages(1),
            KeyCode::Left | KeyCode::BackTab | Char('h' | '<') => ViewChange::Sideways(-1),
            KeyCode::Right | KeyCode::Tab | Char('l' | '>' | 's') => ViewChange::Sideways(1),
            KeyCode::Enter => ViewChange::Open,
            KeyCode::Esc | KeyCode::Backspace => ViewChange::Back,
            Char('r') => ViewChange::Reverse,
            Char('p' | ' ') => ViewChange::Pause,
            Char('n') => ViewChange::Notes,
            Char('z') => ViewChange::Zero,
            _ => return None,
        }))
    }
}

impl Model {
    pub fn apply(&mut self, change: ViewChange) {
        if self.apply_to_functions(change) {
            return;
        }
        let height = Self::page_height(self.size);
        match (change, &self.page) {
            (ViewChange::Lines(by), TopPage::Table) => self.move_cursor(by),
            (ViewChange::Pages(by), TopPage::Table) => {
                self.move_cursor(by * Self::table_rows(height) as isize);
            }
            (ViewChange::Lines(by), _) => self.scroll_by(by),
            (ViewChange::Pages(by), _) => self.scroll_by(by * height as isize),
            (ViewChange::Sideways(by), TopPage::Table) => {
                let columns = TopColumn::sortable(self.shown());
                let now = columns.iter().position(|&column| column == self.sort).unwrap_or(0);
                (self.sort, self.is_reversed) = (columns[around(now, by, columns.len())], false);
            }
            (ViewChange::Sideways(by), TopPage::Target(_)) => {
                self.tab = around(self.tab, by, TABS.len() + 1);
            }
            (ViewChange::Open, TopPage::Table) => {
                self.move_cursor(0);
                self.turn_to(self.chosen.clone().map_or(TopPage::Table, TopPage::Target));
            }
            (ViewChange::Back, TopPage::Table) => self.chosen = None,
            (ViewChange::Back, _) | (ViewChange::Notes, TopPage::Notes) => {
                self.turn_to(TopPage::Table);
            }
            (ViewChange::Notes, _) => self.turn_to(TopPage::Notes),
            (ViewChange::Reverse, TopPage::Table) => self.is_reversed = !self.is_reversed,
            (ViewChange::Pause, _) => {
                self.paused = self.paused.is_none().then(|| self.board.clone());
            }
            (ViewChange::Zero, TopPage::Target(label)) => {
                let entries = self.board.entries.iter_mut();
                entries.filter(|entry| entry.label == *label).for_each(|entry| entry.totals = None);
            }
            _ => {}
        }
    }

    fn turn_to(&mut self, page: TopPage) {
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
