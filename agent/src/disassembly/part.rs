//! One unbroken stretch of code: a function, a cold part or a stub.

use std::ops::Range;

use super::{
    Text, decode,
    flaw::Flaw,
    frame::Depths,
    instruction::{self, Flow, Instruction},
};
use crate::base::Address;

/// The most instructions in a stub, on arm64: `bti`, `adrp`, `ldr`, `add`, `autia1716`, `br`.
const LONGEST_STUB: usize = 6;

/// Enough no-ops to reach the next cache line.
const LONGEST_PADDING: usize = 64;

pub struct FunctionPart {
    pub extent: Range<Address>,
    pub instructions: Vec<Instruction>,
    depths: Depths,
}

impl FunctionPart {
    fn sweep(text: &impl Text, extent: Range<Address>) -> Result<Self, Flaw> {
        let mut instructions = decode::sweep(text, extent.clone())?;
        let depths = Depths::of(&instructions);
        depths.mark_computed_gotos(&mut instructions);
        Ok(Self { extent, instructions, depths })
    }

    pub fn holding(text: &impl Text, address: Address) -> Result<Self, Flaw> {
        let extent = text.extent(address).filter(|extent| extent.contains(&address));
        Self::sweep(text, extent.ok_or(Flaw::Unbounded(address))?)
    }

    /// The PLT entry or veneer at `address`, known by its shape, as it seldom has a symbol.
    pub fn stub(text: &impl Text, address: Address) -> Option<Self> {
        for instruction in decode::decode_from(text, address).take(LONGEST_STUB) {
            if instruction.flow == Flow::Pointer {
                // A jump table is recognised only together with the instructions before the jump.
                let stub = Self::sweep(text, address..instruction.end).ok()?;
                return (stub.instructions.last()?.flow == Flow::Pointer).then_some(stub);
            }
            if !instruction.is_straight() || instruction.stack_growth != Some(0) {
                break;
            }
        }
        None
    }

    /// The direct jumps, conditional or not, with their targets.
    pub fn jumps(&self) -> impl Iterator<Item = (&Instruction, Address)> {
        self.instructions.iter().filter_map(|jump| Some((jump, jump.target()?)))
    }

    pub fn exits(&self) -> impl Iterator<Item = &Instruction> {
        self.instructions.iter().filter(|exit| exit.is_exit())
    }

    /// The instructions from the one at `address` on, or none if none starts there.
    pub fn starting_at(&self, address: Address) -> &[Instruction] {
        self.index_of(address).map_or(&[], |index| &self.instructions[index..])
    }

    pub fn can_be_entered_at(&self, address: Address) -> bool {
        let before = self.starting_at(Address(address.0.wrapping_sub(1))).first();
        self.index_of(address).is_some() || before.is_some_and(|it| it.has_optional_prefix)
    }

    /// The address of the code that this part falls through into, as functions in assembly may.
    pub fn runs_into(&self, text: &impl Text) -> Option<Address> {
        let last = self.instructions.iter().rfind(|it| it.flow != Flow::Nop);
        // A final call is to a function that never returns, and Go's may end with constants.
        let ends = last.is_some_and(|last| !matches!(last.flow, Flow::Next | Flow::Branch(_)));
        if ends || text.is_go(self.extent.start) {
            return None;
        }
        let mut after = decode::decode_from(text, self.extent.end).take(LONGEST_PADDING);
        Some(after.find(|it| it.flow != Flow::Nop).map_or(self.extent.end, |it| it.address))
    }

    /// Whether the instruction at `address` is known to run with a stack frame set up.
    pub fn is_in_frame(&self, address: Address) -> bool {
        self.index_of(address)
            .and_then(|index| self.depths.at(index))
            .is_some_and(|depth| depth != 0)
    }

    pub fn index_of(&self, address: Address) -> Option<usize> {
        instruction::index_of(&self.instructions, address)
    }
}
