//! Chooses the instruction whose probe opens a call.

use super::{
    EntryPoint, Text, decode,
    flaw::Flaw,
    instruction::{Flow, Instruction, Probing},
    part::FunctionPart,
    reach::ReachableCode,
};
use crate::base::Address;

/// Takes the earliest suitable instruction, since a loop that contains it contains later ones too.
pub fn choose(reach: &ReachableCode, is_go: bool) -> Result<EntryPoint, Flaw> {
    let function = reach.function();
    let start = if is_go { after_stack_checks(function) } else { function.extent.start };
    let first = |suits: fn(&Instruction) -> bool| {
        let mut code = function.starting_at(start).iter();
        let found = code.find(|it| suits(it) || !(it.is_straight() && it.is_passable))?;
        let repeats = reach.jump_targets().any(|to| (start..=found.address).contains(&to));
        suits(found).then(|| entry_at(found, repeats))
    };
    // Some kernels emulate a no-op and others step over it, so its cost would be unknown.
    first(|it| it.can_be_probed() && it.flow != Flow::Nop)
        .filter(|entry| !entry.repeats)
        .or_else(|| first(Instruction::can_be_probed))
        .ok_or(Flaw::UnfitEntry)
}

/// The entry for `--force`. A uretprobe works only at the first instruction, and crashes Go.
pub fn forced(text: &impl Text, start: Address, repeats: bool) -> Option<EntryPoint> {
    let first = decode::decode_one(text, start)?;
    (first.can_be_probed() && !text.is_go(start)).then(|| entry_at(&first, repeats))
}

fn entry_at(instruction: &Instruction, repeats: bool) -> EntryPoint {
    let is_emulated = instruction.probing == Probing::Emulated;
    EntryPoint { address: instruction.address, is_emulated, repeats }
}

/// The address after a Go function's stack checks. Their comparisons vary with the architecture,
/// the release and the frame's size, so a check is recognised by where it branches to.
fn after_stack_checks(function: &FunctionPart) -> Address {
    let mut after = function.extent.start;
    for instruction in &function.instructions {
        match instruction.flow {
            Flow::Branch(target) if grows_stack(function, target) => after = instruction.end,
            Flow::Next | Flow::Nop if instruction.is_passable => {}
            _ => break,
        }
    }
    after
}

/// Whether the code at `block` makes one call, to `morestack`, and starts the function again.
fn grows_stack(function: &FunctionPart, block: Address) -> bool {
    let turns = function.starting_at(block).iter().filter(|it| !it.is_straight());
    turns.map(|it| it.flow).take(2).eq([Flow::Call, Flow::Jump(function.extent.start)])
}
