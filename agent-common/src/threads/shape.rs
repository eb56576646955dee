//! Everything that a call is charged with is a lane of one vector, whose length is fixed at load.

use core::ops::{Deref, Range};

use crate::MAX_EVENTS;

/// How many kinds of hook, each with its own cost, one run can use.
pub const MAX_HOOKS: usize = 7;
pub const MAX_PROBE_LANES: usize = 1 + 2 * MAX_HOOKS;
const MAX_LANES: usize = 6 * MAX_EVENTS + MAX_PROBE_LANES;

/// Among the lanes of the probes, the one that counts context switches.
pub const SWITCH_LANE: usize = 0;

/// The one that counts the part of a hook which lies between a call's two readings.
pub const fn inside_lane(hook: usize) -> usize {
    1 + 2 * hook
}

/// The one that counts the part before and after its probes' work, which only an outer call sees.
pub const fn outside_lane(hook: usize) -> usize {
    inside_lane(hook) + 1
}

/// The lanes in use, in order:
///
/// - for each event, its count, the part of that which inner probes saw themselves add, and its
///   enabled and running times if they are read;
/// - the runs of each part of each kind of probe, so that their cost can be taken out of any figure;
/// - in the totals alone, and if calls are sampled, two for the squares of each event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub events: usize,
    pub is_timed: bool,
    pub is_sampled: bool,
    /// A bit for each event that is wall time.
    pub wall: u32,
    pub hooks: usize,
}

/// Only the lanes in use exist in a map's value, so this comes last in it.
#[repr(transparent)]
pub struct Lanes<T>([T; MAX_LANES]);

impl Shape {
    #[inline(always)]
    pub fn lanes(self) -> usize {
        (self.of_probes().end).min(MAX_LANES)
    }

    pub fn summed_lanes(self) -> usize {
        self.of_squares(if self.is_sampled { self.events } else { 0 })
    }

    #[inline(always)]
    pub fn events(self) -> Range<usize> {
        0..self.events.min(MAX_EVENTS)
    }

    #[inline(always)]
    pub fn is_wall(self, event: usize) -> bool {
        self.wall >> event & 1 != 0
    }

    /// The first lane of an event.
    #[inline(always)]
    pub fn of_event(self, event: usize) -> usize {
        event << (1 + usize::from(self.is_timed))
    }

    #[inline(always)]
    pub fn of_probes(self) -> Range<usize> {
        let first = self.of_event(self.events().end);
        first..first + inside_lane(self.hooks.min(MAX_HOOKS))
    }

    #[inline(always)]
    pub fn of_squares(self, event: usize) -> usize {
        self.lanes() + 2 * event
    }

    /// The size of a `T` that ends in `Lanes<Lane>`, without the lanes that are not in use.
    pub(super) fn size_of<T, Lane>(self) -> usize {
        size_of::<T>() - (MAX_LANES - self.lanes()) * size_of::<Lane>()
    }
}

impl<T: Default> Default for Lanes<T> {
    fn default() -> Self {
        Self(core::array::from_fn(|_| T::default()))
    }
}

impl<T> Deref for Lanes<T> {
    type Target = [T; MAX_LANES];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
