//! The rows of `-M`: each formula over a block's counts, from which the probes' cost is out.

use std::collections::BTreeMap;

use super::{Row, counters};
use crate::{
    event::{Formula, Metric, MetricObstacle, Operand, Selected, Selection, Unit},
    model::{Scope, Status, TargetStats, share},
};

pub const METRIC_PREFIX: &str = "metric-";
/// The probes flush the pipeline, which decides the top-down split of a call with fewer cycles or slots.
const SHORTEST_FOR_TOPDOWN: f64 = 1000.0;

/// A row for each metric, with its value as the count.
pub fn metrics(selection: &Selection, block: &TargetStats) -> Vec<Row> {
    let row = |metric: &Metric| {
        let found = match &metric.formula {
            Ok(formula) => evaluate(selection, block, formula, metric.is_topdown),
            Err(MetricObstacle::UnknownCpu(_)) => Err(Status::UNKNOWN_CPU),
            Err(MetricObstacle::NotSupported(_)) => Err(Status::NOT_SUPPORTED),
            Err(MetricObstacle::Ungrouped) => Err(Status::UNGROUPED),
        };
        let name = format!("{METRIC_PREFIX}{}", metric.label);
        let row = found.unwrap_or_else(|status| Row::unknown("", Scope::Total, status));
        Row { event: name, unit: Unit::Scaled { name: metric.unit.clone(), scale: 1.0 }, ..row }
    };
    selection.metrics.iter().map(row).collect()
}

/// A row without a name, or else why it is unknown.
fn evaluate(
    selection: &Selection,
    block: &TargetStats,
    formula: &Formula<Operand>,
    is_topdown: bool,
) -> Result<Row, Status> {
    let mut operands = BTreeMap::new();
    for &operand in formula.leaves() {
        let selected = if let Operand::Event { id, .. } = operand {
            Selected::Event(id)
        } else {
            Selected::Calls
        };
        let row = counters::selected(selection, block, selected).ok_or(Status::NOT_SUPPORTED)?;
        let is_stuck = matches!(operand, Operand::Event { is_never_zero: true, .. })
            && row.raw == Some(0)
            && block.calls > 0;
        let per_call =
            if operand == Operand::Calls { (block.calls > 0).then_some(1.0) } else { row.per_call };
        let why = if block.is_idle() && row.status.is_empty() {
            Status::NO_CALLS
        } else {
            row.status | Status::NOT_COUNTED.when(row.status.is_empty())
        };
        operands.insert(
            operand,
            (
                per_call.filter(|_| !is_stuck).ok_or(if is_stuck {
                    Status::NOT_COUNTED
                } else {
                    why
                })?,
                row,
            ),
        );
    }
    let status = operands.values().fold(block.status(), |all, (_, row)| all | row.status);
    let longest = operands.values().max_by(|a, b| a.0.total_cmp(&b.0));
    let is_short = |(per_call, row): &(f64, Row)| {
        *per_call < row.removed.map_or(0.0, |it| it.per_call).max(SHORTEST_FOR_TOPDOWN)
    };
    if is_topdown && longest.is_some_and(is_short) {
        return Err(status | Status::TOO_SHORT);
    }
    // A formula is over totals. Most are ratios, which hold even where the number of calls is unknown.
    let at = |calls: f64, moved: Option<(Operand, f64)>| {
        formula.value(&|operand| {
            Some(
                calls
                    * (operands[operand].0
                        + moved.filter(|it| it.0 == *operand).map_or(0.0, |it| it.1))
                    .max(0.0),
            )
        })
    };
    let calls = block.per_run(block.calls as f64);
    let undefined = status
        | if status.contains(Status::BELOW_NOISE) { Status::TOO_SHORT } else { Status::UNDEFINED };
    let value = at(calls, None).ok_or(undefined)?;
    let is_ratio =
        at(2.0 * calls, None).is_some_and(|twice| (twice - value).abs() <= 1e-9 * value.abs());
    if !is_ratio && operands.values().any(|(_, row)| row.count.is_none()) {
        return Err(status);
    }
    // How far the value moves if each event is off by so much a call, all in the worst direction.
    let moves = |off: &dyn Fn(&Row) -> Option<f64>| {
        let each =
            operands.iter().filter(|(it, _)| **it != Operand::Calls).map(|(&operand, (_, row))| {
                let off = off(row)?;
                let [low, high] =
                    [-off, off].map(|by| Some((at(calls, Some((operand, by)))? - value).abs()));
                Some(low?.max(high?))
            });
        each.sum::<Option<f64>>()
    };
    let noise = |row: &Row| row.removed.map_or(0.0, |it| it.noise);
    let error =
        |row: &Row| Some(row.margin.and_then(|it| share(it, calls)).unwrap_or(0.0).max(noise(row)));
    let margin = moves(&error).ok_or(status | Status::TOO_SHORT)?;
    let spread = moves(&|row| Some(row.spread? + noise(row)));
    Ok(Row {
        count: Some(value),
        margin: (margin > 0.0).then_some(margin),
        spread,
        ..Row::unknown("", Scope::Total, status)
    })
}
