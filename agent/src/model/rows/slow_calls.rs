//! The rows of single calls: the dearest by their rank, and the median one.

use super::{Row, RowDetail, counters, waits};
use crate::{
    event::{Selected, Selection},
    model::{CallCost, CallFacts, Scope, SlowCalls, Status, TargetStats},
};

pub struct SlowCallsView<'a> {
    pub selection: &'a Selection,
    pub block: &'a TargetStats,
    pub slow: &'a SlowCalls,
}

pub struct CallView<'a> {
    /// The rank from 1, or `median`. A rank reads like `>=1` if dearer calls may have been missed.
    pub key: String,
    pub facts: Option<&'a CallFacts>,
    pub events: Vec<Row>,
    pub waits: Vec<Row>,
}

impl<'a> SlowCallsView<'a> {
    pub fn of(selection: &'a Selection, block: &'a TargetStats) -> Option<Self> {
        Some(Self { selection, block, slow: block.slow.as_ref()? })
    }

    /// The dearest calls in their order, and then the median call.
    pub fn calls(&self) -> impl Iterator<Item = CallView<'a>> {
        let ranked = (1..).zip(&self.slow.dearest);
        let bound = if self.has_seen_all() { "" } else { ">=" };
        let ranked = ranked.map(move |(rank, (cost, facts)): (usize, _)| {
            (format!("{bound}{rank}"), cost, Some(facts))
        });
        let median = self.slow.median().map(|cost| ("median".to_owned(), cost, None));
        ranked.chain(median).map(|(key, cost, facts)| {
            let call = as_block(cost);
            let events = counters::events(self.selection, &call, Scope::Total);
            CallView { key, facts, events, waits: waits::waits(self.selection, &call) }
        })
    }

    /// Whether every call that has ended was a candidate.
    pub fn has_seen_all(&self) -> bool {
        self.block.measured().is_none() && self.block.lost == 0 && self.doubts().is_empty()
    }

    /// Why a dearer call may be missing, beside those that were not measured.
    pub fn doubts(&self) -> Status {
        self.block.gaps() | Status::TRUNCATED.when(self.slow.dropped > 0)
    }

    pub(super) fn rows(self) -> Vec<Row> {
        let mut rows = Vec::new();
        for CallView { key, facts, events, waits } in self.calls() {
            let one = counters::selected(
                self.selection,
                &as_block(&CallCost::default()),
                Selected::Calls,
            );
            let one = one.map(|row| Row {
                status: self.doubts(),
                observed: Some(self.block.measured().unwrap_or(1.0)),
                detail: facts.map(|facts| RowDetail::Call(facts.clone().into())),
                ..row
            });
            let part = Some(("call".to_owned(), key));
            let all = one.into_iter().chain(events).chain(waits);
            rows.extend(all.map(|row| Row { part: part.clone(), ..row }));
        }
        rows
    }
}

fn as_block(cost: &CallCost) -> TargetStats {
    TargetStats {
        calls: 1,
        counts: cost.counts.clone(),
        waits: Some(cost.waits),
        ..TargetStats::default()
    }
}
