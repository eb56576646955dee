//! The figures that `stat` must report for each workload, and whether it did. Pure.
//!
//! `docs/reference/doctor.md` gives the reason for each bound.

use std::ops::RangeInclusive;

use super::{ROUNDS, SHORT_CALLS, WALKS, Workload};
use crate::{
    base::Level,
    doctor::{check::Id, examiner::Gained, own_stat::StatRow},
    probe::trial::workloads::{LOADS_IN_A_ROUND, SHORT_INSTRUCTIONS, walk_instructions},
};

/// Which figures can be compared on this host.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub counts: Gained<()>,
    pub cycles: Gained<()>,
    pub instructions: Gained<()>,
    pub levels: Gained<()>,
    pub knows_sources: bool,
    pub outgrows_caches: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SelfTestFigure {
    pub workload: Workload,
    pub figure: &'static str,
    pub least: f64,
    /// The upper bound, or `None` if there is none.
    pub most: Option<f64>,
    /// `None` if the comparison was skipped, or `stat` gave no such figure.
    pub measured: Option<f64>,
    pub agreement: Agreement,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Agreement {
    Passed,
    Failed,
    /// Skipped, for the given reason.
    NotTried(String),
}

impl SelfTestFigure {
    pub fn has_failed(&self) -> bool {
        self.agreement == Agreement::Failed
    }
}

/// The rows of each workload.
pub struct WorkloadRows<'a>(Vec<&'a [StatRow]>);

impl<'a> WorkloadRows<'a> {
    pub fn new(rows: &'a [StatRow]) -> Self {
        Self(rows.chunk_by(|a, b| a.target == b.target).collect())
    }

    fn of(
        &self,
        workload: Workload,
        wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = &StatRow> {
        let rows = self.0.get(workload as usize).copied().unwrap_or_default();
        rows.iter().filter(move |row| row.scope == "total" && wanted(&row.event))
    }

    /// Sums the rows of the `wanted` events. A hybrid CPU has one row for each kind of core.
    fn sum(&self, workload: Workload, wanted: impl Fn(&str) -> bool) -> Option<f64> {
        self.of(workload, wanted).filter_map(|row| row.count).reduce(|a, b| a + b)
    }

    fn count(&self, workload: Workload, event: &str) -> Option<f64> {
        self.sum(workload, |name| name == event)
    }

    fn per_call(&self, workload: Workload, event: &str) -> Option<f64> {
        ratio(self.sum(workload, |name| name.contains(event)), self.count(workload, "calls"))
    }

    fn loads(&self, workload: Workload) -> Option<f64> {
        self.sum(workload, is_load)
    }

    fn samples(&self, workload: Workload) -> Option<f64> {
        let records = self.of(workload, is_load).filter_map(|row| row.raw_count);
        records.reduce(|a, b| a + b).map(|records| records as f64)
    }

    fn percent(&self, workload: Workload, wanted: impl Fn(Level) -> bool) -> Option<f64> {
        let levels = Level::ALL.into_iter().filter(|&level| wanted(level));
        let loads =
            levels.filter_map(|level| self.count(workload, &format!("mem-{}", level.name())));
        ratio(Some(100.0 * loads.fold(0.0, |a, b| a + b)), self.loads(workload))
    }

    fn mean_latency(&self, workload: Workload) -> Option<f64> {
        let cycles = Level::ALL.into_iter().filter_map(|level| {
            let of = |kind| self.count(workload, &format!("{kind}-{}", level.name()));
            Some(of("mem")? * of("latency")?)
        });
        ratio(cycles.reduce(|a, b| a + b), self.loads(workload))
    }
}

fn is_load(event: &str) -> bool {
    event.starts_with("mem-")
}

fn ratio(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole.filter(|&whole| whole > 0.0)?)
}

pub fn compare(rows: &WorkloadRows, conditions: Conditions) -> Vec<SelfTestFigure> {
    let [counts, cycles, instructions, levels] =
        [conditions.counts, conditions.cycles, conditions.instructions, conditions.levels]
            .map(|needed| needed.map_err(|obstacle: Id| format!("needs {obstacle}")));
    let large = levels.clone().and_then(|()| {
        let reason = "too little memory is free to outgrow the caches";
        conditions.outgrows_caches.then_some(()).ok_or_else(|| reason.to_owned())
    });
    let around = |value: f64, tolerance: f64| value - tolerance..=value + tolerance;
    let at_least = |value: f64| value..=f64::INFINITY;
    let steps = (LOADS_IN_A_ROUND * ROUNDS.get()) as f64;

    let mut comparisons = Vec::new();
    for workload in Workload::ALL {
        let mut add = |figure, needed: &Result<(), String>, bounds, measured| {
            comparisons.push(comparison(workload, figure, needed, &bounds, measured));
        };
        let (calls, length, tolerance) = match workload {
            Workload::Short => (SHORT_CALLS, SHORT_INSTRUCTIONS, 10.0),
            _ => (WALKS, walk_instructions(ROUNDS), 150.0),
        };
        add("calls", &counts, around(calls as f64, 0.0), rows.count(workload, "calls"));
        add("lost-calls", &counts, around(0.0, 0.0), rows.count(workload, "lost-calls"));
        let per_call = |event| rows.per_call(workload, event);
        let bounds = around(length as f64, tolerance);
        add("instructions-per-call", &instructions, bounds, per_call("instructions"));
        let percent = |wanted: &dyn Fn(Level) -> bool| rows.percent(workload, wanted);
        match workload {
            Workload::Short => {}
            Workload::L1Loop => {
                add(
                    "cycles-per-load",
                    &cycles,
                    at_least(0.5),
                    ratio(per_call("cycles"), Some(steps)),
                );
                add("load-samples", &levels, at_least(100.0), rows.samples(workload));
                add("loads-per-call", &levels, around(steps, steps / 4.0), per_call("mem-"));
                add("l1-percent", &levels, at_least(95.0), percent(&|level| level == Level::L1));
            }
            Workload::Chase => {
                add("load-samples", &large, at_least(100.0), rows.samples(workload));
                add("l1-miss-percent", &large, at_least(90.0), percent(&Level::missed_l1));
                let is_memory = |level| matches!(level, Level::Dram | Level::Remote);
                if conditions.knows_sources || levels.is_err() {
                    add("memory-percent", &large, at_least(60.0), percent(&is_memory));
                } else {
                    let may_be_memory = |level| is_memory(level) || level == Level::BeyondL1;
                    add("beyond-l1-percent", &large, at_least(60.0), percent(&may_be_memory));
                }
                let slowdown =
                    ratio(rows.mean_latency(workload), rows.mean_latency(Workload::L1Loop));
                add("latency-over-l1-loop", &large, at_least(2.0), slowdown);
            }
        }
    }
    comparisons
}

fn comparison(
    workload: Workload,
    figure: &'static str,
    needed: &Result<(), String>,
    bounds: &RangeInclusive<f64>,
    measured: Option<f64>,
) -> SelfTestFigure {
    let agreement = match needed {
        Err(reason) => Agreement::NotTried(reason.clone()),
        Ok(()) if measured.is_some_and(|it| bounds.contains(&it)) => Agreement::Passed,
        Ok(()) => Agreement::Failed,
    };
    SelfTestFigure {
        workload,
        figure,
        least: *bounds.start(),
        most: Some(*bounds.end()).filter(|most| most.is_finite()),
        measured: measured.filter(|_| needed.is_ok()),
        agreement,
    }
}
