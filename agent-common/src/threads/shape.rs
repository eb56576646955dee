//! Everything that a call is charged with is a lane of one vector, whose length is fixed at load.

use core::ops::{Deref, Range};

use super::Wait;
use crate::MAX_EVENTS;

/// How many kinds of hook, each with its own cost, one run can use.
pub const MAX_HOOKS: usize = super::Site::NO_HOOK as usize;
pub const MAX_PROBE_LANES: usize = 1 + 2 * MAX_HOOKS;
pub const MAX_LANES: usize = 7 * MAX_EVENTS + MAX_PROBE_LANES + Wait::ALL.len();

/// The index, among the probes' lanes, of the lane that counts context switches.
pub const SWITCH_LANE: usize = 0;

/// The probes' lane that counts the part of a hook which lies between a call's two readings.
pub const fn inside_lane(hook: usize) -> usize {
    1 + 2 * hook
}

/// The lane for the part of a hook before and after its probes' work. Only an outer call sees it.
pub const fn outside_lane(hook: usize) -> usize {
    inside_lane(hook) + 1
}

/// The lanes in use, in order:
///
/// - for each event, its count, the part of that which inner probes saw themselves add, and its
///   enabled and running times if they are read;
/// - if interrupts are taken out, what they would have added to each event;
/// - the runs of each part of each kind of probe, so that their cost can be taken out of any figure,
///   and this count can be negative;
/// - if slow calls are kept, the nanoseconds of each kind of [`Wait`];
/// - in the totals alone, and if calls are sampled, two for the squares of each event.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Shape {
    pub events: usize,
    pub is_timed: bool,
    pub is_sampled: bool,
    pub has_interrupts: bool,
    pub has_waits: bool,
    /// A bit for each event that is wall time.
    pub wall: u32,
    /// A bit for each event that counts the instructions of user code.
    pub instructions: u32,
    pub hooks: usize,
}

/// An array of lanes. A map's value has only those in use, so this must be its last field.
#[repr(transparent)]
pub struct Lanes<T>([T; MAX_LANES]);

/// Where the lanes are. The probes get each figure as a setting of its own, and so compute none.
pub trait Shaped: Copy {
    fn events(self) -> Range<usize>;
    fn is_timed(self) -> bool;
    fn is_sampled(self) -> bool;
    fn wall(self) -> u64;
    fn instructions(self) -> u64;
    fn first_of_probes(self) -> usize;
    fn lanes(self) -> usize;

    #[inline(always)]
    fn is_wall(self, event: usize) -> bool {
        self.wall() != 0 && self.wall() >> event & 1 != 0
    }

    /// The first lane of an event.
    #[inline(always)]
    fn of_event(self, event: usize) -> usize {
        if self.is_timed() { 4 * event } else { 2 * event }
    }

    /// The lanes of interrupts: one for each event, or none if interrupts are not taken out.
    #[inline(always)]
    fn of_interrupts(self) -> Range<usize> {
        self.of_event(self.events().end)..self.first_of_probes()
    }

    /// The probes may take the lanes of waits for part of these, since nothing is charged for them.
    #[inline(always)]
    fn of_probes(self) -> Range<usize> {
        self.first_of_probes()..self.lanes()
    }

    /// The lane of a kind of wait, in a shape that has those.
    #[inline(always)]
    fn of_wait(self, wait: Wait) -> usize {
        self.lanes().wrapping_sub(Wait::ALL.len()).wrapping_add(wait as usize)
    }

    #[inline(always)]
    fn of_squares(self, event: usize) -> usize {
        self.lanes() + 2 * event
    }
}

impl Shaped for Shape {
    #[inline]
    fn events(self) -> Range<usize> {
        0..self.events.min(MAX_EVENTS)
    }

    #[inline]
    fn is_timed(self) -> bool {
        self.is_timed
    }

    fn is_sampled(self) -> bool {
        self.is_sampled
    }

    fn wall(self) -> u64 {
        self.wall.into()
    }

    fn instructions(self) -> u64 {
        self.instructions.into()
    }

    #[inline]
    fn first_of_probes(self) -> usize {
        self.of_event(self.events().end) + if self.has_interrupts { self.events().end } else { 0 }
    }

    #[inline]
    fn lanes(self) -> usize {
        self.of_probes().end + if self.has_waits { Wait::ALL.len() } else { 0 }
    }

    #[inline]
    fn of_probes(self) -> Range<usize> {
        self.first_of_probes()..self.first_of_probes() + inside_lane(self.hooks.min(MAX_HOOKS))
    }
}

impl Shape {
    #[inline]
    pub fn summed_lanes(self) -> usize {
        self.of_squares(if self.is_sampled { self.events } else { 0 })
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
