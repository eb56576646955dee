//! A function's calls, as estimated from the branches that SPE has sampled into it.

use super::{CONFIDENCE, memory::BRANCH_TARGET_BIAS, memory_stats::UNSEEN};

#[derive(Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign)]
pub struct SampledCalls {
    /// The records of branches to the function's first instruction.
    pub entries: u64,
    /// The records of its own instructions.
    pub operations: u64,
}

/// How the records were drawn.
#[derive(Clone, Copy, Debug)]
pub struct CallSampling {
    /// How many operations a record stands for. `None` if that is unknown, or records were lost.
    pub period: Option<Estimate>,
    pub favours_branch_targets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// The margin at 95%.
    pub error: f64,
}

impl SampledCalls {
    /// `None` without an entry, since the function may have had any few calls.
    pub fn calls(self, sampling: CallSampling) -> Option<Estimate> {
        let period = sampling.period?;
        let relative = self.relative_error(sampling)? + period.error / period.value;
        Some(Estimate::within(self.entries as f64 * period.value, relative))
    }

    /// The low end of [`Self::calls`]. A CPU's favour multiplies, and so never brings that to zero.
    pub fn fewest_calls(self, sampling: CallSampling) -> Option<f64> {
        let fair = self.calls(CallSampling { favours_branch_targets: false, ..sampling })?;
        Some(
            (fair.value - fair.error)
                / if sampling.favours_branch_targets { BRANCH_TARGET_BIAS } else { 1.0 },
        )
    }

    pub fn operations_per_call(self, sampling: CallSampling) -> Option<Estimate> {
        let relative = self.relative_error(sampling)?.hypot(by_chance(self.operations)?);
        Some(Estimate::within(self.operations as f64 / self.entries as f64, relative))
    }

    /// Calls come from few instructions, so a CPU's favour for some of them does not average out.
    fn relative_error(self, sampling: CallSampling) -> Option<f64> {
        let bias = if sampling.favours_branch_targets { BRANCH_TARGET_BIAS - 1.0 } else { 0.0 };
        Some(by_chance(self.entries)? + bias)
    }
}

impl Estimate {
    /// The mean interval of SPE with jitter, which adds 128 operations on average, or none on newer CPUs.
    pub fn of_jittered(period: u64) -> Self {
        Self { value: period as f64 + 64.0, error: 64.0 }
    }

    fn within(value: f64, relative: f64) -> Self {
        Self { value, error: value * relative }
    }
}

fn by_chance(records: u64) -> Option<f64> {
    let records = (records > 0).then_some(records as f64)?;
    Some((CONFIDENCE * records.sqrt()).hypot(UNSEEN) / records)
}

#[test]
fn the_margin_holds_the_true_calls_19_times_in_20() {
    let period = Some(Estimate { value: 100.0, error: 0.0 });
    let (sampling, mut random) =
        (CallSampling { period, favours_branch_targets: false }, fastrand::Rng::with_seed(1));
    let mut draw = |operations| (0..operations).filter(|_| random.u8(..100) == 0).count() as u64;
    let holds = |estimate: Option<Estimate>, truth: f64| {
        usize::from(estimate.is_some_and(|it| (it.value - truth).abs() <= it.error))
    };
    let (mut calls, mut lengths) = (0, 0);
    for _ in 0..200 {
        let sampled = SampledCalls { entries: draw(5000), operations: draw(40_000) };
        calls += holds(sampled.calls(sampling), 5000.0);
        lengths += holds(sampled.operations_per_call(sampling), 8.0);
    }
    assert!((184..200).contains(&calls) && (184..200).contains(&lengths), "{calls} {lengths}");
    assert_eq!(SampledCalls { entries: 0, operations: 9 }.calls(sampling), None);
}
