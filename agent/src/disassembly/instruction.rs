//! What a survey needs to know of an instruction, on either architecture.

use super::ProbePoint;
use crate::base::Address;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: Address,
    pub end: Address,
    pub flow: Flow,
    pub probing: Probing,
    /// By how many bytes it lowers the stack pointer, if that is a constant.
    pub stack_growth: Option<i64>,
    /// Whether a probe after it is safe, and sees the same stack pointer and return address.
    pub is_passable: bool,
    /// Whether a branch may enter it after its first byte, to run it without its `lock` prefix.
    pub has_optional_prefix: bool,
    /// A PC-relative address that it computes, other than as the target of a jump or call.
    pub taken_address: Option<Address>,
}

/// Where execution goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// A no-op: to the next instruction, unless it is padding that never runs.
    Nop,
    Call,
    SystemCall,
    Jump(Address),
    /// A conditional branch: to the address or to the next instruction.
    Branch(Address),
    /// To a case of a `switch`, or the label of a computed `goto`.
    Table,
    /// Any other indirect jump, which is taken for a tail call.
    Pointer,
    Return,
    /// Nowhere: the instruction is a trap, or data.
    Stop,
}

/// What Linux 6.1 and later make of a uprobe on an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probing {
    /// Some kernel version rejects the uprobe, perhaps silently, or runs the instruction wrongly.
    Unfit,
    Stepped,
    Emulated,
}

impl Instruction {
    pub fn target(&self) -> Option<Address> {
        match self.flow {
            Flow::Jump(target) | Flow::Branch(target) => Some(target),
            _ => None,
        }
    }

    pub fn is_straight(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Nop)
    }

    pub fn is_exit(&self) -> bool {
        matches!(self.flow, Flow::Return | Flow::Pointer)
    }

    pub fn falls_through(&self) -> bool {
        self.is_straight() || matches!(self.flow, Flow::Call | Flow::SystemCall | Flow::Branch(_))
    }

    pub fn can_be_probed(&self) -> bool {
        self.probing != Probing::Unfit
    }

    pub fn spot(&self) -> Option<ProbePoint> {
        let is_emulated = self.probing == Probing::Emulated;
        self.can_be_probed().then_some(ProbePoint { address: self.address, is_emulated })
    }
}

/// Which instruction of a sweep starts at `address`.
pub fn index_of(code: &[Instruction], address: Address) -> Option<usize> {
    code.binary_search_by_key(&address, |it| it.address).ok()
}
