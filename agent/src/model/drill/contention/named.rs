//! Resolves contention to names, which stay valid after the code and data are unmapped.

use std::hash::Hash;

use super::{AccessKey, AccessLabel, Contention};
use crate::base::{Address, Process};

impl<S: Clone + Ord + Hash> Contention<S> {
    /// A copy with only the contended lines, and with labels in place of sites.
    pub fn named(
        &self,
        mut label: impl FnMut(Option<Process>, Address, &S) -> AccessLabel,
    ) -> Contention<AccessLabel> {
        let (lines, total, dropped) = (self.lines.clone(), self.total, self.dropped);
        let mut named = Contention { lines, total, dropped, ..Contention::default() };
        for (&AccessKey { space, address, thread, cpu, ref site }, &traffic) in
            self.of_contended_lines()
        {
            named.keep(
                AccessKey { space, address, thread, cpu, site: label(space, address, site) },
                traffic,
            );
        }
        named
    }
}
