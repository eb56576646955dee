//! The metrics of `serve`: sums of all intervals, which outlive the sessions that they came from.

mod catalog;
mod figures;
mod identity;
mod keyed;
mod page;
mod sheet;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use catalog::MetricFamily;
use figures::TargetFigures;
pub use identity::TargetLabels;
pub use page::CONTENT_TYPE;
use sheet::{LabelValue, Sheet};

use crate::{
    base::{Cpu, Slot},
    model::{Profile, Report, Selection, TargetStats},
};

/// The limit on targets, times CPUs if those are kept apart. Each has up to 200 series.
pub const MOST_PLACES: usize = 2048;
/// How many places keep their series after their target has gone. The oldest are forgotten first.
const MOST_RETIRED_PLACES: usize = 1024;

type SeriesKey = (TargetLabels, Option<Cpu>);

#[derive(Clone, Debug, Default)]
pub struct Metrics {
    agent: Sheet,
    places: BTreeMap<SeriesKey, Account>,
    /// The targets that are counted at present.
    identities: BTreeMap<Slot, TargetLabels>,
    selection: Selection,
    sessions: u64,
}

#[derive(Clone, Debug, Default)]
struct Account {
    sheet: Sheet,
    keyed: keyed::KeyedSeries,
    last_session: u64,
}

/// What the agent's process has taken.
pub struct Usage {
    pub cpu_time: Duration,
    pub resident_bytes: Option<u64>,
}

impl Metrics {
    pub fn new(start: jiff::Timestamp) -> Self {
        let mut agent = Sheet::default();
        agent.set(MetricFamily::Build, &[env!("CARGO_PKG_VERSION").into()], 1.0);
        agent.set(MetricFamily::ProcessStart, &[], start.as_second() as f64);
        agent.set(MetricFamily::ReloadSucceeded, &[], 1.0);
        agent.add(MetricFamily::Failures, &[], 0.0);
        Self { agent, ..Self::default() }
    }

    /// Takes each slot's target, and whether the kernel took its probes.
    pub fn begin_session(
        &mut self,
        targets: BTreeMap<Slot, (TargetLabels, bool)>,
        selection: Selection,
        budget: Option<f64>,
    ) {
        self.sessions += 1;
        self.agent.add(MetricFamily::Attachments, &[], 1.0);
        self.agent.set(MetricFamily::Budget, &[], budget.unwrap_or(1.0));
        // Of targets that share a series, one that was refused sets the gauge.
        let (attached, refused): (Vec<_>, Vec<_>) = targets.values().partition(|(_, is)| *is);
        for (identity, is_attached) in attached.into_iter().chain(refused) {
            let sheet = self.sheet((identity.clone(), None));
            sheet.set(MetricFamily::TargetAttached, &[], u8::from(*is_attached).into());
        }
        self.identities =
            targets.into_iter().map(|(slot, (identity, _))| (slot, identity)).collect();
        self.selection = selection;
    }

    pub fn end_session(&mut self) {
        for ((_, cpu), Account { sheet, .. }) in &mut self.places {
            sheet.forget_gauges();
            if cpu.is_none() {
                sheet.set(MetricFamily::TargetAttached, &[], 0.0);
            }
        }
        let retired =
            self.places.iter().filter(|(_, account)| account.last_session < self.sessions);
        let mut retired: Vec<_> =
            retired.map(|(place, account)| (account.last_session, place.clone())).collect();
        retired.sort();
        for (_, place) in retired.iter().rev().skip(MOST_RETIRED_PLACES) {
            self.places.remove(place);
        }
    }

    pub fn add(&mut self, report: Report) {
        let seconds = report.duration.as_secs_f64();
        if !report.lacks_probe_time {
            self.agent.add(
                MetricFamily::ProbeSeconds,
                &[],
                report.probe_time.values().sum::<f64>() / 1e9,
            );
            self.agent.add(
                MetricFamily::CapacitySeconds,
                &[],
                seconds * report.probe_time.len() as f64,
            );
        }
        if let Some(sampling) = report.sampling {
            self.agent.add(MetricFamily::SpeRecords, &[], sampling.records as f64);
            self.agent.add(MetricFamily::SpeTruncations, &[], sampling.truncations as f64);
            self.agent.add(MetricFamily::SpeCollisions, &[], sampling.collisions as f64);
            self.agent.add(MetricFamily::SpeDamagedRecords, &[], sampling.damaged_records as f64);
        }
        // A session that fails while it adds a target reports a slot that has no identity.
        let identified = report.blocks.into_iter().filter_map(|((slot, cpu), block)| {
            Some(((self.identities.get(&slot)?.clone(), cpu), block))
        });
        let sums: Profile<SeriesKey, TargetStats> = identified.collect();
        let selection = self.selection.clone();
        let mut room =
            keyed::MOST_IN_ALL.saturating_sub(self.places.values().map(|it| it.keyed.len()).sum());
        for (place, block) in sums {
            let Account { sheet, keyed, .. } = self.places.entry(place.clone()).or_default();
            keyed.book(sheet, (&selection, &block), seconds, &mut room);
            TargetFigures {
                sheet: self.sheet(place),
                selection: &selection,
                block: &block,
                seconds,
            }
            .book();
        }
    }

    pub fn set_selectors(&mut self, found: &BTreeMap<String, bool>) {
        self.agent.forget(MetricFamily::SelectorFound);
        for (selector, &is_found) in found {
            self.agent.set(
                MetricFamily::SelectorFound,
                &[LabelValue::of(selector)],
                u8::from(is_found).into(),
            );
        }
    }

    pub fn count_failure(&mut self) {
        self.agent.add(MetricFamily::Failures, &[], 1.0);
    }

    pub fn set_reload(&mut self, succeeded: bool) {
        self.agent.set(MetricFamily::ReloadSucceeded, &[], u8::from(succeeded).into());
    }

    pub fn set_usage(&mut self, Usage { cpu_time, resident_bytes }: Usage) {
        self.agent.set(MetricFamily::ProcessCpuSeconds, &[], cpu_time.as_secs_f64());
        if let Some(bytes) = resident_bytes {
            self.agent.set(MetricFamily::ProcessMemory, &[], bytes as f64);
        }
    }

    fn sheet(&mut self, place: SeriesKey) -> &mut Sheet {
        let account = self.places.entry(place).or_default();
        account.last_session = self.sessions;
        &mut account.sheet
    }
}
