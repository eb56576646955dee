//! How one figure has changed.

use serde::Serialize;

use super::figure::RunFigure;
use crate::model::share;

/// Two figures are the same if any change beyond this share is ruled out.
const NEGLIGIBLE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display, Serialize)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum ChangeVerdict {
    Better,
    Worse,
    /// It has changed, and neither direction is better as such.
    Changed,
    Same,
    Noisy,
    /// A figure is unknown, or has no margin.
    Unknown,
    Gone,
    New,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub verdict: ChangeVerdict,
    /// New minus old, and the 95% margin of that.
    pub amount: Option<f64>,
    pub margin: Option<f64>,
    /// If it is too noisy to say: how many calls of each run would rule a negligible change in or out.
    /// `None` if the calibration's noise alone is too much for that.
    pub calls_needed: Option<f64>,
}

impl Change {
    pub(super) fn of(
        old: Option<&RunFigure>,
        new: Option<&RunFigure>,
        is_more_worse: Option<bool>,
    ) -> Self {
        let plain = |verdict| Self { verdict, amount: None, margin: None, calls_needed: None };
        let (old, new) = match (old, new) {
            (Some(old), Some(new)) => (old, new),
            (Some(_), None) => return plain(ChangeVerdict::Gone),
            (None, _) => return plain(ChangeVerdict::New),
        };
        let Some((before, after)) = old.value.zip(new.value) else {
            return plain(ChangeVerdict::Unknown);
        };
        let (amount, noise) = (after - before, old.noise.hypot(new.noise));
        // The files have nine decimals.
        let is_equal = amount.abs() <= 1e-8 * before.abs().max(1.0);
        let Some(spread) = old.margin.zip(new.margin).map(|(old, new)| old.hypot(new)) else {
            return Self {
                amount: Some(amount),
                ..plain(if is_equal { ChangeVerdict::Same } else { ChangeVerdict::Unknown })
            };
        };
        let (margin, negligible) = (spread + noise, NEGLIGIBLE * before.abs());
        let verdict = match is_more_worse {
            _ if (is_equal || amount.abs() <= margin)
                && amount.abs() + margin <= negligible + 1e-8 =>
            {
                ChangeVerdict::Same
            }
            _ if amount.abs() <= margin => ChangeVerdict::Noisy,
            Some(is_more_worse) if is_more_worse == (amount > 0.0) => ChangeVerdict::Worse,
            Some(_) => ChangeVerdict::Better,
            None => ChangeVerdict::Changed,
        };
        // A margin of half the negligible change leaves no amount undecided.
        let factor =
            share(spread, negligible / 2.0 - noise).filter(|_| verdict == ChangeVerdict::Noisy);
        let calls = old.calls.zip(new.calls).map(|(old, new)| old.min(new));
        let calls_needed =
            factor.zip(calls).map(|(factor, calls)| (calls * factor * factor).ceil());
        Self { verdict, amount: Some(amount), margin: Some(margin), calls_needed }
    }
}
