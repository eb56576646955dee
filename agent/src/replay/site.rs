//! A place in a DSO, and the function at it.
//!
//! Waiting for memory is most of a report's time, so these types are packed.

use bytemuck::Contiguous;

use super::{ReplayContext, mapping::DsoIndex};
use crate::symbol::{FunctionIndex, Unknown};

/// The name of what is not known.
pub const UNKNOWN: &str = "[unknown]";

/// A place in a DSO: a file offset, or an address for the kernel and JIT code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Spot {
    pub place: u64,
    pub file: DsoIndex,
}

impl Spot {
    pub const UNMAPPED: Self = Self { place: 0, file: DsoIndex::NONE };
}

/// An index, or the reason why there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexOrReason(u32);

impl IndexOrReason {
    const FIRST_REASON: u32 = u32::MAX - 256;
    pub const REFUSED: Self = Self(u32::MAX);

    pub const fn new(index: Result<u32, Unknown>) -> Self {
        Self(match index {
            Ok(index) => index,
            Err(reason) => Self::FIRST_REASON + reason as u32,
        })
    }

    pub fn get(self) -> Result<u32, Unknown> {
        let reason =
            self.0.checked_sub(Self::FIRST_REASON).and_then(|it| Unknown::from_integer(it as u8));
        reason.map_or(Ok(self.0), Err)
    }

    /// A sort key: the index, or one value above every index for all reasons.
    pub fn order(self) -> u32 {
        self.0.min(Self::FIRST_REASON)
    }
}

/// A function in a file, or the reason why it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub file: DsoIndex,
    pub function: IndexOrReason,
}

impl Site {
    pub const UNMAPPED: Self =
        Self { file: DsoIndex::NONE, function: IndexOrReason::new(Err(Unknown::Unmapped)) };

    pub fn at(context: ReplayContext<'_>, Spot { place, file }: Spot) -> Self {
        if file == DsoIndex::NONE {
            return Self::UNMAPPED;
        }
        let function = context.functions(file).find(place).map(|function| function.0);
        Self { file, function: IndexOrReason::new(function) }
    }

    pub fn file(self) -> Option<DsoIndex> {
        (self.file != DsoIndex::NONE).then_some(self.file)
    }

    pub fn function(self) -> Result<(DsoIndex, FunctionIndex), Unknown> {
        Ok((self.file, FunctionIndex(self.function.get()?)))
    }
}
