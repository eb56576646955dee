//! Why a figure is missing or doubtful.

use std::{fmt, ops::AddAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::BlindSpot;

bitflags::bitflags! {
    /// Each name, in lower case with hyphens, is a word of the `status` field.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Status: u64 {
        const NOT_SUPPORTED = 1;
        const NO_BTF = 1 << 1;
        const NOT_JITTED = 1 << 2;
        const TAIL_CALLED = 1 << 3;
        /// The event was off the PMU, or unreadable, during all of an interval's calls.
        const NOT_COUNTED = 1 << 4;
        /// The probes' own cost is still in the reading.
        const UNCALIBRATED = 1 << 5;
        const BELOW_NOISE = 1 << 6;
        const FEW_SAMPLES = 1 << 7;
        const TRUNCATED = 1 << 8;
        const COLLISIONS = 1 << 9;
        /// A minimum latency has left fast operations out.
        const FILTERED = 1 << 10;
        /// Some calls ran on CPUs that have no SPE.
        const PARTLY_SAMPLED = 1 << 11;
        /// Some of the function's runs are inlined, and so not counted.
        const INLINED = 1 << 12;
        /// Some calls left by a tail call that could not be followed, so their events are unknown.
        const JUMPS_AWAY = 1 << 13;
        /// The probes had no room for some calls or threads.
        const MAP_FULL = 1 << 14;
        /// The program was replaced, and its first calls may be missing.
        const RELOADED = 1 << 15;
        /// The uprobes had to be reattached, and calls may have been missed meanwhile.
        const REATTACHED = 1 << 16;
        /// The kernel skipped probes that left no trace.
        const SKIPPED_PROBES = 1 << 17;
        /// Calls are running, none has ended, and what they have spent cannot be told.
        const IN_FLIGHT = 1 << 18;
        /// Another tracer is on the target, and some of its cost may be in the count.
        const OTHER_PROBES = 1 << 19;
        /// The probes' cost has changed, and what was taken out does not suit all calls.
        const STALE_CALIBRATION = 1 << 20;
        /// The probes were off for a part of the time, and calls may have passed meanwhile.
        const DETACHED = 1 << 21;
        /// No call has ended, so there is no percentile.
        const NO_CALLS = 1 << 22;
        /// A CPU came online, and had no counters and no SPE until they were opened.
        const HOTPLUG = 1 << 23;
        /// The function's file or module was replaced, and the new one is not counted.
        const REPLACED = 1 << 24;
        /// ftrace or kprobes were switched off, and the probes missed the calls of that time.
        const SWITCHED_OFF = 1 << 25;
        /// A process runs the function from a copy, where no probe sees its calls.
        const MOVED = 1 << 26;
        /// One of the command's processes may have been without its uprobes for a while.
        const UNFOLLOWED = 1 << 27;
        /// Too many calls were lost for the others to stand for them.
        const MANY_LOST = 1 << 28;
        /// Some latencies were too long for SPE to count, so their sum and mean are too low.
        const SATURATED = 1 << 29;
        /// `--filter` could not read a value of some calls, and has left them out.
        const UNREADABLE = 1 << 30;
        /// Some calls with this key may be among those that got no row.
        const SPILLED = 1 << 31;
        /// No formula for the metric is known for this CPU.
        const UNKNOWN_CPU = 1 << 32;
        /// The metric's events do not fit on the counters together.
        const UNGROUPED = 1 << 33;
        /// The calls are so short that the probes' effect decides the metric.
        const TOO_SHORT = 1 << 34;
        /// The metric's formula divides by zero.
        const UNDEFINED = 1 << 35;
        /// The kernel may have skipped kprobes, and does not say how many.
        const UNCOUNTED_SKIPS = 1 << 36;
    }
}

impl Status {
    /// The flags under which the calls that were seen are an unknown part of all calls.
    pub fn gaps() -> Self {
        Self::MOVED
            | Self::UNFOLLOWED
            | Self::REATTACHED
            | Self::RELOADED
            | Self::REPLACED
            | Self::SWITCHED_OFF
            | Self::UNCOUNTED_SKIPS
            | Self::UNREADABLE
            | Self::SPILLED
    }

    /// The flags under which SPE has lost an unknown share of its samples.
    pub fn lost_samples() -> Self {
        Self::TRUNCATED | Self::COLLISIONS
    }

    #[must_use]
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}

impl From<Option<BlindSpot>> for Status {
    fn from(blind_spot: Option<BlindSpot>) -> Self {
        match blind_spot {
            None => Self::empty(),
            Some(BlindSpot::NoBtf) => Self::NO_BTF,
            Some(BlindSpot::NotJitted) => Self::NOT_JITTED,
            Some(BlindSpot::TailCalled) => Self::TAIL_CALLED,
        }
    }
}

/// A sum has the flags of all its parts.
impl AddAssign for Status {
    fn add_assign(&mut self, other: Self) {
        self.insert(other);
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("ok");
        }
        let words: Vec<_> = self.iter_names().map(|(name, _)| name).collect();
        f.write_str(&words.join("+").to_lowercase().replace('_', "-"))
    }
}

/// A status is stored as the words that it prints as, so that its bits can be renumbered.
impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Status {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let flag = |word: &str| {
            let flag = Self::from_name(&word.to_uppercase().replace('-', "_"));
            flag.ok_or_else(|| de::Error::custom(format!("{word:?} is no status")))
        };
        String::deserialize(deserializer)?
            .split('+')
            .filter(|&word| word != "ok")
            .map(flag)
            .collect()
    }
}
