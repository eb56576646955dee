//! From a counter's readings to the best estimate of what a target did.

use agent_common::Reading;
use serde::{Deserialize, Serialize};

use super::{Bias, CONFIDENCE, ENOUGH_FOR_A_MEAN, Status, share};

/// What one counter read in the calls of a stratum, all of which had the same chance to be measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured {
    pub raw: Reading,
    /// The calls that `raw` covers, those that sampling left out, and all that ended.
    pub observed: u64,
    pub passed_over: u64,
    pub due: u64,
    /// The part of `raw` that inner calls' probes measured as their own cost.
    pub paused: u64,
    /// What interrupts have added besides, where they are kept out of `raw`.
    pub interrupts: u64,
    /// The rest of what the probes added, assuming that the counter ran throughout.
    pub bias: Option<Bias>,
    /// If calls are sampled, the sum of the squares of their readings without `paused`.
    pub squares: Option<f64>,
}

/// How readings are corrected.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// Whether to scale up for what was not measured.
    pub scale: bool,
    /// Whether to leave the probes' cost in.
    pub raw: bool,
}

/// The estimated count of one event, over some CPUs and intervals.
///
/// Each stratum's figure is made with [`Self::measured`], [`Self::missed`] or [`Self::out_of_turn`].
/// Those are added up, and [`Self::finish`] is called once. Finished counts add up to totals.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign, Serialize, Deserialize,
)]
pub struct Count {
    value: f64,
    /// How many calls `value` stands for.
    calls: f64,
    /// What interrupts would have added to `value`.
    interrupts: f64,
    /// What calls in flight have added, minus what earlier intervals were charged for the calls in
    /// `value`.
    advance: f64,
    advance_of_interrupts: f64,
    /// How many calls ended, and how many of those were measured.
    due: f64,
    observed: f64,
    /// Calls that sampling left out, and calls that ended while this counter was multiplexed out.
    passed_over: f64,
    out_of_turn: f64,
    /// Calls in intervals where none happened to be measured. The other intervals stand for them.
    undrawn: f64,
    /// What was taken out of `value`, and the part of `value` that calibration cannot vouch for.
    removed: Bias,
    /// How far below zero a value came out.
    deficit: f64,
    /// The variance of `value` due to sampling.
    variance: f64,
    /// As read, with the probes' cost in it.
    #[serde(with = "ReadingFields")]
    pub raw: Reading,
    status: Status,
    /// The reasons for which `value` holds an unknown amount of work that is not the target's.
    excess: Status,
}

/// Tells serde of the fields of a type that the probes share, and that cannot depend on it.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Reading")]
struct ReadingFields {
    count: u64,
    enabled: u64,
    running: u64,
}

impl Count {
    pub fn measured(measured: Measured, method: Method) -> Self {
        let Measured { raw, observed, passed_over, due, paused, interrupts, bias, squares } =
            measured;
        let passed_over = passed_over as f64;
        // The counters of a CPU that has been offline stand still, and so do their times.
        let running = share(raw.running as f64, raw.enabled as f64).unwrap_or(0.0);
        if observed == 0 || running <= 0.0 {
            return Self { passed_over, raw, ..Self::missed(due, Status::empty()) };
        }
        let observed = observed as f64;
        // The probes, too, were counted only while the event ran.
        let mut removed = bias.unwrap_or_default().times(running);
        removed.per_call += paused as f64;
        if method.raw {
            removed = Bias::default();
        }
        let weight = if method.scale { 1.0 + passed_over / observed } else { 1.0 };
        let factor = if method.scale { weight / running } else { 1.0 };
        let variance_of_a_call = squares.map_or(0.0, |squares| {
            let mean = raw.count.wrapping_sub(paused) as f64 / observed;
            if observed > 1.0 {
                (squares - observed * mean * mean) / (observed - 1.0)
            } else {
                squares
            }
        });
        Self {
            value: (raw.count as f64 - removed.per_call) * factor,
            calls: observed * weight,
            interrupts: interrupts as f64 * factor,
            observed,
            passed_over,
            removed: removed.times(factor),
            variance: variance_of_a_call.max(0.0)
                * observed
                * (1.0 - 1.0 / weight)
                * factor
                * factor,
            raw,
            excess: Status::UNCALIBRATED.when(!method.raw && bias.is_none()),
            ..Self::missed(due, Status::UNCALIBRATED.when(method.raw || bias.is_none()))
        }
    }

    pub fn missed(due: u64, status: Status) -> Self {
        Self { due: due as f64, status, ..Self::default() }
    }

    pub fn out_of_turn(due: u64) -> Self {
        Self { out_of_turn: due as f64, ..Self::missed(due, Status::empty()) }
    }

    /// Turns a count of calls in flight into an advance, or its repayment if `sign` is negative.
    #[must_use]
    pub fn advanced(self, sign: f64) -> Self {
        Self {
            advance: (sign * self.value).round(),
            advance_of_interrupts: sign * self.interrupts,
            status: self.status,
            excess: self.excess,
            ..Self::default()
        }
    }

    #[must_use]
    pub fn doubted(self, status: Status) -> Self {
        Self { status: self.status | status, ..self }
    }

    /// Marks the value as an upper bound.
    pub fn add_excess(&mut self, reason: Status) {
        self.excess += reason;
    }

    /// Why the value is only an upper bound. Empty for a value of 0, which is exact anyway.
    pub fn excess(&self) -> Status {
        self.excess.when(self.value + self.advance > 0.0)
    }

    /// Whether some calls were neither measured nor scaled for, so the value is a lower bound.
    pub fn lacks_calls(&self) -> bool {
        self.status.contains(Status::NOT_COUNTED)
    }

    fn times(self, factor: f64) -> Self {
        Self {
            value: self.value * factor,
            calls: self.calls * factor,
            interrupts: self.interrupts * factor,
            removed: self.removed.times(factor),
            variance: self.variance * factor * factor,
            ..self
        }
    }

    /// Scales up to the calls that were not measured, and rounds, so that intervals add up.
    ///
    /// `unplaced` is the number of calls that ended on some unknown CPU, for each one that ended
    /// on a known CPU.
    #[must_use]
    pub fn finish(mut self, unplaced: f64, scale: bool) -> Self {
        self.due = (self.due * (1.0 + unplaced)).max(self.observed);
        if self.due > 0.0 && self.observed <= 0.0 && !self.status.contains(Status::NOT_SUPPORTED) {
            if self.passed_over + self.out_of_turn > 0.0 && scale {
                self.undrawn = self.due;
            } else {
                self.status += Status::NOT_COUNTED;
            }
        }
        if !scale {
            self.calls += self.out_of_turn;
        } else if let Some(factor) = share(self.due, self.calls) {
            self = self.times(factor);
        }
        let value = self.value.round();
        // A count is never negative. That it came out so shows how far off calibration is.
        self.deficit = (-value).max(0.0);
        self.value = if value > 0.0 { value } else { 0.0 };
        self.advance = self.advance.max(-self.value);
        self
    }

    /// Scales finished `parts` so that they add up to their finished `whole` again. Negative parts
    /// were clamped to zero, so the others hold that much of the probes' noise.
    pub fn share_deficit(whole: &Self, mut parts: Vec<&mut Self>) {
        let sum: f64 = parts.iter().map(|part| part.value).sum();
        if sum > whole.value && parts.iter().any(|part| part.deficit > 0.0) {
            for part in &mut parts {
                let value = (part.value * whole.value / sum).round();
                part.deficit += part.value - value;
                part.value = value;
            }
        }
    }

    /// Makes the count unknown if it is at most half of what the probes add to a running counter.
    pub fn discard_if_stopped(&mut self) {
        let removed = self.removed().map_or(0.0, |removed| removed.per_call) * self.observed;
        if self.observed > 0.0 && self.raw.count as f64 <= removed / 2.0 {
            self.discard();
        }
    }

    /// Makes the count unknown, unless the target did not run.
    pub fn discard(&mut self) {
        let status = Status::NOT_COUNTED.when(self.due > 0.0 || self.advance != 0.0);
        *self = Self { due: self.due, raw: self.raw, status, ..Self::default() };
    }

    pub fn value(&self) -> Option<f64> {
        let missing = Status::NOT_SUPPORTED | Status::NOT_COUNTED;
        let is_stale = self.status.contains(Status::STALE_CALIBRATION);
        (!is_stale && (self.observed > 0.0 || !self.status().intersects(missing)))
            .then(|| self.of_ended_calls() + self.advance)
    }

    /// The whole count of the calls that have ended, including their part in earlier intervals.
    pub fn of_ended_calls(&self) -> f64 {
        (self.value * self.stand_in()).round()
    }

    /// How many calls [`Self::of_ended_calls`] stands for. Fewer than ended only under
    /// `--no-scale`.
    pub fn calls(&self) -> f64 {
        if self.value > 0.0 { self.calls * self.stand_in() } else { self.due }
    }

    /// The events that interrupts took during the calls: in total, and per call.
    pub fn interrupts(&self) -> (f64, Option<f64>) {
        let all = self.interrupts * self.stand_in() + self.advance_of_interrupts;
        (all.round().max(0.0), share(self.interrupts, self.calls))
    }

    /// The 95% margin from sampling calls, plus the calibration noise if the value is below that.
    pub fn margin(&self) -> Option<f64> {
        let sampling = (self.is_sampled() && self.observed > 0.0)
            .then(|| CONFIDENCE * self.variance.sqrt() * self.stand_in());
        let noise = self.status().contains(Status::BELOW_NOISE).then(|| self.noise());
        sampling.into_iter().chain(noise).reduce(|a, b| a + b)
    }

    fn noise(&self) -> f64 {
        self.removed.noise + self.deficit
    }

    pub fn is_sampled(&self) -> bool {
        self.passed_over > 0.0
    }

    fn stand_in(&self) -> f64 {
        1.0 + share(self.undrawn, self.calls).unwrap_or(0.0)
    }

    /// The probe overhead that was subtracted from each call.
    pub fn removed(&self) -> Option<Bias> {
        share(1.0, self.calls).map(|each| self.removed.times(each))
    }

    /// How many calls have ended.
    pub fn due(&self) -> f64 {
        self.due
    }

    pub fn has_calls(&self) -> bool {
        self.due > 0.0
    }

    pub fn per_call(&self) -> Option<f64> {
        share(self.value, self.calls)
    }

    /// The share of the time in which the event had a hardware counter.
    pub fn running(&self) -> f64 {
        let in_turn = 1.0 - share(self.out_of_turn, self.due).unwrap_or(0.0);
        in_turn * share(self.raw.running as f64, self.raw.enabled as f64).unwrap_or(1.0)
    }

    /// The share of the calls that were measured.
    pub fn observed(&self) -> Option<f64> {
        share(self.observed, self.due)
    }

    pub fn status(&self) -> Status {
        let noise = self.noise();
        self.status
            | Status::BELOW_NOISE.when(noise > 0.0 && self.value + self.advance.max(0.0) <= noise)
            | Status::NOT_COUNTED.when(self.undrawn > 0.0 && self.observed <= 0.0)
            | Status::FEW_SAMPLES.when(self.is_sampled() && self.observed < ENOUGH_FOR_A_MEAN)
    }
}
