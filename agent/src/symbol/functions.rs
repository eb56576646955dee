//! The functions of one DSO, by the places at which its code ran.

use std::sync::Arc;

use super::{
    PlaceInFunction, Unknown,
    span::AddressSpan,
    table::{FunctionIndex, SymbolTable},
};

pub struct Functions {
    /// The kernel and its modules can share one table.
    table: Arc<SymbolTable>,
    spans: Vec<AddressSpan>,
    /// The reason to give for a place that no function covers.
    gap: Unknown,
    is_unverified: bool,
}

impl Functions {
    pub(super) fn new(table: impl Into<Arc<SymbolTable>>, spans: Vec<AddressSpan>) -> Self {
        Self { table: table.into(), spans, gap: Unknown::NoSymbol, is_unverified: false }
    }

    pub(super) fn none(reason: Unknown) -> Self {
        Self::new(SymbolTable::default(), Vec::new()).with_gap(reason)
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

    /// See [`SymbolTable::name`].
    pub fn name(&self, function: FunctionIndex) -> String {
        self.table.name(function)
    }

    pub fn name_at(&self, place: u64) -> Option<String> {
        self.find(place).ok().map(|function| self.name(function))
    }

    /// The offset of `place` from the start of `function`, which was found there.
    pub fn offset(&self, function: FunctionIndex, place: u64) -> u64 {
        self.address_of(place).unwrap_or(place).wrapping_sub(self.table.start(function))
    }

    pub fn size(&self, function: FunctionIndex) -> u64 {
        self.table.size(function)
    }

    pub fn place_in_function(&self, place: u64) -> Option<PlaceInFunction> {
        let function = self.find(place).ok()?;
        let (start, size) = (self.table.start(function), self.size(function));
        Some(PlaceInFunction { offset: self.offset(function, place), size, start })
    }

    /// Whether the names come from a file that no recorded build id vouches for.
    pub fn is_unverified(&self) -> bool {
        self.is_unverified
    }

    /// The address that the symbols have for `place`.
    pub fn address_of(&self, place: u64) -> Option<u64> {
        self.spans.iter().find_map(|span| span.address_of(place))
    }
}
