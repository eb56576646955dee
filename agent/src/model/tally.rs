//! Weighted counts of records.

use serde::{Deserialize, Serialize};

use super::share;

/// Some records, each of which stands for a number of operations: its weight.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign, Serialize, Deserialize,
)]
pub struct Tally {
    pub records: u64,
    pub operations: f64,
    pub(super) squared_weights: f64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, records: u64, weight: f64) {
        let operations = records as f64 * weight;
        *self += Self { records, operations, squared_weights: operations * weight };
    }

    pub(super) fn scale(&mut self, factor: f64) {
        self.operations *= factor;
        self.squared_weights *= factor * factor;
    }

    /// How many equally weighted records would be as informative, allowing for one of weight
    /// `unseen` that might have been drawn and was not.
    pub(super) fn effective_records(&self, unseen: f64) -> f64 {
        share(self.operations.powi(2), self.squared_weights + unseen * unseen).unwrap_or(0.0)
    }
}
