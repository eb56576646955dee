//! Figures derived from two events, under the names that perf gives them.

use super::{Count, Status, share};
use crate::event::{Event, EventCode, Modifiers};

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
    mut others: impl Iterator<Item = (&'a Event, &'a Count)>,
) -> Option<Ratio> {
    let code = event.meaning?;
    let (base, is_percentage, name) = match code {
        EventCode::INSTRUCTIONS => (EventCode::CYCLES, false, "insn per cycle".to_owned()),
        EventCode::CYCLES => (EventCode::CPU_CLOCK, false, "GHz".to_owned()),
        EventCode::BRANCH_MISSES => (EventCode::BRANCHES, true, "of all branches".to_owned()),
        EventCode::CACHE_MISSES => {
            (EventCode::CACHE_REFERENCES, true, "of all cache refs".to_owned())
        }
        EventCode::FRONTEND_STALLS => (EventCode::CYCLES, true, "frontend cycles idle".to_owned()),
        EventCode::BACKEND_STALLS => (EventCode::CYCLES, true, "backend cycles idle".to_owned()),
        _ => {
            let (accesses, cache) = code.accesses()?;
            (accesses, true, format!("of all {cache} accesses"))
        }
    };
    let levels = |event: &Event| event.modifiers & Modifiers::LEVELS;
    let (_, base_count) = others.find(|(other, _)| {
        let fits =
            other.meaning.is_some_and(|code| code == base || code.is_clock() && base.is_clock());
        fits && other.cpus == event.cpus && levels(other) == levels(event)
    })?;
    // Noise over noise would be a number without meaning.
    let solid =
        |count: &Count| count.per_call().filter(|_| !count.status().contains(Status::BELOW_NOISE));
    let value = share(solid(count)?, solid(base_count)?)?;
    Some(Ratio { value: if is_percentage { 100.0 * value } else { value }, is_percentage, name })
}
