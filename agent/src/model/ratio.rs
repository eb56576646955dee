//! Figures derived from two events, under the names that perf gives them.

use super::{Count, Status};
use crate::event::{Event, EventCode, Modifiers, RATIOS};

#[derive(Debug, PartialEq)]
pub struct Ratio {
    pub value: f64,
    pub is_percentage: bool,
    pub name: String,
}

/// The ratio to show beside `event`, if the event that it is compared with was counted too.
pub fn ratio<'a>(
    event: &Event,
    count: &Count,
    others: &(impl Iterator<Item = (&'a Event, &'a Count)> + Clone),
) -> Option<Ratio> {
    let ratio = RATIOS.iter().find(|it| Some(it.beside) == event.meaning)?;
    let levels = |event: &Event| event.modifiers & Modifiers::LEVELS;
    let count_of = |wanted: EventCode| {
        let is_wanted = |code: EventCode| code == wanted || code.is_clock() && wanted.is_clock();
        let suits = |other: &Event| {
            other.meaning.is_some_and(is_wanted)
                && other.cpus == event.cpus
                && levels(other) == levels(event)
        };
        if wanted == ratio.beside {
            Some(count)
        } else {
            others.clone().find(|it| suits(it.0)).map(|it| it.1)
        }
    };
    // Noise over noise would be a number without meaning.
    let solid =
        |count: &Count| count.per_call().filter(|_| !count.status().contains(Status::BELOW_NOISE));
    let value = ratio.formula.value(&|&code| solid(count_of(code)?))?;
    let (is_percentage, name) = (ratio.is_percentage, ratio.caption.clone());
    Some(Ratio { value: if is_percentage { 100.0 * value } else { value }, is_percentage, name })
}
