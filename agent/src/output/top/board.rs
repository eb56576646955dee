//! All that has been measured: each target's last interval, its totals and its trend.

use std::{collections::VecDeque, mem};

use super::figures::TimedStats;
use crate::{
    base::Slot,
    model::{Label, Report, Selection, Status, Unit, share},
    output::text,
};

const TREND_KEPT: usize = 60;

#[derive(Clone, Default)]
pub struct TopBoard {
    pub(super) entries: Vec<TopEntry>,
    pub(super) events: Selection,
    pub(super) lacks_pmu: bool,
    /// `None` until the first interval has ended.
    pub(super) last: Option<IntervalSummary>,
}

/// What an interval says of all targets together.
#[derive(Clone)]
pub(super) struct IntervalSummary {
    pub overhead: String,
    /// The share of the calls whose counters were read.
    pub observed: Option<f64>,
    pub has_spe: bool,
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AttachState {
    Watched(Slot),
    /// The target is new, or there are more programs than a session takes.
    Waiting,
    Skipped(String),
}

#[derive(Clone)]
pub(super) struct TopEntry {
    pub label: Label,
    pub attach_state: AttachState,
    /// The last interval in which its probes were attached at all.
    pub last: Option<TimedStats>,
    pub totals: Option<TimedStats>,
    /// The target's cost in each interval, the newest last.
    pub trend: VecDeque<Option<f64>>,
}

impl TopBoard {
    pub fn set_events(&mut self, events: Selection, are_default: bool) {
        self.lacks_pmu = are_default && events.events.iter().all(|event| event.unit == Unit::Clock);
        // Counts are keyed by their index in the list, so a new list invalidates them.
        let [old, new] = [&self.events, &events].map(|of| of.events.iter().map(|it| &it.label));
        if old.ne(new) {
            self.entries.clear();
        }
        self.events = events;
    }

    /// Replaces the targets, and returns those that had been measured and are gone.
    pub(super) fn set_targets(&mut self, targets: Vec<(Label, AttachState)>) -> Vec<Label> {
        let mut old = VecDeque::from(mem::take(&mut self.entries));
        for (label, attach_state) in targets {
            let known = old.iter().position(|entry| entry.label == label);
            let mut entry = known.and_then(|index| old.remove(index)).unwrap_or(TopEntry {
                label,
                attach_state: AttachState::Waiting,
                last: None,
                totals: None,
                trend: VecDeque::new(),
            });
            entry.last.take_if(|_| !matches!(attach_state, AttachState::Watched(_)));
            self.entries.push(TopEntry { attach_state, ..entry });
        }
        old.into_iter().filter(|entry| entry.totals.is_some()).map(|entry| entry.label).collect()
    }

    /// Adds an interval that was cut too short to be shown, to the totals alone.
    pub fn add_to_totals(&mut self, report: &Report) {
        for entry in &mut self.entries {
            if let Some(stretch) = entry.stretch_in(report) {
                *entry.totals.get_or_insert_default() += stretch;
            }
        }
    }

    pub fn add(&mut self, report: &Report) {
        for entry in &mut self.entries {
            entry.add(entry.stretch_in(report), &self.events);
        }
        let (mut observed, mut all) = (0.0, 0.0);
        for block in report.blocks.values() {
            let calls = share(block.calls as f64, block.attached()).unwrap_or(0.0);
            observed += calls * super::figures::observed(block).unwrap_or(0.0);
            all += calls;
        }
        let was_blind = report.blocks.values().any(|block| block.attached() == 0.0);
        self.last = Some(IntervalSummary {
            overhead: text::overhead(report),
            observed: share(observed, all).or(was_blind.then_some(0.0)),
            has_spe: report.sampling.is_some_and(|it| it.source.has_levels()),
            trouble: report.sampling.as_ref().and_then(text::sampling_trouble),
        });
    }

    /// The targets that ran in their last interval, the costliest first.
    pub fn costliest(&self) -> Vec<Label> {
        let running = self.entries.iter().filter_map(|entry| {
            let last = entry.last.as_ref().filter(|last| last.block.calls > 0)?;
            Some((last.cost(&self.events).value().unwrap_or(0.0), &entry.label))
        });
        let mut running: Vec<_> = running.collect();
        running.sort_by(|a, b| b.0.total_cmp(&a.0));
        running.into_iter().map(|(_, label)| label.clone()).collect()
    }

    pub(super) fn has_spe(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.has_spe)
    }
}

impl AttachState {
    pub(super) fn order(&self) -> u8 {
        match self {
            Self::Watched(_) => 0,
            Self::Waiting => 1,
            Self::Skipped(_) => 2,
        }
    }
}

impl TopEntry {
    fn stretch_in(&self, report: &Report) -> Option<TimedStats> {
        let AttachState::Watched(slot) = self.attach_state else { return None };
        Some(TimedStats {
            block: report.blocks.get(&(slot, None))?.clone(),
            duration: report.duration,
        })
    }

    fn add(&mut self, now: Option<TimedStats>, events: &Selection) {
        if self.trend.len() == TREND_KEPT {
            self.trend.pop_front();
        }
        self.trend.push_back(now.as_ref().and_then(|now| now.cost(events).value()));
        let Some(now) = now else { return };
        *self.totals.get_or_insert_default() += now.clone();
        match &mut self.last {
            // The costliest target is detached the most, and must not drop to the bottom for it.
            Some(last) if now.block.was_detached() && now.block.calls == 0 => {
                last.block.caveats += Status::DETACHED;
            }
            last => *last = Some(now),
        }
    }

    /// Why the target has no figures at all, if that is so.
    pub fn excuse(&self) -> Option<String> {
        match &self.attach_state {
            AttachState::Watched(_) => None,
            AttachState::Waiting => Some("waiting for its turn".to_owned()),
            AttachState::Skipped(reason) => Some(format!("skipped: {reason}")),
        }
    }

    /// Why the target's figures are missing or doubtful.
    pub fn remark(&self) -> Option<String> {
        self.excuse().or_else(|| {
            let block = &self.last.as_ref()?.block;
            let reason = block.blind_spot.map(|blind_spot| blind_spot.to_string());
            let status = self.status();
            reason.or_else(|| (!status.is_empty()).then(|| status.to_string()))
        })
    }

    pub fn status(&self) -> Status {
        let Some(TimedStats { block, .. }) = &self.last else { return Status::empty() };
        block.counts.values().fold(block.status(), |all, count| all | count.status())
    }
}
