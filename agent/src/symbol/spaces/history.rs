//! What one process has had mapped, and when. Pure.
//!
//! Samples arrive late and in no order, so recent steps are kept apart from the layout that they
//! change, and a lookup skips those that came after its sample.

use std::{collections::VecDeque, ops::Range};

use rangemap::RangeSet;

use super::{Mapping, SharedRanges};
use crate::base::{Address, Ticks};

/// No record tells of unmapping, so a process that maps at ever new addresses piles up mappings. When
/// it has this many more than twice what `/proc` last listed, that is asked again.
pub const SPARE_MAPPINGS: usize = 4096;

/// Mappings without overlaps. By default, nothing is known.
#[derive(Clone, Default)]
pub struct Layout {
    mappings: SharedRanges<Address, Mapping>,
    /// Otherwise, there may be mappings of which no record told.
    is_complete: bool,
}

impl Layout {
    pub fn empty() -> Self {
        Self { is_complete: true, ..Self::default() }
    }

    fn find(&self, address: Address) -> Option<&Mapping> {
        Some(self.mappings.get(address)?.1)
    }

    fn insert(&mut self, mapping: Mapping) {
        if !mapping.range.is_empty() {
            self.remove(&mapping.range);
            self.mappings.insert(mapping.range.clone(), mapping);
        }
    }

    fn remove(&mut self, hole: &Range<Address>) {
        self.mappings.cut(hole, |old, range| Mapping {
            file_offset: old.offset_of(range.start),
            range,
            backing: old.backing.clone(),
        });
    }
}

pub enum Step {
    Map(Mapping),
    Replace(Layout),
    /// Of the first thread. The others may run on for a moment, so lookups pass over it.
    Exit,
}

#[derive(Default)]
pub struct History {
    settled: Layout,
    /// In order of time.
    recent: VecDeque<(Ticks, Step)>,
    /// The addresses that those steps are about. A process can take thousands between two joins,
    /// and most lookups need look at none.
    unsettled: RangeSet<Address>,
    /// How many mappings the process had when they were last listed.
    listed: usize,
}

impl Step {
    fn extent(&self) -> Option<Range<Address>> {
        match self {
            Self::Map(mapping) => Some(mapping.range.clone()).filter(|range| !range.is_empty()),
            Self::Replace(_) => Some(Address(0)..Address(u64::MAX)),
            Self::Exit => None,
        }
    }
}

impl History {
    pub fn record(&mut self, time: Ticks, step: Step) {
        self.unsettled.extend(step.extent());
        self.recent.insert(self.steps_until(time), (time, step));
    }

    pub fn find(&self, address: Address, time: Ticks) -> Option<&Mapping> {
        if !self.unsettled.contains(&address) {
            return self.settled.find(address);
        }
        let (base, mappings) = self.as_of(time);
        mappings.rev().find(|it| it.range.contains(&address)).or_else(|| base.find(address))
    }

    /// As [`Self::find`], but asks for the `present` mappings if those that are known do not tell.
    pub fn seek(
        &mut self,
        address: Address,
        time: Ticks,
        present: impl FnOnce() -> Vec<Mapping>,
    ) -> Option<&Mapping> {
        if self.find(address, time).is_none() {
            self.complete(time, present);
        }
        self.find(address, time)
    }

    pub fn layout_at(&self, time: Ticks) -> Layout {
        let (base, mappings) = self.as_of(time);
        let mut layout = base.clone();
        mappings.for_each(|mapping| layout.insert(mapping.clone()));
        layout
    }

    /// Fills the gaps in what is known of `time` from the `present` mappings, if there are gaps
    /// and the present can speak for that time.
    pub fn complete(&mut self, time: Ticks, present: impl FnOnce() -> Vec<Mapping>) {
        let replacement = self.last_replacement(self.recent.len());
        if self.as_of(time).0.is_complete
            || replacement.is_some_and(|index| index >= self.steps_until(time))
        {
            return;
        }
        let mut layout = Layout::empty();
        for mapping in present() {
            layout.insert(mapping);
        }
        self.listed = layout.mappings.len();
        // What a recent mapping has replaced, the present does not show.
        let since = replacement.map_or(0, |index| index + 1);
        self.mapped_in(since..self.recent.len()).for_each(|it| layout.remove(&it.range));
        let base = match replacement.map(|index| &mut self.recent[index].1) {
            Some(Step::Replace(base)) => base,
            _ => &mut self.settled,
        };
        base.mappings.iter().for_each(|(_, known)| layout.insert(known.clone()));
        *base = layout;
    }

    /// Gives up the means to answer for anything before `time`.
    pub fn settle(&mut self, time: Ticks) {
        while let Some((_, step)) = self.recent.pop_front_if(|(then, _)| *then < time) {
            match step {
                Step::Map(mapping) => self.settled.insert(mapping),
                Step::Replace(layout) => self.settled = layout,
                Step::Exit => self.settled = Layout::default(),
            }
        }
        if self.settled.mappings.len() > 2 * self.listed + SPARE_MAPPINGS {
            self.settled = Layout::default();
        }
        self.unsettled = self.recent.iter().filter_map(|(_, step)| step.extent()).collect();
    }

    pub fn is_settled(&self) -> bool {
        self.recent.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.is_settled() && self.settled.mappings.is_empty()
    }

    /// The last whole layout up to `time`, and what was mapped over it until then.
    fn as_of(&self, time: Ticks) -> (&Layout, impl DoubleEndedIterator<Item = &Mapping>) {
        let end = self.steps_until(time);
        let (base, start) = match self.last_replacement(end).map(|it| (&self.recent[it].1, it)) {
            Some((Step::Replace(base), index)) => (base, index),
            _ => (&self.settled, 0),
        };
        (base, self.mapped_in(start..end))
    }

    fn mapped_in(&self, steps: Range<usize>) -> impl DoubleEndedIterator<Item = &Mapping> {
        self.recent.range(steps).filter_map(|(_, step)| match step {
            Step::Map(mapping) => Some(mapping),
            _ => None,
        })
    }

    fn last_replacement(&self, before: usize) -> Option<usize> {
        self.recent.range(..before).rposition(|(_, step)| matches!(step, Step::Replace(_)))
    }

    fn steps_until(&self, time: Ticks) -> usize {
        self.recent.partition_point(|(then, _)| *then <= time)
    }
}
