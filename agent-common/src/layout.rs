//! What the probes of both accountings exchange with the agent.

use crate::threads::MAX_PROBE_LANES;

/// How many events one probe pair reads. The exit probe holds them all on its 512-byte stack.
pub const MAX_EVENTS: usize = 16;

/// How many empty functions the second calibration target calls.
pub const NESTED_CALLS: u32 = 16;

/// The size of the ring buffer of windows: a quarter of a second at their budgeted rate.
pub const WINDOW_RING_BYTES: u32 = 1 << 20;

/// A probe reads a setting with an instruction that loads this constant plus the setting's offset.
/// The agent patches in the real value before it loads the probe, so the verifier removes the
/// branches that the value rules out.
pub const SETTING_PLACEHOLDER: u32 = 0x5e77_1000;

shared! {
    /// What a run's probes do. Each field but the first is a flag.
    pub struct Features {
        /// How many counters each CPU has.
        pub events: u32,
        /// Some calls log a window.
        pub windows: u32,
        /// Counters are read on only some calls.
        pub sampled: u32,
        /// The sampling period changes in mid-run.
        pub steered: u32,
        pub histogram: u32,
        /// Interrupts are taken out of the calls.
        pub interrupts: u32,
    }

    /// The settings of a probe pair that accounts by CPU.
    pub struct Settings {
        /// Must come first, so that its offsets are the same in both accountings' settings.
        pub features: Features,
        /// The target's index in the shared maps.
        pub slot: u32,
        /// Non-zero if groups of counters take turns on the PMU.
        pub rotating: u32,
        pub path: Path,
        /// The number of targets. Each has a row for each CPU number below `cpus`.
        pub slots: u32,
        pub cpus: u32,
        pub row_bytes: u32,
    }

    /// Which code path of the accounting by CPU a run needs.
    pub struct Path {
        pub number: u32,
    }

    /// The per-CPU settings, which the agent changes in mid-run.
    pub struct Tuning {
        /// A bit for each counter of the group that is on the PMU, when groups take turns.
        pub turn: u32,
        /// A bit for each counter that goes into the histogram.
        pub histogram: u32,
        /// What each kind of probe adds to the histogram's counters, times [`Tuning::COST_UNIT`].
        pub costs: [i64; MAX_PROBE_LANES],
    }

    /// A counter's value, laid out as `struct bpf_perf_event_value`. Times are in nanoseconds.
    pub struct Reading {
        pub count: u64,
        pub enabled: u64,
        pub running: u64,
    }

    /// The chance that a call logs its window.
    pub struct Odds {
        /// A call is chosen when a random `u32` is at most this.
        pub threshold: u32,
    }

    /// When one call ran, in `CLOCK_MONOTONIC` nanoseconds.
    pub struct Window {
        pub start: u64,
        pub end: u64,
        pub slot: u32,
        pub cpu: u32,
        pub thread: u32,
        /// The odds under which the call was chosen.
        pub odds: Odds,
    }
}

impl Path {
    /// No counters take turns, and there are no windows, no sampling and no histogram.
    pub const LEAN: Self = Self { number: 0 };
    /// Calls are sampled, with a fixed N and no windows.
    pub const QUICK: Self = Self { number: 1 };
    pub const FULL: Self = Self { number: 2 };

    pub fn of(features: Features, is_rotating: bool) -> Self {
        let Features { windows, sampled, steered, histogram, .. } = features;
        if !is_rotating && windows | sampled | histogram == 0 {
            Self::LEAN
        } else if sampled != 0 && windows | steered == 0 {
            Self::QUICK
        } else {
            Self::FULL
        }
    }
}

impl Tuning {
    /// The fixed-point scale of `costs`: this many units make one count.
    pub const COST_UNIT: i64 = 256;

    /// Subtracts a fixed-point `cost` from a call's `reading`, stopping at zero.
    #[inline]
    pub fn correct(reading: u64, cost: i64) -> u64 {
        let rounded = cost.wrapping_add(Self::COST_UNIT / 2) >> Self::COST_UNIT.ilog2();
        reading.cast_signed().wrapping_sub(rounded).max(0).cast_unsigned()
    }
}

/// Whether a read gave a count, and not an errno as when a pinned group has lost its counters. An
/// `Option` would leave a register undefined, which the verifier does not let a probe copy.
#[inline(always)]
pub fn is_count(read: u64) -> bool {
    read.cast_signed() >= 0
}

impl Reading {
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count.wrapping_sub(earlier.count),
            enabled: self.enabled.wrapping_sub(earlier.enabled),
            running: self.running.wrapping_sub(earlier.running),
        }
    }
}

impl core::ops::AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.wrapping_add(other.count);
        self.enabled = self.enabled.wrapping_add(other.enabled);
        self.running = self.running.wrapping_add(other.running);
    }
}

impl Odds {
    pub const NEVER: Self = Self { threshold: 0 };
    pub const ALWAYS: Self = Self { threshold: u32::MAX };

    const OUTCOMES: f64 = (1u64 << u32::BITS) as f64;

    pub fn from_probability(probability: f64) -> Self {
        Self { threshold: (probability * Self::OUTCOMES - 1.0) as u32 }
    }

    pub fn probability(self) -> f64 {
        (f64::from(self.threshold) + 1.0) / Self::OUTCOMES
    }
}
