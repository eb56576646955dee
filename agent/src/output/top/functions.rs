//! The first page under `-p`: a process's functions by their samples. Opening one probes it, and lists its callees.

use std::cmp::Reverse;

use ratatui::{style::Stylize, text::Line};
use thousands::Separable;

use super::{Model, TopPage, cells, draw::draw, keys::ViewChange};
use crate::{
    model::{Estimate, FunctionShare, FunctionShares, Label, SampleSource},
    output::{
        table::{Cell, Column, Number, Table},
        text_style::estimate,
    },
};

const SHARE_WIDTH: usize = 7;
const ESTIMATE_WIDTH: usize = 18;
/// On a narrower screen, SPE's estimates make way for the names.
const WIDE: usize = 90;

#[derive(Default)]
pub struct FunctionList {
    pub shares: FunctionShares,
    /// The functions that have been opened, the outermost first.
    pub opened: Vec<String>,
    /// The target of the last of them, or why it has none. `None` until that is known.
    pub innermost: Option<Result<Label, String>>,
    /// The function under the cursor. `None` is the first row.
    chosen: Option<String>,
    is_by_total: bool,
}

impl FunctionList {
    fn last_opened(&self) -> Option<&FunctionShare> {
        self.shares.functions.iter().find(|it| Some(&it.name) == self.opened.last())
    }

    /// Each row's function, and its samples with those of its callees.
    fn rows(&self) -> Vec<(&FunctionShare, u64)> {
        let all = &self.shares.functions;
        let mut rows: Vec<_> = if self.opened.is_empty() {
            all.iter().map(|it| (it, it.total)).collect()
        } else {
            let callees = self.last_opened().into_iter().flat_map(|it| &it.callees);
            callees.map(|&(position, samples)| (&all[position], samples)).collect()
        };
        let by_own = !self.is_by_total && self.opened.is_empty();
        rows.sort_by_key(|&(it, total)| {
            (Reverse((if by_own { it.own } else { 0 }, total)), &it.name)
        });
        rows
    }

    fn cursor(&self) -> usize {
        self.rows().iter().position(|(it, _)| Some(&it.name) == self.chosen.as_ref()).unwrap_or(0)
    }

    fn move_cursor(&mut self, by: isize) {
        let rows = self.rows();
        let row = rows.get(self.cursor().saturating_add_signed(by)).or(rows.last());
        self.chosen = row.map(|(it, _)| it.name.clone());
    }

    fn table(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        let (rows, cursor, room) = (self.rows(), self.cursor(), height.saturating_sub(1).max(1));
        let has_calls =
            width >= WIDE && rows.iter().any(|(it, _)| it.operations_per_call.is_some());
        let row = |&(function, total): &(&FunctionShare, u64)| {
            let shares = [function.own, total]
                .map(|it| Cell::figure(Number::Share(it, self.shares.samples).to_string()));
            let estimates = [function.calls_a_second, function.operations_per_call]
                .into_iter()
                .filter(|_| has_calls);
            let estimates = estimates
                .map(|it: Option<Estimate>| Cell::figure(it.map_or("?".to_owned(), estimate)));
            shares
                .into_iter()
                .chain(estimates)
                .chain([Cell::Name(function.name.clone(), String::new())])
                .collect()
        };
        let shares = if self.is_by_total || !self.opened.is_empty() {
            ["self", "▼total"]
        } else {
            ["▼self", "total"]
        };
        let estimates = ["calls/s", "operations/call"].into_iter().filter(|_| has_calls);
        let table = Table {
            columns: shares
                .into_iter()
                .chain(estimates)
                .map(Column::number)
                .chain([Column::text("function")])
                .collect(),
            rows: rows.iter().skip(cursor / room * room).take(room).map(row).collect(),
            ..Table::default()
        };
        let mut widths = vec![SHARE_WIDTH; 2];
        widths.resize(table.columns.len() - 1, ESTIMATE_WIDTH);
        widths.push(width.saturating_sub(widths.iter().sum::<usize>() + widths.len() + 1));
        draw(&table, &widths, width, Some(cursor % room))
    }
}

impl Model {
    pub(super) fn function_page(
        &self,
        list: &FunctionList,
        width: usize,
        height: usize,
    ) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        let probed = self.shown().entries.len();
        if probed > 0 {
            lines.extend(self.table(width, (probed + 2).min(height / 2)));
            lines.push(Line::default());
        }
        let samples = format!(
            "{} samples of {}",
            list.shares.samples.separate_with_commas(),
            SampleSource::Timer
        );
        let title = list.opened.last().map_or_else(
            || format!("all functions, by {samples}"),
            |name| format!("the callees of {name}, by {samples}"),
        );
        lines.push(cells::left(&title, width).bold().into());
        if let Some(Err(why)) = &list.innermost {
            lines.extend(
                cells::wrap(&format!("It is not probed: {why}"), width).into_iter().map(Line::from),
            );
        }
        let callers =
            list.last_opened().map(|it| it.callers.join(", ")).filter(|it| !it.is_empty());
        lines.extend(callers.map(|it| cells::left(&format!("called by {it}"), width).into()));
        lines.extend(list.table(width, height.saturating_sub(lines.len())));
        lines
    }

    /// Returns whether the list of functions has taken the key.
    pub(super) fn apply_to_functions(&mut self, change: ViewChange) -> bool {
        let Some(list) = self.functions.as_mut().filter(|_| self.page == TopPage::Table) else {
            return false;
        };
        match change {
            ViewChange::Lines(by) => list.move_cursor(by),
            ViewChange::Pages(by) => list.move_cursor(by * Self::page_height(self.size) as isize),
            ViewChange::Sideways(_) => match &list.innermost {
                Some(Ok(label)) => (self.page, self.scroll) = (TopPage::Target(label.clone()), 0),
                _ => list.is_by_total = !list.is_by_total,
            },
            ViewChange::Open => {
                list.move_cursor(0);
                if let Some(name) = list.chosen.take() {
                    list.opened.push(name);
                    list.innermost = None;
                }
            }
            ViewChange::Back => (list.chosen, list.innermost) = (list.opened.pop(), None),
            _ => return false,
        }
        true
    }

    /// The functions that are to have probes.
    pub fn opened(&self) -> &[String] {
        self.functions.as_ref().map_or(&[], |list| &list.opened)
    }

    pub fn set_shares(&mut self, shares: FunctionShares) {
        if let Some(list) = self.functions.as_mut().filter(|_| self.paused.is_none()) {
            list.shares = shares;
        }
    }

    pub fn set_innermost(&mut self, innermost: Option<Result<Label, String>>) {
        self.chosen = innermost.clone().and_then(Result::ok);
        self.functions.get_or_insert_default().innermost = innermost;
    }
}
