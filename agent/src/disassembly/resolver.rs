//! Finds the implementations among which an IFUNC's resolver chooses.

use std::ops::RangeInclusive;

use super::{Architecture, Text, arm64, instruction::Flow, part::FunctionPart};
use crate::base::Address;

/// The functions whose addresses the resolver at `start` computes. One that it loads from memory is
/// not found.
pub fn resolver_choices(text: &impl Text, start: Address) -> Vec<Address> {
    let Ok(FunctionPart { instructions, extent, .. }) = FunctionPart::holding(text, start) else {
        return Vec::new();
    };
    // An address that is computed before a call may be that call's argument.
    let last_call = instructions.iter().rposition(|it| it.flow == Flow::Call);
    let code = &instructions[last_call.map_or(0, |index| index + 1)..];
    let mut choices: Vec<_> = code.iter().filter_map(|it| it.taken_address).collect();
    if let (Architecture::Arm64, Some(first)) = (text.architecture(), code.first()) {
        let bytes = text.bytes(first.address..extent.end).unwrap_or_default();
        choices.extend(arm64::paged_addresses(first.address, bytes));
    }
    choices.retain(|&it| it != start && text.extent(it).is_some_and(|extent| extent.start == it));
    choices.sort();
    choices.dedup();
    choices
}

/// Whether the function at `start` jumps or falls to one of the addresses in `other`.
pub fn leads_into(text: &impl Text, start: Address, other: RangeInclusive<Address>) -> bool {
    FunctionPart::holding(text, start).is_ok_and(|part| {
        let mut targets = part.jumps().map(|(_, target)| target).chain(part.runs_into(text));
        targets.any(|target| other.contains(&target))
    })
}
