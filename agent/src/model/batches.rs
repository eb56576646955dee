//! The margin of a mean over calls, from the means of successive batches.
//!
//! Calls are not independent: caches warm up, clocks change, and neighbours come and go. How much the
//! means of whole batches differ shows all of that, as far as it happens within the run.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// More batches are joined, so that a long run takes no more room than a short one.
const MOST: usize = 32;
const FEWEST: usize = 4;

#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign, Serialize, Deserialize)]
pub struct Batch {
    pub calls: f64,
    pub sum: f64,
}

/// In the order of time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batches {
    list: Vec<Batch>,
    /// Whether each is a whole run of a command, so that two are enough.
    are_runs: bool,
}

impl Batches {
    pub fn push(&mut self, batch: Batch) {
        self.list.extend((batch.calls > 0.0).then_some(batch));
        join_down_to(&mut self.list, MOST);
    }

    /// Makes all batches one, which stands for a run.
    pub fn end_run(&mut self) {
        join_down_to(&mut self.list, 1);
        self.are_runs = true;
    }

    pub fn mean(&self) -> Option<f64> {
        let all = total(&self.list);
        super::share(all.sum, all.calls)
    }

    /// The standard error of the mean, if the batches were independent.
    pub fn standard_error(&self) -> Option<f64> {
        (self.list.len() > 1).then(|| standard_error(&self.list))
    }

    /// The 95% margin of the mean. `None` if too few batches have calls, or one has most of them.
    pub fn margin(&self) -> Option<f64> {
        let (list, count) = (&self.list, self.list.len());
        let plain = student(count.checked_sub(1)? as f64) * self.standard_error()?;
        if self.are_runs {
            return Some(plain);
        } else if count < FEWEST || list.iter().any(|batch| batch.calls > total(list).calls / 2.0) {
            return None;
        }
        // Batches that follow their neighbours are worth fewer independent ones.
        let (residuals, count) = (residuals(list), count as f64);
        let squares: f64 = residuals.iter().map(|it| it * it).sum();
        let products: f64 = residuals.windows(2).map(|pair| pair[0] * pair[1]).sum();
        // The usual estimate of the correlation is too low in a short series.
        let correlation = ((super::share(products, squares).unwrap_or(0.0) * count + 1.0)
            / (count - 3.0))
            .clamp(0.0, 0.99);
        let worth = (count * (1.0 - correlation) / (1.0 + correlation)).max(1.0);
        let correlated =
            student((worth - 1.0).max(3.0)) * standard_error(list) * (count / worth).sqrt();
        // A slow drift under much noise shows only in long batches.
        let mut quarters = list.clone();
        join_down_to(&mut quarters, FEWEST);
        Some(plain.max(correlated).max(student(3.0) * standard_error(&quarters)))
    }
}

/// Joins the neighbours that have the fewest calls.
fn join_down_to(list: &mut Vec<Batch>, count: usize) {
    while list.len() > count {
        let calls = |at: &usize| list[*at].calls + list[at + 1].calls;
        let at = (0..list.len() - 1).min_by(|a, b| calls(a).total_cmp(&calls(b))).unwrap_or(0);
        let next = list.remove(at + 1);
        list[at] += next;
    }
}

fn total(list: &[Batch]) -> Batch {
    Batch { calls: list.iter().map(|it| it.calls).sum(), sum: list.iter().map(|it| it.sum).sum() }
}

fn residuals(list: &[Batch]) -> Vec<f64> {
    let all = total(list);
    list.iter().map(|batch| batch.sum - batch.calls * all.sum / all.calls).collect()
}

fn standard_error(list: &[Batch]) -> f64 {
    let (squares, count) =
        (residuals(list).iter().map(|it| it * it).sum::<f64>(), list.len() as f64);
    (squares * count / (count - 1.0)).sqrt() / total(list).calls
}

/// The 97.5th percentile of Student's t. Beyond two degrees of freedom, it is a series that is within 1%.
fn student(degrees: f64) -> f64 {
    match degrees {
        ..2.0 => 12.71,
        ..3.0 => 4.303,
        _ => super::CONFIDENCE + 2.372 / degrees + 2.823 / degrees.powi(2) + 3.2 / degrees.powi(3),
    }
}

impl AddAssign for Batches {
    fn add_assign(&mut self, other: Self) {
        self.are_runs = self.are_runs || other.are_runs;
        other.list.into_iter().for_each(|batch| self.push(batch));
    }
}

#[test]
fn student_is_as_in_the_tables() {
    for (degrees, tabled) in
        [(1.0, 12.706), (2.0, 4.303), (3.0, 3.182), (7.0, 2.365), (31.0, 2.040)]
    {
        assert!((student(degrees) / tabled - 1.0).abs() < 0.01, "{degrees}");
    }
}
