//! Decodes code with the decoder of its architecture.

use std::ops::Range;

use super::{Architecture, Text, arm64, flaw::Flaw, instruction::Instruction, x86};
use crate::base::Address;

const LONGEST_INSTRUCTION: u64 = 15;

/// Decodes all of `range`, one instruction after the other.
pub fn sweep(text: &impl Text, range: Range<Address>) -> Result<Vec<Instruction>, Flaw> {
    let start = range.start;
    let bytes = text.bytes(range).ok_or(Flaw::Undecodable(start))?;
    match text.architecture() {
        Architecture::Arm64 => arm64::sweep(text, start, bytes),
        Architecture::X86_64 => x86::sweep(text, start, bytes),
    }
}

/// Decodes one instruction, of code whose bounds may be unknown.
pub fn decode_one(text: &impl Text, address: Address) -> Option<Instruction> {
    (1..=LONGEST_INSTRUCTION).find_map(|length| {
        sweep(text, address..Address(address.0.checked_add(length)?)).ok()?.pop()
    })
}

/// The instructions from `address` on, for as long as they decode.
pub fn decode_from(text: &impl Text, address: Address) -> impl Iterator<Item = Instruction> {
    std::iter::successors(decode_one(text, address), |previous| decode_one(text, previous.end))
}
