//! Works out the measured and the lost calls from the probes' totals and the kernel's skips.

shared! {
    /// What happened to one target on one CPU. Every field only grows.
    ///
    /// Each field is written by one of the two probes only, and the kernel never lets a probe
    /// interrupt itself, so no update needs to be atomic.
    pub struct Totals {
        /// Runs of the entry probe.
        pub entries: u64,
        /// Frames found still open by a later call at the same address: their exit was skipped.
        pub abandoned: u64,
        /// Open frames given up to make room.
        pub evicted: u64,
        /// Exits that found no frame.
        pub unmatched: u64,
        /// Calls for which a counter could not be read.
        pub read_errors: u64,
        /// Calls that were not sampled, or during which another group of counters took its turn.
        pub passed_over: u64,
        /// Measured calls whose entry and exit provably belong together.
        pub certain: u64,
        /// Measured calls that are paired rightly unless the kernel skipped probes: see [`Vetting`].
        pub doubtful: u64,
    }

    /// One event's exit minus entry, summed over some calls.
    pub struct Sum {
        pub count: u64,
        /// The sums of the two words of [`crate::square`], if calls are sampled.
        pub squares: [u64; 2],
    }
}

/// Runs of a target's probes that the kernel skipped: their `recursion_misses`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skips {
    pub entries: u64,
    pub exits: u64,
}

impl core::ops::AddAssign for Skips {
    fn add_assign(&mut self, other: Self) {
        self.entries += other.entries;
        self.exits += other.exits;
    }
}

/// Decides, interval by interval, whether a target's doubtful pairs are right.
///
/// A skipped entry normally shows as an unmatched exit. If one does not, and an exit has ever been
/// skipped, it may have met a stale frame, and the interval's doubtful pairs count as lost.
#[derive(Debug, Default)]
pub struct Vetting {
    stale_frames_possible: bool,
    /// Skipped entries of the last interval whose unmatched exit may still come.
    pending: u64,
}

impl Vetting {
    /// Whether to trust an interval's doubtful pairs. `explained` is all CPUs' exits without entry.
    pub fn trusts(&mut self, explained: u64, skips: Skips) -> bool {
        let suspect = skips.entries + self.pending > explained;
        self.pending = skips.entries.saturating_sub(explained);
        self.stale_frames_possible |= skips.exits > 0;
        !(suspect && self.stale_frames_possible)
    }
}

/// The calls of one interval on one CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settled {
    /// Calls that the entry probe saw.
    pub entries: u64,
    /// Calls that the exit probe saw and could not measure.
    pub unmeasured: u64,
    pub measured: u64,
    /// The skips that left a trace on this CPU. The kernel's own count is complete, but it is
    /// one figure for all CPUs.
    pub witnessed: Skips,
}

impl Totals {
    pub fn settle(&self, trust_doubtful: bool) -> Settled {
        let mut settled = Settled {
            entries: self.entries,
            unmeasured: self.unmatched + self.read_errors,
            measured: self.certain,
            witnessed: Skips { entries: self.exits_without_entry(), exits: self.abandoned },
        };
        if trust_doubtful {
            settled.measured += self.doubtful;
        } else {
            settled.unmeasured += self.doubtful;
        }
        settled
    }

    pub fn exits_without_entry(&self) -> u64 {
        self.unmatched.saturating_sub(self.evicted)
    }
}
