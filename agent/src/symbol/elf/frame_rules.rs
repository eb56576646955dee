//! Follows a copy of a stack from call to call, by `.eh_frame` and so without frame pointers.

use std::ops::Range;

use gimli::{
    CfaRule, EhFrame, EhFrameOffset, Register, RegisterRule, UnwindContext, UnwindSection,
};

use super::{file::ElfFile, unwind::UnwindData};
use crate::base::Address;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
const FRAME_POINTER: Register = if IS_ARM { gimli::AArch64::X29 } else { gimli::X86_64::RBP };
const STACK_POINTER: Register = if IS_ARM { gimli::AArch64::SP } else { gimli::X86_64::RSP };
const RETURN_ADDRESS: Register = if IS_ARM { gimli::AArch64::X30 } else { gimli::X86_64::RA };
/// Above these bits, arm64 signs a return address.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

/// Where the caller's registers are, at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameRule {
    /// The caller's stack pointer, the CFA, is this far above the frame pointer or the stack pointer.
    cfa: (Register, i64),
    /// Offsets from the CFA. `None` for a register that has not been saved.
    return_address: Option<i64>,
    frame_pointer: Option<i64>,
}

impl FrameRule {
    /// For code without an unwind entry, such as Go's and that of a JIT compiler.
    pub const BY_FRAME_POINTER: Self =
        Self { cfa: (FRAME_POINTER, 16), return_address: Some(-8), frame_pointer: Some(-16) };

    /// Whether no frame has been made yet. At the start of a function's cold part, one has.
    pub fn is_of_entry(self) -> bool {
        self.cfa == (STACK_POINTER, if IS_ARM { 0 } else { 8 })
    }
}

pub struct FrameRules {
    data: UnwindData,
    entries: Vec<(Range<Address>, usize)>,
}

impl FrameRules {
    pub(super) fn of(file: &ElfFile) -> Self {
        let data = UnwindData::of(file);
        #[expect(
            clippy::redundant_closure_for_method_calls,
            reason = "it is generic in a lifetime"
        )]
        Self { entries: data.entries(|fde| fde.offset()), data }
    }

    /// `None` if there is no entry, or one that needs more than these registers.
    pub fn at(&self, address: Address) -> Option<FrameRule> {
        let after = self.entries.partition_point(|(extent, _)| extent.start <= address);
        let &(_, offset) = self.entries[..after].last()?;
        let (section, bases) = (self.data.section(), &self.data.bases);
        let fde =
            section.fde_from_offset(bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(&section, bases, &mut context, address.0).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        [FRAME_POINTER, STACK_POINTER].contains(&register).then(|| FrameRule {
            cfa: (register, offset),
            return_address: saved(RETURN_ADDRESS),
            frame_pointer: saved(FRAME_POINTER),
        })
    }
}

/// A thread's registers, and the words from its stack pointer on.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    /// In an outer frame, an address within its call.
    pub pc: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// arm64's link register, which is known in the innermost frame alone.
    pub link: Option<u64>,
    pub words: &'a [u64],
}

impl StackCopy<'_> {
    /// `None` at the end of the stack or of the copy. Each step but the first leaves fewer words.
    pub fn caller(&self, rule: FrameRule) -> Option<Self> {
        let (register, offset) = rule.cfa;
        let base = if register == FRAME_POINTER { self.frame_pointer } else { self.stack_pointer };
        let cfa = base.checked_add_signed(offset)?;
        let index = |offset| {
            Some(cfa.checked_add_signed(offset)?.checked_sub(self.stack_pointer)? as usize / 8)
        };
        let saved = |offset| self.words.get(index(offset)?).copied();
        let return_address = rule.return_address.map_or(self.link, saved)?;
        let words = self.words.get(index(0)?..)?;
        (self.link.is_some() || words.len() < self.words.len()).then_some(Self {
            pc: (return_address & ADDRESS_BITS).checked_sub(1)?,
            stack_pointer: cfa,
            frame_pointer: rule.frame_pointer.and_then(saved).unwrap_or(self.frame_pointer),
            link: None,
            words,
        })
    }
}
