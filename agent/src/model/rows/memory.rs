//! The rows of a block's memory levels, and whether SPE's samples allow them.

use super::Row;
use crate::{
    base::Level,
    event::Unit,
    model::{Memory, Scope, Status, Tally, TargetStats, share},
};

/// One scope of a block's SPE figures.
pub struct MemoryView<'a> {
    pub block: &'a TargetStats,
    pub memory: &'a Memory,
    pub scope: Scope,
}

impl<'a> MemoryView<'a> {
    pub fn both(block: &'a TargetStats, memory: &'a Memory) -> [Self; 2] {
        [Scope::Own, Scope::Total].map(|scope| Self { block, memory, scope })
    }

    /// Callees are found through the probes, so they share the probes' blind spots.
    fn needs_probes(&self) -> bool {
        self.memory.needs.scope(self.scope)
    }

    pub fn is_unknown(&self) -> bool {
        let ran_without_spe = self.memory.status.contains(Status::PARTLY_SAMPLED);
        let has_gaps = self.block.caveats.intersects(Status::gaps());
        self.needs_probes() && (self.block.is_unseen() || self.block.lacks_events() || has_gaps)
            || ran_without_spe && self.memory.calls == 0
            || self.memory.is_below_noise(self.scope)
    }

    /// The status of a figure that is a part of `population`.
    pub fn status(&self, population: &Tally) -> Status {
        let probes = self.block.status().when(self.needs_probes());
        if self.is_unknown() {
            let is_faint = self.memory.is_below_noise(self.scope);
            return probes | self.memory.status | Status::BELOW_NOISE.when(is_faint);
        }
        let idle = self.block.is_idle() && population.records == 0;
        let few = !idle && self.memory.too_few(self.scope, population);
        probes | self.memory.status | Status::FEW_SAMPLES.when(few)
    }

    /// The reasons for which the estimated totals are unknown, though their shares hold.
    pub fn lack(&self) -> Status {
        self.memory.status & (Status::lost_samples() | Status::PARTLY_SAMPLED)
            | self.block.gaps().when(self.needs_probes())
    }

    /// `None` if samples were lost, or the probes may have missed calls that SPE has sampled.
    pub fn per_call(&self, tally: &Tally) -> Option<f64> {
        let is_known = (self.block.gaps().is_empty() || self.memory.needs.own)
            && !self.memory.status.intersects(Status::lost_samples());
        share(tally.operations, self.memory.calls as f64).filter(|_| is_known)
    }

    fn rows(&self) -> Vec<Row> {
        let stats = self.memory.stats(self.scope);
        let loads = stats.loads(|_| true).all;
        let by_level = Level::ALL.map(|level| {
            self.estimate(format!("mem-{}", level.name()), &stats.at(level).all, &loads)
        });
        let latencies = Level::ALL.map(|level| self.latency(level));
        let others = (stats.besides_loads())
            .map(|(name, _, tally)| self.estimate(name.to_owned(), &tally, &stats.all));
        by_level.into_iter().chain(latencies).chain(others).collect()
    }

    pub fn estimate(&self, name: String, tally: &Tally, population: &Tally) -> Row {
        let row = Row::unknown(name, self.scope, self.status(population));
        if self.is_unknown() {
            return row;
        }
        Row {
            count: self.lack().is_empty().then_some(tally.operations),
            per_call: self.per_call(tally),
            raw: Some(tally.records),
            observed: self.memory.observed(self.scope),
            margin: self.lack().is_empty().then(|| self.memory.margin(self.scope, tally).round()),
            ..row
        }
    }

    fn latency(&self, level: Level) -> Row {
        let stats = self.memory.stats(self.scope);
        let loads = stats.at(level);
        let unit = Unit::Scaled { name: "cycles".to_owned(), scale: 1.0 };
        let mut row = Row {
            unit,
            ..self.estimate(format!("latency-{}", level.name()), &loads.timed, &stats.all)
        };
        if !self.is_unknown() {
            (row.count, row.per_call, row.margin) =
                (loads.mean_latency(), None, loads.latency_margin());
            row.status.set(Status::FEW_SAMPLES, loads.too_few_for_a_mean());
        }
        row
    }
}

pub fn memory(block: &TargetStats) -> Vec<Row> {
    let views = block.memory.iter().flat_map(|memory| MemoryView::both(block, memory));
    views.flat_map(|view| view.rows()).collect()
}

#[test]
fn what_may_be_the_hooks_widens_the_margin_of_a_total_and_then_makes_it_unknown() {
    use crate::model::{MemoryStats, WindowsFor};

    let [own, total] = [900, 2500].map(|loads| MemoryStats::of_loads(&[(Level::L1, loads, 4)]));
    let block = TargetStats { calls: 1, ..TargetStats::default() };
    let l1_rows = |hook_records| {
        let needs = WindowsFor { own: false, callees: true };
        let mut memory = Memory { own, total, needs, hook_records, calls: 1, ..Memory::default() };
        memory.allow_for_hook(0.01);
        let rows = MemoryView::both(&block, &memory).map(|view| view.rows().swap_remove(0));
        rows.map(|row| (row.count, row.margin, row.status))
    };
    // Sampling alone gives 1.96 times the root of the count.
    let own_row = (Some(900.0), Some(59.0), Status::empty());
    assert_eq!(l1_rows(0), [own_row, (Some(2500.0), Some(98.0), Status::empty())]);
    assert_eq!(l1_rows(20_000), [own_row, (Some(2500.0), Some(298.0), Status::empty())]);
    assert_eq!(l1_rows(30_000), [own_row, (None, None, Status::BELOW_NOISE)]);
}
