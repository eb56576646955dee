//! From the places at which code or data lay to the addresses of its symbols. Pure.

use std::ops::Range;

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
