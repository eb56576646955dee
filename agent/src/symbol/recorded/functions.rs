//! The functions of one origin.

use std::{ops::Range, sync::Arc};

use super::{
    Unknown,
    table::{FunctionIndex, Table},
};
use crate::base::demangle::demangle_tagged;

/// A run of places, and the addresses that a table has for them.
#[derive(Clone, Copy)]
pub struct Span {
    pub place: u64,
    pub address: u64,
    pub size: u64,
}

impl Span {
    /// Each place is its own address.
    pub const ALL: Self = Self { place: 0, address: 0, size: u64::MAX };

    /// For code that ran `shift` bytes above `addresses`, with wrap-around.
    pub fn shifted(addresses: &Range<u64>, shift: u64) -> Self {
        let Range { start, end } = *addresses;
        Self { place: start.wrapping_add(shift), address: start, size: end.saturating_sub(start) }
    }

    pub fn address_of(&self, place: u64) -> Option<u64> {
        let within = place.wrapping_sub(self.place);
        (within < self.size).then(|| self.address.wrapping_add(within))
    }
}

pub struct Functions {
    /// The kernel and its modules can share one.
    table: Arc<Table>,
    spans: Vec<Span>,
    /// Why other places have no name.
    gap: Unknown,
    is_unverified: bool,
}

impl Functions {
    pub(super) fn new(table: impl Into<Arc<Table>>, spans: Vec<Span>) -> Self {
        Self { table: table.into(), spans, gap: Unknown::NoSymbol, is_unverified: false }
    }

    pub(super) fn none(reason: Unknown) -> Self {
        Self::new(Table::default(), Vec::new()).with_gap(reason)
    }

    pub(super) fn with_gap(self, gap: Unknown) -> Self {
        Self { gap, ..self }
    }

    pub(super) fn unverified_if(self, is_unverified: bool) -> Self {
        Self { is_unverified, ..self }
    }

    pub fn find(&self, place: u64) -> Result<FunctionIndex, Unknown> {
        self.address_of(place).and_then(|address| self.table.find(address)).ok_or(self.gap)
    }

    /// Demangled. It is text from outside, and may hold any character.
    pub fn name(&self, function: FunctionIndex) -> String {
        demangle_tagged(&self.table.name(function))
    }

    /// From the start of `function`, which was found at `place`.
    pub fn offset(&self, function: FunctionIndex, place: u64) -> u64 {
        self.address_of(place).unwrap_or(place).wrapping_sub(self.table.start(function))
    }

    /// Whether the names come from a file that no recorded build id vouches for.
    pub fn is_unverified(&self) -> bool {
        self.is_unverified
    }

    fn address_of(&self, place: u64) -> Option<u64> {
        self.spans.iter().find_map(|span| span.address_of(place))
    }
}
