//! Adds a target's figures of one interval to its series.
//!
//! A figure that is unknown adds nothing, and neither does its denominator. So a ratio of rates is
//! right or absent, and never too low.

use super::{
    catalog::MetricFamily,
    sheet::{LabelValue, Sheet},
};
use crate::{
    base::Level,
    model::{
        Count, Scope, Selected, Selection, Status, TargetStats,
        rows::{self, HistogramView, MemoryView, Row},
    },
};

pub struct TargetFigures<'a> {
    pub sheet: &'a mut Sheet,
    pub selection: &'a Selection,
    pub block: &'a TargetStats,
    pub seconds: f64,
}

impl TargetFigures<'_> {
    pub fn book(&mut self) {
        self.calls();
        self.events();
        self.interrupts();
        self.histogram();
        self.metrics();
        let views =
            self.block.memory.iter().flat_map(|memory| MemoryView::both(self.block, memory));
        views.for_each(|view| self.memory(&view));
    }

    fn calls(&mut self) {
        let count = |it| rows::selected(self.selection, self.block, it)?.while_attached().count;
        // Nothing is made up for the time in which the probes were detached.
        if count(Selected::Calls).is_some() {
            self.sheet.add(MetricFamily::Calls, &[], self.block.calls as f64);
            self.sheet.add(MetricFamily::CountedSeconds, &[], self.seconds * self.block.attached());
            self.sheet.add(MetricFamily::LostCalls, &[], self.block.lost as f64);
        }
        match count(Selected::CallsInFlight) {
            Some(calls) => self.sheet.set(MetricFamily::CallsInFlight, &[], calls),
            None => self.sheet.forget(MetricFamily::CallsInFlight),
        }
        self.doubt(&"calls".into(), self.block.status());
    }

    fn events(&mut self) {
        for scope in [Scope::Total, Scope::Own] {
            let rows = rows::events(self.selection, self.block, scope);
            for (row, count) in
                rows.into_iter().map(Row::while_attached).zip(self.block.counts.values())
            {
                let event = LabelValue::of(&row.event);
                if scope == Scope::Total {
                    self.doubt(&event, row.status - self.block.status());
                }
                let Some(events) = row.count else { continue };
                let labels = [event.clone(), scope_label(scope), LabelValue::of(row.unit.name())];
                self.sheet.add(MetricFamily::Events, &labels, events);
                self.sheet.add(MetricFamily::EventCalls, &labels, count.calls().round());
                if scope == Scope::Total {
                    let measured = count.observed().unwrap_or(0.0) * count.due();
                    self.sheet.add(MetricFamily::MeasuredCalls, &[event], measured.round());
                }
            }
        }
    }

    fn interrupts(&mut self) {
        for (id, row) in self.block.counts.keys().zip(rows::interrupts(self.selection, self.block))
        {
            let Some(Row { count: Some(events), unit, .. }) = row.map(Row::while_attached) else {
                continue;
            };
            let labels =
                [LabelValue::of(&self.selection.events[id.0].label), LabelValue::of(unit.name())];
            self.sheet.add(MetricFamily::InterruptEvents, &labels, events);
        }
    }

    fn metrics(&mut self) {
        self.sheet.forget(MetricFamily::Formula);
        for (metric, row) in
            self.selection.metrics.iter().zip(rows::metrics(self.selection, self.block))
        {
            self.doubt(
                &LabelValue::of(&row.event),
                row.status - self.block.status() - Status::NO_CALLS,
            );
            if let Some(value) = row.count {
                self.sheet.set(
                    MetricFamily::Formula,
                    &[&metric.label, &metric.unit].map(|it| LabelValue::of(it)),
                    value,
                );
            }
        }
    }

    fn histogram(&mut self) {
        let Some(histogram) = &self.block.histogram else { return };
        let ids = &self.selection.histogram;
        let rows =
            ids.iter().map(|&id| rows::selected(self.selection, self.block, Selected::Event(id)));
        let rows: Vec<Row> = rows.flatten().map(Row::while_attached).collect();
        let is_wrong = HistogramView::of(self.selection, self.block).is_none();
        if is_wrong || rows.iter().all(|row| row.count.is_none()) {
            return;
        }
        // The buckets hold only calls that have ended.
        let counts = ids.iter().filter_map(|id| self.block.counts.get(id));
        let sum = counts.map(Count::of_ended_calls).sum::<f64>() * rows[0].unit.scale();
        let names: Vec<_> = ids.iter().map(|id| &*self.selection.events[id.0].label).collect();
        let labels = [LabelValue::of(&names.join("+")), LabelValue::of(rows[0].unit.name())];
        self.sheet.add_calls(MetricFamily::CallEvents, &labels, histogram, rows[0].unit.scale());
        self.sheet.add(MetricFamily::CallEvents, &labels, sum);
    }

    fn memory(&mut self, view: &MemoryView) {
        if view.scope == Scope::Total {
            self.doubt(&"spe".into(), view.memory.status - self.block.status());
        }
        let has_gaps = (self.block.caveats | view.memory.status)
            .intersects(Status::gaps() | Status::lost_samples());
        if view.is_unknown() || has_gaps {
            return;
        }
        let (stats, scope) = (view.memory.stats(view.scope), scope_label(view.scope));
        for level in Level::ALL {
            let (loads, labels) = (stats.at(level), [scope.clone(), level.name().into()]);
            self.sheet.add(MetricFamily::Loads, &labels, loads.all.operations);
            self.sheet.add(MetricFamily::TimedLoads, &labels, loads.timed.operations);
            self.sheet.add(MetricFamily::LoadLatency, &labels, loads.cycles.round());
            self.sheet.add(MetricFamily::LoadStall, &labels, loads.stall.cycles.round());
        }
        let labels = [scope];
        self.sheet.add(MetricFamily::Stores, &labels, stats.stores.operations);
        self.sheet.add(MetricFamily::TlbMisses, &labels, stats.tlb_misses.operations);
        self.sheet.add(MetricFamily::BranchMisses, &labels, stats.branch_misses.operations);
        self.sheet.add(MetricFamily::LoadSamples, &labels, stats.load_records() as f64);
        if self.block.blind_spot.is_none() {
            self.sheet.add(MetricFamily::SampledCalls, &labels, view.memory.calls as f64);
        }
    }

    fn doubt(&mut self, event: &LabelValue, status: Status) {
        // Whether samples are few depends on the range of a query, and not on one interval.
        for word in status - Status::FEW_SAMPLES {
            let labels = [event.clone(), LabelValue::of(&word.to_string())];
            self.sheet.add(MetricFamily::DoubtSeconds, &labels, self.seconds);
        }
    }
}

fn scope_label(scope: Scope) -> LabelValue {
    LabelValue::from(if scope == Scope::Own { "self" } else { "total" })
}
