//! What is kept of contention once the code and the data that it refers to may be gone.

use std::hash::Hash;

use super::{Contention, Label, Touch};
use crate::base::{Address, Process};

impl<S: Clone + Ord + Hash> Contention<S> {
    /// Only the contended lines, with names in place of sites.
    pub fn named(
        &self,
        mut label: impl FnMut(Option<Process>, Address, &S) -> Label,
    ) -> Contention<Label> {
        let (lines, total, dropped) = (self.lines.clone(), self.total, self.dropped);
        let mut named = Contention { lines, total, dropped, ..Contention::default() };
        for (&Touch { space, address, thread, cpu, ref site }, &traffic) in
            self.of_contended_lines()
        {
            named.keep(
                Touch { space, address, thread, cpu, site: label(space, address, site) },
                traffic,
            );
        }
        named
    }
}
