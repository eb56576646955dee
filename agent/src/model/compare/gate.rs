//! `--fail-above`

use std::str::FromStr;

use anyhow::{Result, ensure};

use super::{
    change::ChangeVerdict,
    figure::{FigureKey, RunFigure},
    matching::{Comparison, FigurePair},
};
use crate::model::{Scope, rows::METRIC_PREFIX};

#[derive(Clone, Debug, PartialEq)]
pub struct GateRule {
    /// `None` for all counters.
    event: Option<String>,
    share: f64,
}

impl FromStr for GateRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (event, limit) = text
            .rsplit_once('=')
            .map_or((None, text), |(event, limit)| (Some(event.trim().to_owned()), limit));
        // Without the sign, 0.02 could mean 2% or 0.02%.
        let percent = limit.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
        let percent = percent.filter(|it| it.is_finite() && *it >= 0.0);
        percent
            .map(|it| Self { event, share: it / 100.0 })
            .ok_or("write a percentage with its sign, such as 2% or instructions=0.5%")
    }
}

impl GateRule {
    fn names(&self, key: &FigureKey) -> bool {
        let is_named = |event: &String| {
            [&*key.event, key.event.trim_start_matches(METRIC_PREFIX)]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(event))
        };
        key.by.is_empty() && key.scope == Scope::Total && self.event.as_ref().is_some_and(is_named)
    }
}

impl Comparison {
    /// A rule for one event takes the place of the rule for all.
    pub fn judge(&mut self, rules: &[GateRule]) -> Result<()> {
        if rules.is_empty() {
            return Ok(());
        }
        for (rule, event) in rules.iter().filter_map(|rule| Some((rule, rule.event.as_ref()?))) {
            ensure!(
                self.pairs.iter().any(|it| rule.names(&it.key)),
                "neither run has {event}; give --fail-above a name from the comparison"
            );
        }
        let (mut failures, mut judged) = (Vec::new(), 0);
        for pair in &self.pairs {
            let for_all = || rules.iter().rfind(|it| it.event.is_none() && pair.key.is_counter());
            let Some(rule) = rules.iter().rfind(|it| it.names(&pair.key)).or_else(for_all) else {
                continue;
            };
            let (FigureKey { target, event, .. }, percent) = (&pair.key, 100.0 * rule.share);
            let both = |is: fn(&RunFigure) -> bool| {
                [&pair.old, &pair.new].iter().all(|it| it.as_ref().is_some_and(is))
            };
            let is_absent = both(|it| it.status.contains("not-supported")) && rule.event.is_none()
                || both(|it| it.calls == Some(0.0) && it.status == "ok");
            match (pair.change.verdict, regression(pair)) {
                (ChangeVerdict::New, _) => {
                    self.notes.push(format!("{event} of {target} is new, and is not judged"));
                }
                _ if is_absent => self.notes.push(format!(
                    "neither run has a figure for {event} of {target}, so it is not judged"
                )),
                (ChangeVerdict::Gone, _) => {
                    failures.push(format!("{event} of {target} is missing from {}", self.names[1]));
                }
                (_, None) => failures.push(format!(
                    "{event} of {target} cannot be judged, since a figure or its margin is unknown"
                )),
                (_, Some([least, most, before])) => {
                    judged += 1;
                    if least > rule.share * before {
                        failures
                            .push(format!("{event} of {target} is worse by more than {percent}%"));
                    } else if most > rule.share * before {
                        self.notes.push(format!("{event} of {target} is too noisy to rule out a regression of {percent}%"));
                    }
                }
            }
        }
        failures.extend(
            (judged == 0 && failures.is_empty())
                .then(|| "the runs have no figure in common to judge".to_owned()),
        );
        self.failures = Some(failures);
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.failures.as_ref().is_some_and(|all| !all.is_empty())
    }
}

/// The least and the most by which a figure has got worse, and the size of the old one.
fn regression(pair: &FigurePair) -> Option<[f64; 3]> {
    let before = pair.old.as_ref()?.value?.abs();
    if pair.change.verdict == ChangeVerdict::Same && pair.change.margin.is_none() {
        return Some([0.0, 0.0, before]);
    }
    let (amount, margin) = (pair.change.amount?, pair.change.margin?);
    let worse = if pair.key.is_more_worse() == Some(false) { -amount } else { amount };
    Some([worse - margin, worse + margin, before])
}
