//! The probes' own cost.

use serde::{Deserialize, Serialize};

/// What some probes add to one event.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign, Serialize, Deserialize,
)]
pub struct Bias {
    /// Negative where a probe runs an instruction of the target's in the kernel, and `:u` misses it.
    pub per_call: f64,
    /// A result smaller than this may be all probe.
    pub noise: f64,
}

impl Bias {
    #[must_use]
    pub fn times(self, factor: f64) -> Self {
        Self { per_call: self.per_call * factor, noise: self.noise * factor.abs() }
    }
}
