//! How an instruction moves values between the general registers, on either architecture.

use std::ops::Range;

use crate::base::Address;

/// A set of general registers, with a bit for each by its number.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Registers(pub u32);

/// What an architecture's calling convention does with its registers.
pub struct Convention {
    pub stack_pointer: Registers,
    pub frame_pointer: Registers,
    /// The other registers that a callee preserves.
    pub preserved: Registers,
}

#[derive(Clone, Default)]
pub struct Transfer {
    pub place: Range<Address>,
    pub written: Registers,
    /// The registers from whose values it computes what it writes.
    pub read: Registers,
    /// The registers that address the memory from which it loads.
    pub pointers: Registers,
    pub is_return: bool,
}

impl Registers {
    pub const NONE: Self = Self(0);

    pub const fn of(number: u32) -> Self {
        Self(1 << number)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Self> for Registers {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::NONE, Self::and)
    }
}
