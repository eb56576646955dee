//! Runs the checks in order, and skips each one whose prerequisite has failed.

use anyhow::Result;

use super::{
    cause::{self, Cause},
    check::{Check, CheckOutcome, Checks, Id},
    diagnose::{diagnose, without_advice},
    facts::Facts,
    verdict,
};

/// A value that a check produced for later checks, or the id of the failed check that blocks them.
pub type Gained<T> = Result<T, Id>;

/// A failure whose cause is already known, so that it needs no diagnosis.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Known(pub String, pub Cause);

pub struct Examiner {
    pub facts: Facts,
    pub checks: Checks,
}

impl Examiner {
    /// Runs and records a check, unless `needed` is an error. `trial` returns a value for later
    /// checks, and its finding.
    pub fn gain<I, T>(
        &mut self,
        id: Id,
        needed: Gained<I>,
        trial: impl FnOnce(I) -> Result<(T, String)>,
    ) -> Gained<T> {
        let (gained, outcome, finding) = match needed.map(trial) {
            Err(obstacle) => (Err(obstacle), CheckOutcome::NotTried(obstacle), String::new()),
            Ok(Ok((gained, finding))) => (Ok(gained), CheckOutcome::Passed, finding),
            Ok(Err(error)) => {
                let known = error.downcast_ref().map(|Known(_, cause)| *cause);
                let cause = known.unwrap_or_else(|| diagnose(id, &error, &self.facts));
                let finding = if cause == cause::UNKNOWN {
                    format!("{error:#}")
                } else {
                    without_advice(&error)
                };
                (Err(id), CheckOutcome::Failed(cause), finding)
            }
        };
        self.checks.0.push(Check { id, outcome, finding });
        gained
    }

    /// Like [`Self::gain`], for a check whose `trial` returns only its finding.
    pub fn check<I>(&mut self, id: Id, needed: Gained<I>, trial: impl FnOnce(I) -> Result<String>) {
        _ = self.gain(id, needed, |input| Ok(((), trial(input)?)));
    }

    pub fn after(&self, ids: &[Id]) -> Gained<()> {
        self.checks.require(ids)
    }

    pub fn falls_back_to_kprobes(&self) -> bool {
        verdict::falls_back_to_kprobes(&self.checks)
    }
}

pub fn borrowed<T>(gained: &Gained<T>) -> Gained<&T> {
    gained.as_ref().map_err(|&obstacle| obstacle)
}
