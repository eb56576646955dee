//! All targets of a run.

use std::{
    collections::BTreeSet,
    iter,
    ops::{Deref, DerefMut},
    sync::Mutex,
    thread,
};

use super::attached::AttachedTarget;
use crate::{
    base::Slot,
    probe::{Hook, Probes},
    targets::UserFunction,
};

/// Probes on kernel functions queue for one mutex. With hundreds in that queue, the last would wait
/// for so long that the kernel reports a hung task.
const MOST_AT_ONCE: usize = 32;

/// The targets, sorted by slot.
pub struct AttachedTargets(pub Vec<AttachedTarget>);

impl AttachedTargets {
    /// Whether a hook's code can run in a window. A target without windows can run in another's.
    pub fn show_in_windows(&self, hook: Hook) -> bool {
        self.iter().any(AttachedTarget::logs_windows)
            && self.iter().flat_map(AttachedTarget::hooks).any(|it| it == hook)
    }

    pub fn at(&self, slot: Slot) -> Option<&AttachedTarget> {
        Some(&self.0[self.0.binary_search_by_key(&slot, |attached| attached.slot).ok()?])
    }

    /// The slots of the targets whose probes are attached.
    pub fn probed(&self) -> BTreeSet<Slot> {
        self.0
            .iter()
            .filter(|attached| attached.probes().is_some())
            .map(|attached| attached.slot)
            .collect()
    }

    pub fn take_probes(&mut self) -> Vec<Probes> {
        self.0.iter_mut().flat_map(AttachedTarget::take_probes).collect()
    }

    /// The user functions that have not been refused.
    pub fn user_functions(&self) -> Vec<(Slot, &UserFunction)> {
        let probed = self.0.iter().filter(|attached| attached.refusal.is_none());
        probed.filter_map(|attached| Some((attached.slot, attached.target.code.user()?))).collect()
    }
}

impl Deref for AttachedTargets {
    type Target = [AttachedTarget];

    fn deref(&self) -> &[AttachedTarget] {
        &self.0
    }
}

impl DerefMut for AttachedTargets {
    fn deref_mut(&mut self) -> &mut [AttachedTarget] {
        &mut self.0
    }
}

impl Drop for AttachedTargets {
    fn drop(&mut self) {
        drop_at_once(self.take_probes());
    }
}

/// Detaches probes in parallel, since the kernel waits for at least a grace period for each.
pub fn drop_at_once(mut probes: Vec<Probes>) {
    probes.retain(|probes| !probes.is_empty());
    let (helpers, queue) = (probes.len().min(MOST_AT_ONCE), Mutex::new(probes.into_iter()));
    let next = || queue.lock().expect("nothing panics under this lock").next();
    thread::scope(|scope| {
        for _ in 0..helpers {
            // What no thread takes is dropped with the queue.
            _ = thread::Builder::new().spawn_scoped(scope, || iter::from_fn(next).for_each(drop));
        }
    });
}
