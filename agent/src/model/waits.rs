//! The time in which the code of some calls did not run.

use std::ops::AddAssign;

use agent_common::threads::Wait;
use serde::{Deserialize, Serialize};

use super::share;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Waits {
    /// For each [`Wait`].
    pub nanoseconds: [f64; 3],
    /// The ended calls that those stand for.
    pub calls: f64,
}

impl Waits {
    pub fn per_call(&self, wait: Wait) -> Option<f64> {
        share(self.nanoseconds[wait as usize], self.calls)
    }
}

impl AddAssign for Waits {
    fn add_assign(&mut self, other: Self) {
        self.nanoseconds.iter_mut().zip(other.nanoseconds).for_each(|(sum, more)| *sum += more);
        self.calls += other.calls;
    }
}
