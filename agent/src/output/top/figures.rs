//! The figures of one target, each of which knows whether it is exact.

use std::{ops::AddAssign, time::Duration};

use crate::{
    model::{
        Count, Event, EventId, Scope, Selected, Selection, Status, TargetStats,
        rows::{self, MemoryView, Row},
        share,
    },
    output::text_style::small_number,
};

/// A target's statistics over one or more intervals, and how long those lasted.
#[derive(Clone, Default)]
pub struct TimedStats {
    pub block: TargetStats,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Exact(f64),
    /// An estimate, or a count that has a status.
    About(f64),
    /// An upper bound, which includes the cost of probes.
    AtMost(f64),
    /// There was nothing to divide by.
    Undefined,
    Unknown,
}

impl Figure {
    pub fn new(value: Option<f64>, is_exact: bool) -> Self {
        value.map_or(Self::Unknown, if is_exact { Self::Exact } else { Self::About })
    }

    fn of_row(row: &Row, value: Option<f64>) -> Self {
        let was_multiplexed = row.running.is_some_and(|share| share < 1.0);
        Self::new(value, row.status.is_empty() && !row.is_thinned && !was_multiplexed)
    }

    pub fn value(self) -> Option<f64> {
        match self {
            Self::Exact(value) | Self::About(value) | Self::AtMost(value) => Some(value),
            Self::Undefined | Self::Unknown => None,
        }
    }

    pub fn text(self, format: impl Fn(f64) -> String) -> String {
        match self {
            Self::Exact(value) => format(value),
            Self::About(value) => format!("~{}", format(value)),
            Self::AtMost(value) => format!("<{}", format(value)),
            Self::Undefined => "-".to_owned(),
            Self::Unknown => "?".to_owned(),
        }
    }

    fn plus(self, other: Self) -> Self {
        let sum = self.value().zip(other.value()).map(|(a, b)| a + b);
        match (self, other) {
            (Self::AtMost(_), _) | (_, Self::AtMost(_)) => sum.map_or(Self::Unknown, Self::AtMost),
            pair => Self::new(sum, matches!(pair, (Self::Exact(_), Self::Exact(_)))),
        }
    }
}

impl TimedStats {
    /// The count per second of the time in which the probes were attached.
    pub fn rate(&self, events: &Selection, what: Selected) -> Figure {
        let Some(row) = self.row(events, what) else { return Figure::Unknown };
        let each_second = |count| self.each_second(share(count, self.block.attached())?);
        match row.bound.filter(|bound| bound.lack.is_empty()) {
            Some(bound) => each_second(bound.count).map_or(Figure::Unknown, Figure::AtMost),
            None => Figure::of_row(&row, row.count.and_then(each_second)),
        }
    }

    fn row(&self, events: &Selection, what: Selected) -> Option<Row> {
        rows::selected(events, &self.block, what).map(Row::while_attached)
    }

    pub fn per_call(&self, events: &Selection, id: EventId) -> Figure {
        match self.row(events, Selected::Event(id)) {
            Some(row) if let Some(most) = row.per_call_at_most() => Figure::AtMost(most),
            Some(row) if row.count.is_some() && row.per_call.is_none() => Figure::Undefined,
            Some(row) => Figure::of_row(&row, row.per_call),
            None => Figure::Unknown,
        }
    }

    /// The rate of the first event, on all kinds of core together. Without events, that of calls.
    pub fn cost(&self, events: &Selection) -> Figure {
        let Some(first) = events.events.first() else { return self.rate(events, Selected::Calls) };
        let is_twin = |event: &Event| {
            let is_alike = (event.meaning, event.modifiers) == (first.meaning, first.modifiers);
            is_alike && event.meaning.is_some() && event.cpus != first.cpus
        };
        let rate = |index| self.rate(events, Selected::Event(EventId(index)));
        let twins = events.events.iter().enumerate().filter(|(_, event)| is_twin(event));
        twins.fold(rate(0), |sum, (index, _)| sum.plus(rate(index)))
    }

    pub fn observed(&self) -> Figure {
        match observed(&self.block) {
            _ if self.block.is_unseen() && !self.block.was_detached() => Figure::Unknown,
            share => share.map_or(Figure::Undefined, Figure::Exact),
        }
    }

    pub fn memory(&self, scope: Scope) -> Option<MemoryView<'_>> {
        let memory = self.block.memory.as_ref()?;
        Some(MemoryView { block: &self.block, memory, scope }).filter(|view| !view.is_unknown())
    }

    /// The cycles per second that loads took beyond a hit.
    pub fn stall(&self) -> Figure {
        let view = self.memory(Scope::Total).filter(|it| (it.lack() - Status::DETACHED).is_empty());
        let stall = view.map(|view| view.memory.stats(view.scope).stall().cycles);
        Figure::new(stall.and_then(|cycles| self.each_second(cycles)), false)
    }

    fn each_second(&self, count: f64) -> Option<f64> {
        share(count, self.duration.as_secs_f64())
    }
}

impl AddAssign for TimedStats {
    fn add_assign(&mut self, other: Self) {
        // Calls in flight do not add up over time.
        (self.block.in_flight, self.block.is_running) = (None, false);
        self.block += other.block;
        self.duration += other.duration;
    }
}

/// The share of a target's calls whose counters were read. `None` without calls, unless detached.
pub fn observed(block: &TargetStats) -> Option<f64> {
    let counted = block.counts.values().filter_map(Count::observed).reduce(f64::max);
    (block.calls > 0 || block.was_detached()).then(|| counted.unwrap_or(1.0) * block.attached())
}

/// Formats `value` in at most six characters.
pub fn compact(value: f64) -> String {
    match value {
        ..=0.0 => return "0".to_owned(),
        ..0.001 => return "<0.001".to_owned(),
        ..999.95 => return small_number(value),
        _ => {}
    }
    let scaled =
        (1..).zip("kMGTPE".chars()).map(|(power, unit)| (value / 1e3f64.powi(power), unit));
    let mut fitting = scaled.filter(|&(value, _)| value < 999.95);
    fitting
        .next()
        .map_or_else(|| format!("{value:.0e}"), |(value, unit)| format!("{value:.1}{unit}"))
}
