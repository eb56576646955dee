//! A place in a DSO, and the function at it.
//!
//! Waiting for memory is most of a report's time, so these types are packed.

use std::sync::Arc;

use super::{ReplayContext, mapping::DsoIndex};
use crate::{
    model::{IndexOrReason, UNKNOWN},
    symbol::{FunctionIndex, Unknown},
};

/// A place in a DSO: a file offset, or an address for the kernel and JIT code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct DsoOffset {
    pub place: u64,
    pub file: DsoIndex,
}

impl DsoOffset {
    pub const UNMAPPED: Self = Self { place: 0, file: DsoIndex::NONE };
}

/// A function in a file, or the reason why it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeSite {
    pub file: DsoIndex,
    pub function: IndexOrReason,
}

impl CodeSite {
    pub const UNMAPPED: Self =
        Self { file: DsoIndex::NONE, function: IndexOrReason::new(Err(Unknown::Unmapped)) };

    pub fn at(context: ReplayContext<'_>, DsoOffset { place, file }: DsoOffset) -> Self {
        if file == DsoIndex::NONE {
            return Self::UNMAPPED;
        }
        let function = context.functions(file).find(place).map(|function| function.0);
        Self { file, function: IndexOrReason::new(function) }
    }

    /// Its name in a stack, where the file stands in for an unknown function.
    pub fn frame_name(self, context: ReplayContext<'_>) -> Arc<str> {
        match (self.function(), self.file()) {
            (Ok((file, function)), _) => context.functions(file).name(function).into(),
            (_, Some(file)) => {
                format!("[{}]", context.machine.files.name(file).trim_matches(['[', ']'])).into()
            }
            (_, None) => UNKNOWN.into(),
        }
    }

    pub fn file(self) -> Option<DsoIndex> {
        (self.file != DsoIndex::NONE).then_some(self.file)
    }

    pub fn function(self) -> Result<(DsoIndex, FunctionIndex), Unknown> {
        Ok((self.file, FunctionIndex(self.function.get()?)))
    }
}
