//! All targets of a run.

use std::{
    ops::{Deref, DerefMut},
    thread,
};

use super::watch::Watch;
use crate::{
    probe::Probes,
    target::{Slot, UserFunction},
};

/// In the order of their slots.
pub struct Watches(pub Vec<Watch>);

impl Watches {
    /// The kernel waits for a grace period or more at each probe, so they all go at once.
    pub fn detach_with(&mut self, more: Option<Probes>) {
        let probes: Vec<_> = self.0.iter_mut().flat_map(Watch::take_probes).collect();
        thread::scope(|scope| {
            for probes in more.into_iter().chain(probes).filter(|probes| !probes.is_empty()) {
                // A thread that cannot start drops its probes here.
                _ = thread::Builder::new().spawn_scoped(scope, || drop(probes));
            }
        });
    }

    /// Those that have not been refused.
    pub fn user_functions(&self) -> Vec<(Slot, &UserFunction)> {
        let probed = self.0.iter().filter(|watch| watch.refusal.is_none());
        probed.filter_map(|watch| Some((watch.slot, watch.target.code.user()?))).collect()
    }
}

impl Deref for Watches {
    type Target = [Watch];

    fn deref(&self) -> &[Watch] {
        &self.0
    }
}

impl DerefMut for Watches {
    fn deref_mut(&mut self) -> &mut [Watch] {
        &mut self.0
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        self.detach_with(None);
    }
}
