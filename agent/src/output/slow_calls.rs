//! The slow calls, and the division of wall time, for people.

use super::{
    table::{Cell, Column, Table},
    text_style::{number, percent, small_number},
};
use crate::model::{
    CallFacts, Selection, TargetStats,
    rows::{self, CallView, Row, SlowCallsView, WAIT_NAMES},
    share,
};

const FRAMES_SHOWN: usize = 12;

/// Such as `58.2 ms`.
fn time(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (size, unit) = units.into_iter().find(|it| nanoseconds >= it.0).unwrap_or((1.0, "ns"));
    if nanoseconds == 0.0 {
        "0".to_owned()
    } else {
        format!("{} {unit}", small_number(nanoseconds / size))
    }
}

fn figure(row: &Row) -> Cell {
    Cell::of(row.per_call, if row.unit.name() == "ns" { time } else { number })
}

/// How a target's wall time divides. `None` unless that is known.
pub fn wall_time(selection: &Selection, block: &TargetStats) -> Option<String> {
    let each: Vec<_> =
        rows::waits(selection, block).iter().map(|row| row.per_call).collect::<Option<_>>()?;
    let whole = Some(each.iter().sum()).filter(|&whole| whole > 0.0)?;
    let part =
        |(name, &part): (&str, &f64)| Some(format!("{} {name}", percent(share(part, whole)?)));
    let parts: Option<Vec<_>> = WAIT_NAMES.into_iter().zip(&each).map(part).collect();
    Some(format!("wall time: {}", parts?.join(", ")))
}

impl SlowCallsView<'_> {
    /// The figures of the first `most` calls beside the median call's, and then what else is known of each.
    pub(super) fn tables(&self, most: usize) -> Option<[Table; 2]> {
        let ranking = self.selection.ranking.as_ref()?;
        let calls: Vec<_> = self
            .calls()
            .enumerate()
            .filter(|(at, it)| *at < most || it.facts.is_none())
            .map(|it| it.1)
            .collect();
        let titles = calls.first()?.events.iter().map(|row| &*row.event).chain(WAIT_NAMES);
        let figures = |call: &CallView<'_>| {
            let figures = call.events.iter().chain(&call.waits).map(figure);
            [Cell::Name(call.key.clone(), String::new())].into_iter().chain(figures).collect()
        };
        let (slow, by) = (self.slow, &self.selection.events[ranking.by[0].0].label);
        let remarks = [
            Some(format!("the median is that of {} calls drawn at random", slow.drawn.len())),
            self.block.measured().map(|share| {
                format!("only the {} of calls that were measured are ranked", percent(share))
            }),
            (slow.dearest.len() > most)
                .then(|| format!("--format csv lists {} more", slow.dearest.len() - most)),
            (slow.dropped > 0)
                .then(|| format!("{} more came too fast to be kept", number(slow.dropped as f64))),
        ];
        let costs = Table {
            label: match (slow.dearest.is_empty(), self.has_seen_all()) {
                (true, true) => format!("no call is above the threshold of {by}"),
                (true, false) => format!("no measured call is above the threshold of {by}"),
                (false, true) => format!("the slowest calls by {by}"),
                (false, false) => format!("the slowest of the measured calls by {by}"),
            },
            columns: [Column::text("call")].into_iter().chain(titles.map(Column::number)).collect(),
            rows: calls.iter().map(figures).collect(),
            sorted_by: None,
            remark: remarks.into_iter().flatten().collect::<Vec<_>>().join("; "),
        };
        let lines = calls.iter().flat_map(|call| {
            let lines = call.facts.into_iter().flat_map(|facts| self.lines(facts)).enumerate();
            lines.map(|(at, (what, text))| {
                [if at == 0 { &call.key } else { "" }, what, &text]
                    .map(|it| Cell::Text(it.to_owned()))
                    .into()
            })
        });
        let columns = ["call", "", ""].map(Column::text).into();
        Some([
            costs,
            Table {
                label: "Each slow call".to_owned(),
                columns,
                rows: lines.collect(),
                ..Table::default()
            },
        ])
    }

    fn lines(&self, facts: &CallFacts) -> Vec<(&'static str, String)> {
        let CallFacts { began, cpu, arguments, retval, longest_block, .. } = facts;
        let task = match (&facts.comm, facts.pid.zip(facts.tid)) {
            (Some(comm), Some((pid, tid))) => format!(
                "by {comm} {pid}/{tid} in cgroup {}",
                facts.cgroup.as_deref().unwrap_or("[unknown]")
            ),
            _ => "in an interrupt".to_owned(),
        };
        let stack = |frames: &[String]| {
            let more = if frames.len() > FRAMES_SHOWN { " < ..." } else { "" };
            frames[..frames.len().min(FRAMES_SHOWN)].join(" < ") + more
        };
        let keys = self
            .selection
            .keys
            .iter()
            .zip(&facts.keys)
            .map(|(key, value)| format!("{key} = {value}"));
        let mut lines = vec![
            ("began", format!("{began:.6} on CPU {cpu}, {task}")),
            ("arguments", arguments.join(", ")),
            ("returned", retval.clone().unwrap_or_default()),
            ("keys", keys.collect::<Vec<_>>().join(", ")),
            ("stack", stack(&facts.stack)),
        ];
        lines.extend(longest_block.as_ref().map(|it| {
            let place = if it.stack.is_empty() {
                String::new()
            } else {
                format!(" in {}", stack(&it.stack))
            };
            ("longest block", format!("{}{place}", time(it.ns as f64)))
        }));
        lines.retain(|(_, text)| !text.is_empty());
        lines
    }
}
