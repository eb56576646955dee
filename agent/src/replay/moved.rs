//! Tells code that a process has moved out of its file from code that a JIT compiler has made.
//!
//! Both are anonymous memory, and no record tells of unmapping. So memory counts as a file's code
//! only where that file is sure to be loaded still: the executable always is, and any other file is
//! at the moment when it is mapped.

use super::{
    ReplayContext,
    mapping::{Placed, RecordedMapping},
};
use crate::{
    base::{Address, Time},
    symbol::{Dso, SpaceIndex, overlap},
};

impl ReplayContext<'_> {
    /// Attributes the anonymous code `copy` to the executable, if it lies in one of its segments.
    pub fn moved_from_program(self, space: SpaceIndex, copy: &Placed) -> Option<Placed> {
        self.machine.spaces[space].state.code.iter().find_map(|known| self.restore(copy, known))
    }

    /// Attributes anonymous memory just below a file's new `code` to it, within the same segment.
    pub fn moved_below(self, space: SpaceIndex, time: Time, code: &Placed) -> Option<Placed> {
        let below = self.machine.spaces[space].find(Address(code.0.start.0.checked_sub(1)?), time);
        let is_anonymous =
            |it: &RecordedMapping| matches!(self.machine.files.dso(it.file), Dso::Jit(_));
        let mapping = below.mapping.copied().filter(is_anonymous)?;
        self.restore(&(below.addresses.start..code.0.start, mapping), code)
    }

    /// Gives the part of `copy` that lies in the segment of which `known` is a part.
    fn restore(self, (copy, own): &Placed, (known, of_file): &Placed) -> Option<Placed> {
        let address = |place: u64| Address(place.wrapping_sub(of_file.bias));
        let segments = self.code_segments(of_file.file).iter();
        // V8 maps a piece from the middle of its own code among what it compiles.
        let segment = (segments.map(|places| address(places.start)..address(places.end)))
            .find(|it| known.contains(&it.start) || known.start < it.end && it.end <= known.end)?;
        let moved = overlap(copy, &segment);
        (!moved.is_empty()).then_some((moved, RecordedMapping { data: own.data, ..*of_file }))
    }
}
