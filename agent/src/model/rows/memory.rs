//! The rows of a block's memory levels, and whether SPE's samples allow them.

use super::Row;
use crate::{
    base::Level,
    event::Unit,
    model::{Loads, Memory, MemoryStats, SampleSource, Scope, Status, Tally, TargetStats, share},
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

    /// A window's records count when its call returns, so a call that runs on has none yet.
    fn is_pending(&self) -> bool {
        let is_running = self.block.is_running || self.block.in_flight > Some(0);
        self.needs_probes() && is_running && self.block.calls == 0
    }

    pub fn is_unknown(&self) -> bool {
        let ran_without_spe = self.memory.status.contains(Status::PARTLY_SAMPLED);
        let has_gaps = self.block.caveats.intersects(Status::gaps());
        self.needs_probes() && (self.block.is_unseen() || self.block.lacks_events() || has_gaps)
            || self.is_pending()
            || ran_without_spe && self.memory.calls == 0
            || self.memory.is_below_noise(self.scope)
    }

    /// The status of a figure that is a part of `population`.
    pub fn status(&self, population: &Tally) -> Status {
        let probes = self.block.status().when(self.needs_probes());
        if self.is_unknown() {
            let is_faint = self.memory.is_below_noise(self.scope);
            let reasons =
                Status::BELOW_NOISE.when(is_faint) | Status::IN_FLIGHT.when(self.is_pending());
            return probes | self.memory.status | reasons;
        }
        let idle = self.block.is_idle() && population.records == 0;
        let few = !idle && self.memory.too_few(self.scope, population);
        probes | self.memory.status | Status::FEW_SAMPLES.when(few)
    }

    /// The reasons for which the estimated totals are unknown, though their shares hold.
    pub fn lack(&self) -> Status {
        self.memory.status & (self.losses() | Status::PARTLY_SAMPLED)
            | self.block.gaps().when(self.needs_probes())
    }

    /// The flags under which samples are an unknown part of the operations. PEBS follows only some loads.
    fn losses(&self) -> Status {
        Status::lost_samples() | Status::FILTERED.when(self.memory.source == SampleSource::Pebs)
    }

    /// `None` if samples were lost, or the probes may have missed calls that SPE has sampled.
    pub fn per_call(&self, tally: &Tally) -> Option<f64> {
        let is_known = (self.block.gaps().is_empty() || self.memory.needs.own)
            && !self.memory.status.intersects(self.losses());
        share(tally.operations, self.memory.calls as f64).filter(|_| is_known)
    }

    fn rows(&self) -> Vec<Row> {
        let stats = self.memory.stats(self.scope);
        let all = stats.loads(|_| true);
        let by_level = Level::ALL.map(|level| {
            self.estimate(format!("mem-{}", level.name()), &stats.at(level).all, &all.all)
        });
        let latencies = Level::ALL.map(|level| self.latency(level));
        let others = (stats.besides_loads())
            .map(|(name, _, tally)| self.estimate(name.to_owned(), &tally, &stats.all));
        let parts = [
            self.mean("issue-latency".to_owned(), &all, all.mean_issue_latency()),
            self.mean("translation-latency".to_owned(), &all, all.mean_translation_latency()),
        ];
        let rows = by_level.into_iter().chain(latencies).chain(others);
        rows.chain(parts).chain(self.stalls(stats)).collect()
    }

    /// The stall of `part`, which is this scope or lies within it, and then its causes.
    pub fn stalls(&self, part: &MemoryStats) -> impl Iterator<Item = Row> {
        let stall = part.stall();
        let row = |name, cycles| {
            let is_known = part.is_timed() && stall.known_cycles().is_some();
            let row = self.cycles(name, &part.loads(|_| true).timed, is_known.then_some(cycles));
            let doubts = Status::NOT_SUPPORTED.when(!part.is_timed())
                | Status::SATURATED.when(stall.saturated > 0)
                | Status::FEW_SAMPLES.when(stall.records > 0 && stall.has_few_samples());
            let margin = row.count.and(stall.margin()).map(f64::round);
            let raw = row.raw.and(Some(stall.records));
            Row { margin, raw, status: row.status | doubts, ..row }
        };
        let causes = part.stall_causes().map(|it| row(format!("stall-{}", it.name), it.cycles));
        [row("stall-all".to_owned(), stall.cycles)].into_iter().chain(causes)
    }

    /// An estimated sum of latencies, which the loads of `sampled` have given.
    pub fn cycles(&self, name: String, sampled: &Tally, cycles: Option<f64>) -> Row {
        let row = self.estimate(name, sampled, &self.memory.stats(self.scope).loads(|_| true).all);
        Row {
            unit: cycles_unit(),
            count: row.count.and(cycles).map(f64::round),
            per_call: row.per_call.and(cycles).and_then(|it| share(it, self.memory.calls as f64)),
            margin: None,
            ..row
        }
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
        .per_run(self.block)
    }

    fn latency(&self, level: Level) -> Row {
        let loads = self.memory.stats(self.scope).at(level);
        let row = self.mean(format!("latency-{}", level.name()), loads, loads.mean_latency());
        Row { margin: row.count.and(loads.latency_margin()), ..row }
    }

    /// A row for one of the mean latencies of `loads`.
    fn mean(&self, name: String, loads: &Loads, mean: Option<f64>) -> Row {
        let row = self.estimate(name, &loads.timed, &self.memory.stats(self.scope).all);
        let mut row = Row { unit: cycles_unit(), ..row };
        if !self.is_unknown() {
            (row.count, row.per_call, row.margin) = (mean, None, None);
            row.status.set(Status::FEW_SAMPLES, loads.too_few_for_a_mean());
            row.status.set(Status::SATURATED, loads.stall.saturated > 0);
            row.status |= Status::NOT_SUPPORTED
                .when(mean.is_none() && loads.timed.records > loads.stall.saturated);
        }
        row
    }
}

fn cycles_unit() -> Unit {
    Unit::Scaled { name: "cycles".to_owned(), scale: 1.0 }
}

pub fn memory(block: &TargetStats) -> Vec<Row> {
    let views = block.memory.iter().flat_map(|memory| MemoryView::both(block, memory));
    views.flat_map(|view| view.rows()).collect()
}

#[test]
fn what_may_be_the_hooks_widens_the_margin_of_a_total_and_then_makes_it_unknown() {
    use crate::model::WindowsFor;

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
