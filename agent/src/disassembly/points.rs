//! Places in the middle of functions, at which spans begin and end.

use std::{collections::BTreeSet, ops::Range};

use super::{
    Architecture, Text, arm64,
    flaw::Flaw,
    instruction::{Flow, Instruction, Probing},
    part::FunctionPart,
};
use crate::base::Address;

/// An instruction that can be probed, by what the kernel does with it after the trap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passed {
    Stepped(Address),
    Emulated(Address),
    /// The shortest no-op, which some kernels emulate and others step.
    Nop(Address),
}

impl Passed {
    pub fn address(self) -> Address {
        let (Self::Stepped(address) | Self::Emulated(address) | Self::Nop(address)) = self;
        address
    }
}

/// Where a probe sees every run of the instruction at `address`, and no other's: on that instruction
/// or, if it takes no probe, on one that follows.
pub fn passed_at(text: &impl Text, address: Address) -> Result<Passed, String> {
    let part = FunctionPart::holding(text, address).map_err(|flaw| flaw.to_string())?;
    passed_in(text, &part, address).map_err(|flaw| flaw.to_string())
}

fn passed_in(text: &impl Text, part: &FunctionPart, address: Address) -> Result<Passed, Flaw> {
    let is_arm = text.architecture() == Architecture::Arm64;
    for instruction in part.starting_at(address) {
        let Instruction { address: at, end, flow, probing, is_passable, .. } = *instruction;
        if is_arm && arm64::is_exclusive(text, part.extent.start, at)
            || at != address && part.jumps().any(|(_, target)| target == at)
        {
            break;
        }
        match (flow, probing) {
            (Flow::Nop, _) if is_arm || end.0 - at.0 == 1 => return Ok(Passed::Nop(at)),
            // Some kernels turn a longer no-op into a call, which overwrites the red zone.
            (Flow::Nop, _) => {}
            (Flow::Stop, _) => break,
            (_, Probing::Stepped) => return Ok(Passed::Stepped(at)),
            (_, Probing::Emulated) => return Ok(Passed::Emulated(at)),
            (_, Probing::Unfit) if instruction.is_straight() && is_passable => {}
            (_, Probing::Unfit) => break,
        }
    }
    Err(Flaw::UnfitPoint(address))
}

/// The probes around one inlined copy of a function.
#[derive(Debug, PartialEq, Eq)]
pub struct InlinedPoints {
    pub entry: Passed,
    /// The first instructions after the copy, which other paths may reach too.
    pub exits: Vec<Passed>,
}

/// Finds the one way into the copy whose code is `ranges`, and all ways out of it. The error says why
/// they would not enclose exactly one run of it.
pub fn inlined_points(
    text: &impl Text,
    ranges: &[Range<Address>],
) -> Result<InlinedPoints, String> {
    let first = ranges.iter().map(|range| range.start).min().ok_or("it has no code of its own")?;
    let part = FunctionPart::holding(text, first).map_err(|flaw| flaw.to_string())?;
    let is_inside = |address: Address| ranges.iter().any(|range| range.contains(&address));
    if ranges.iter().any(|range| range.end > part.extent.end) {
        return Err("a part of it lies outside its caller".into());
    }
    let mut entries = BTreeSet::from_iter(Some(part.extent.start).filter(|&it| is_inside(it)));
    let (mut exits, mut inner_targets) = (BTreeSet::new(), BTreeSet::new());
    for instruction in &part.instructions {
        let from_inside = is_inside(instruction.address);
        match instruction.flow {
            Flow::Table => {
                return Err("its caller has a jump table, which may lead anywhere".into());
            }
            Flow::Return | Flow::Pointer if from_inside => {
                return Err("it holds a return of its caller".into());
            }
            _ => {}
        }
        let next = instruction.falls_through().then_some(instruction.end);
        for to in next.into_iter().chain(instruction.target()) {
            match (from_inside, is_inside(to)) {
                (false, true) => entries.insert(to),
                (true, false) => exits.insert(to),
                (true, true) => inner_targets.insert(to),
                (false, false) => false,
            };
        }
    }
    let (Some(&entry), 1) = (entries.first(), entries.len()) else {
        return Err("the compiler has mixed its instructions with its caller's".into());
    };
    if inner_targets.contains(&entry) {
        return Err("it begins with the head of a loop, so a round would look like a call".into());
    }
    if exits.is_empty() || exits.iter().any(|exit| !part.extent.contains(exit)) {
        return Err("it does not go on in its caller".into());
    }
    let passed = |address| passed_in(text, &part, address).map_err(|flaw| flaw.to_string());
    let exits = exits.into_iter().map(passed).collect::<Result<_, _>>()?;
    Ok(InlinedPoints { entry: passed(entry)?, exits })
}
