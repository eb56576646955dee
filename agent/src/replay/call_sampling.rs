//! Whether a recording's SPE records can stand for calls, and for how many each.

use anyhow::{Result, ensure};

use crate::{
    model::{CallSampling, Estimate, Outcome},
    spe::Midr,
};

/// Bits of SPE's `config`.
const JITTER: u64 = 1 << 16;
const BRANCH_FILTER: u64 = 1 << 32;
const FILTERS: u64 = 0b111 << 32;
/// The driver raises a period to the CPU's minimum, which is at most this, and does not say so.
const ALWAYS_KEPT: u64 = 4096;
/// The driver rounds a period down to a multiple of this.
const STEP: u64 = 256;

pub fn call_sampling(Outcome { header, trouble, .. }: &Outcome) -> Result<CallSampling> {
    let mut events = header.events.of_spe();
    ensure!(
        header.has_spe,
        "--calls needs SPE's branches; without SPE, count calls with `spe-agent stat`"
    );
    ensure!(
        events.clone().all(|it| !it.has_further_config
            && (it.config & FILTERS == 0 || it.config & BRANCH_FILTER != 0)),
        "--calls needs all branches, and SPE's filters have left some out; record with the default event"
    );
    let first = events.next().filter(|first| events.all(|it| it.period == first.period));
    let period = first.and_then(|attr| {
        let period = attr.period.filter(|&period| period >= ALWAYS_KEPT)? / STEP * STEP;
        let steady = Estimate { value: period as f64, error: 0.0 };
        Some(if attr.config & JITTER == 0 { steady } else { Estimate::of_jittered(period) })
    });
    let period = period.filter(|_| trouble.truncated + trouble.collisions == 0);
    if period.is_none() {
        log::info!(
            "note: the number of calls is unknown, since SPE dropped records or its period is under {ALWAYS_KEPT}; raise -c"
        );
    }
    let mut models = header.models.values().copied().chain(header.model_of(None));
    Ok(CallSampling { period, favours_branch_targets: models.any(Midr::favours_branch_targets) })
}
