//! The kernel functions on which a probe can hang the host. Pure.
//!
//! A probe must not fire in code that probes run themselves, or that works on their counters. A
//! PMU driver, for one, reads a counter again until nobody else has read it meanwhile, so a probe
//! inside that loop keeps it going for ever.
//!
//! Some functions are anchors, by their name or by a parameter's type. The linker keeps a source
//! file's functions together, and kallsyms keeps their order even while it hides addresses. So
//! what lies among several anchors is taken to be of their file, whatever it is called.

mod anchors;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;

pub use anchors::{Anchor, types};

use crate::symbol::kallsyms::{Kallsyms, KallsymsEntry};

/// The most consecutive functions without an anchor that are still taken to be in one file.
const LONGEST_GAP: usize = 24;
/// The fewest anchors within `LONGEST_GAP` of a function that make it hazardous. Fewer are just
/// some perf hooks in an unrelated file.
const FEWEST_AROUND: usize = 6;
/// A module with no more functions than this, and some anchors among them, is a PMU's driver.
const LARGEST_DRIVER: usize = 256;
const FEWEST_IN_DRIVER: usize = 2;

/// Why a function is unsafe to probe, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Hazard {
    #[display("the probes call it, so they would count themselves")]
    Helper,
    #[display("it is among the code that the probes run, where a probe can deadlock the host")]
    WithinProbes,
    #[display("it serves the clock that the probes read, where a probe can hang the host")]
    Clock,
    #[display("it is part of perf or of a PMU's driver, where a probe can hang the host")]
    Counters,
}

/// Finds hazards lazily, looking only at the neighbours of the functions that it is asked about.
pub struct Hazards {
    /// Each symbol's cached anchor, by its index in kallsyms.
    anchors: Vec<OnceCell<Option<Anchor>>>,
}

impl Hazards {
    pub fn new(table: &Kallsyms) -> Self {
        Self { anchors: vec![OnceCell::new(); table.len()] }
    }

    /// The hazard of `entry`. `by_type` tells whether a function takes one of the [`types`].
    pub fn of(
        &self,
        table: &Kallsyms,
        entry: &KallsymsEntry,
        by_type: impl Fn(&KallsymsEntry) -> Option<Anchor>,
    ) -> Option<Hazard> {
        let anchor = |entry: &KallsymsEntry| {
            *self.anchors[table.place(entry)]
                .get_or_init(|| anchors::of_name(entry.stem()).or_else(|| by_type(entry)))
        };
        let of_file = |entry: &KallsymsEntry| {
            anchor(entry).filter(|it| it.stands_for_file).map(|it| it.hazard)
        };
        let among_anchors = || {
            // The nearest anchor on one side, the gap up to it, and the number of anchors.
            let look = |side: &mut dyn Iterator<Item = &KallsymsEntry>| {
                let near = side.take(LONGEST_GAP).enumerate();
                let mut anchors = near.filter_map(|(gap, other)| Some((of_file(other)?, gap)));
                anchors.next().map(|(hazard, gap)| (hazard, gap, 1 + anchors.count()))
            };
            let (hazard, gap, count) = look(&mut table.functions_before(entry))?;
            let (other, further_gap, more) = look(&mut table.functions_after(entry))?;
            (gap + further_gap < LONGEST_GAP && count + more >= FEWEST_AROUND)
                .then_some(hazard.max(other))
        };
        let in_driver = || {
            entry.module.as_ref()?;
            let others = || table.functions_before(entry).chain(table.functions_after(entry));
            let is_small = others().nth(LARGEST_DRIVER - 1).is_none();
            let mut anchors = others().filter(|&other| of_file(other) == Some(Hazard::Counters));
            (is_small && anchors.nth(FEWEST_IN_DRIVER - 1).is_some()).then_some(Hazard::Counters)
        };
        let aliases = table.aliases(entry).iter().filter(|alias| alias.is_callable());
        let own = aliases.filter_map(anchor).map(|anchor| anchor.hazard).max();
        own.or_else(among_anchors).or_else(in_driver)
    }
}
