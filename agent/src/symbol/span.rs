//! Translates places (file offsets or run-time addresses) to the addresses of symbols. Pure.

use std::ops::Range;

/// A range of places, and the addresses that a symbol table has for them.
#[derive(Clone, Copy)]
pub struct AddressSpan {
    pub place: u64,
    pub address: u64,
    pub size: u64,
}

impl AddressSpan {
    /// Each place is its own address.
    pub const ALL: Self = Self { place: 0, address: 0, size: u64::MAX };

    /// The span of code that ran `shift` bytes above `addresses`, with wrap-around.
    pub fn shifted(addresses: &Range<u64>, shift: u64) -> Self {
        let Range { start, end } = *addresses;
        Self { place: start.wrapping_add(shift), address: start, size: end.saturating_sub(start) }
    }

    pub fn address_of(&self, place: u64) -> Option<u64> {
        let within = place.wrapping_sub(self.place);
        (within < self.size).then(|| self.address.wrapping_add(within))
    }
}
