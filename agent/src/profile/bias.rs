//! What calibration learns about the probes.

use std::collections::BTreeMap;

use agent_common::{
    interrupts::InterruptTuning,
    threads::{SWITCH_LANE, inside_lane, outside_lane},
};

use super::Effort;
use crate::{
    event::{Event, EventCode, Modifiers},
    model::Bias,
};

/// The median and spread of some measurements, both robust against outliers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub median: f64,
    /// The interquartile range.
    pub width: f64,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let quartile = |index: usize| values.get(values.len() * index / 4).copied();
        Some(Self { median: quartile(2)?, width: quartile(3)? - quartile(1)? })
    }

    #[must_use]
    pub fn less(self, other: Self) -> Self {
        Self { median: self.median - other.median, width: self.width.max(other.width) }
    }
}

/// Whether the kernel times each BPF run (`bpf_stats_enabled`), which makes every probe slower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BpfStats {
    Off,
    On,
}

impl BpfStats {
    #[must_use]
    pub fn other(self) -> Self {
        if self == Self::On { Self::Off } else { Self::On }
    }
}

impl From<Spread> for Bias {
    fn from(added: Spread) -> Self {
        Self { per_call: added.median, noise: added.width }
    }
}

/// What a trampoline with this many arguments adds to each call, beyond that of calibration, which
/// has one. It loads each argument again after the entry probe.
pub fn of_arguments(event: &Event, arguments: u32) -> Bias {
    let loads = f64::from(arguments) - 1.0;
    match event.meaning.filter(|_| !event.modifiers.excludes(Modifiers::KERNEL)) {
        Some(EventCode::INSTRUCTIONS) => Bias { per_call: loads, noise: 0.0 },
        Some(EventCode::CYCLES) => Bias { per_call: 0.0, noise: loads.abs() },
        _ => Bias::default(),
    }
}

/// What the probes add on one class of CPU, during one multiplexing turn.
#[derive(Clone, Debug, Default)]
pub struct Calibration {
    /// Keyed by the lane that counts the probe's runs, and by the counter's index.
    pub biases: BTreeMap<(usize, usize), Bias>,
    /// The time cost of each hook that could be measured, keyed by the hook's index.
    pub costs: BTreeMap<usize, ProbeCost>,
    pub switch: Option<SwitchCost>,
}

impl Calibration {
    /// `None` if the probe could not be measured, or the counter never ran for a whole batch.
    pub fn bias(&self, lane: usize, place: usize) -> Option<Bias> {
        self.biases.get(&(lane, place)).copied()
    }

    /// All that a hook adds to an outer call.
    pub fn whole_bias(&self, hook: usize, place: usize) -> Option<f64> {
        Some(
            self.bias(inside_lane(hook), place)?.per_call
                + self.bias(outside_lane(hook), place)?.per_call,
        )
    }

    /// Counts the drift since an `earlier` calibration under the same conditions as noise, and
    /// keeps the biases that only `earlier` could measure.
    pub fn compare_with(&mut self, earlier: &Self) {
        for (key, new) in &mut self.biases {
            let drift =
                earlier.biases.get(key).map_or(0.0, |old| (new.per_call - old.per_call).abs());
            new.noise = new.noise.max(drift);
        }
        // A counter may have been off the PMU this time.
        earlier.biases.iter().for_each(|(&key, &old)| _ = self.biases.entry(key).or_insert(old));
    }

    /// Takes over what can be measured only before counting starts: context switches, windows, and
    /// what the probes on system calls add outside them.
    pub fn complete_from(&mut self, earlier: &Self) {
        let mut lanes = vec![SWITCH_LANE];
        for (&hook, &old) in &earlier.costs {
            self.costs.entry(hook).or_insert_with(|| {
                lanes.push(outside_lane(hook));
                old
            });
        }
        for (&key, &old) in earlier.biases.iter().filter(|((lane, _), _)| lanes.contains(lane)) {
            self.biases.insert(key, old);
        }
        for (hook, cost) in &mut self.costs {
            cost.window = earlier.costs.get(hook).map_or(0.0, |old| old.window);
        }
        self.switch = earlier.switch;
    }
}

/// The nanoseconds by which one kind of hook slows a call down.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign, derive_more::Div)]
pub struct ProbeCost {
    pub measured: f64,
    /// The cost for a call that sampling or a filter leaves out.
    pub passed_over: f64,
    /// The extra cost of a call inside another call, and of a call that logs its window.
    pub inner: f64,
    pub window: f64,
}

impl ProbeCost {
    pub fn of(self, effort: Effort) -> f64 {
        self.measured * effort.measured as f64
            + self.passed_over * (effort.passed_over + effort.left_out) as f64
            + self.inner * effort.inner as f64
    }
}

/// Nanoseconds added to any context switch, and on top of that if the thread is inside a target.
#[derive(Clone, Copy, Debug, Default)]
pub struct SwitchCost {
    pub any: f64,
    pub accounted: f64,
}

/// What the probes on interrupts cost on one kind of CPU.
#[derive(Clone, Debug, Default)]
pub struct InterruptCost {
    /// Nanoseconds added to any interrupt, and on top of that if it lands in a call.
    pub any: f64,
    pub accounted: f64,
    /// Per kind of interrupt and counter, the events outside the probes' reads around the handler.
    pub outside: [Vec<f64>; 2],
    /// A bit for each counter whose `outside` of a hard interrupt could be measured.
    pub known: u32,
}

impl InterruptCost {
    /// Adds the counters of another turn.
    pub fn complete_from(&mut self, other: &Self) {
        (self.any, self.accounted) = (self.any.max(other.any), self.accounted.max(other.accounted));
        self.known |= other.known;
        for (own, others) in self.outside.iter_mut().zip(&other.outside) {
            own.resize(own.len().max(others.len()), 0.0);
            own.iter_mut().zip(others).for_each(|(own, other)| *own = own.max(*other));
        }
    }

    pub fn tuning(&self, counters: u32) -> InterruptTuning {
        let of = |costs: &Vec<f64>| {
            std::array::from_fn(|place| costs.get(place).map_or(0, |it| it.round() as u64))
        };
        InterruptTuning {
            counters,
            outside: self.outside.each_ref().map(of),
            ..InterruptTuning::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupt_in_one_batch_moves_nothing() {
        let reading = Spread::of(vec![500.0, 9000.0, 500.0, 500.0, 500.0]).unwrap();
        let without = |median| Bias::from(reading.less(Spread { median, width: 0.0 }));
        assert_eq!(without(13.0), Bias { per_call: 487.0, noise: 0.0 });
        assert!(Spread::of(Vec::new()).is_none());
    }

    #[test]
    fn drift_between_two_calibrations_is_noise() {
        let of = |per_call| {
            let biases = [((1, 0), Bias { per_call, noise: 2.0 })].into();
            Calibration { biases, ..Calibration::default() }
        };
        let mut later = of(530.0);
        later.compare_with(&of(500.0));
        assert_eq!(later.bias(1, 0), Some(Bias { per_call: 530.0, noise: 30.0 }));
    }
}
