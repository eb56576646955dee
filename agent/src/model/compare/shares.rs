//! The figures of a recording: each function's, line's or branch's share of its event.

use indexmap::IndexMap;

use super::figure::{FigureKey, RunFigure, RunFigures};
use crate::model::{CONFIDENCE, CategoryCount, Scope};

/// For each key of a report and each event, the samples of each name.
#[derive(Default)]
pub struct SampleShares(IndexMap<(&'static str, String), IndexMap<String, CategoryCount>>);

impl SampleShares {
    pub fn add(&mut self, by: &'static str, event: &str, name: String, amount: CategoryCount) {
        *self.0.entry((by, event.to_owned())).or_default().entry(name).or_default() += amount;
    }

    /// A name that only `other` has is in the result too, with a share of 0.
    pub fn figures(&self, other: &Self, name: String, model: Option<String>) -> RunFigures {
        let mut figures = IndexMap::new();
        for (place @ (by, event), own) in &self.0 {
            let [samples, weight] = [|it: &CategoryCount| it.count, |it: &CategoryCount| it.period]
                .map(|of| own.values().map(of).map(|it| it as f64).sum::<f64>());
            for name in own.keys().chain(other.0.get(place).into_iter().flat_map(IndexMap::keys)) {
                let found = own.get(name).copied().unwrap_or_default();
                let share = if weight > 0.0 {
                    found.period as f64 / weight
                } else {
                    found.count as f64 / samples
                };
                // Two more of each kind keep the margin of a share near 0 or 1 from vanishing.
                let steadied = (share * samples + 2.0) / (samples + 4.0);
                let margin = CONFIDENCE * (steadied * (1.0 - steadied) / (samples + 4.0)).sqrt();
                let key = FigureKey {
                    target: (*by).to_owned(),
                    cpus: String::new(),
                    by: (*by).to_owned(),
                    key: name.clone(),
                    event: format!("{}{event}", FigureKey::SHARE_PREFIX),
                    scope: Scope::Total,
                };
                let (unit, status) = ("%".to_owned(), "ok".to_owned());
                figures.insert(
                    key,
                    RunFigure {
                        value: Some(100.0 * share),
                        margin: Some(100.0 * margin),
                        noise: 0.0,
                        calls: Some(samples),
                        unit,
                        status,
                    },
                );
            }
        }
        RunFigures { name, model, figures }
    }
}
