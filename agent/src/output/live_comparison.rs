//! `--baseline` and `--compare`: a comparison beside each report of a live run.

use anyhow::Result;

use super::{OutputOptions, Period, records, saved};
use crate::model::{
    Report,
    compare::{Comparison, GateRule, RunFigures},
};

pub struct LiveComparison {
    /// `None` to compare the second target with the first.
    pub baseline: Option<RunFigures>,
    pub rules: Vec<GateRule>,
}

impl LiveComparison {
    /// The gate judges only the totals.
    pub(super) fn of(
        &self,
        layout: &OutputOptions,
        report: &Report,
        is_total: bool,
    ) -> Result<Comparison> {
        // Read back as a saved run is, so that `diff` of the saved run gives the same.
        let rows = records::json(layout, report, Period::Run, jiff::Timestamp::UNIX_EPOCH)?;
        let live = saved::parse("this run".to_owned(), rows.as_bytes())?;
        let mut comparison = if let Some(baseline) = &self.baseline {
            Comparison::of(baseline, &live)
        } else {
            let [old, new] = [0, 1].map(|index| layout.targets[index].to_string());
            let both = format!("{new} against {old}");
            Comparison::of(&live.of_target(&old, &both), &live.of_target(&new, &both))
        };
        if is_total {
            comparison.judge(&self.rules)?;
        }
        Ok(comparison)
    }
}
