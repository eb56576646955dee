//! Finds the calls of some functions, and the instructions that they return to.

use std::collections::HashSet;

use super::{
    Architecture, ProbePoint, Text,
    cold::is_named_cold,
    data,
    instruction::{Flow, Instruction},
    part::FunctionPart,
};
use crate::base::Address;

/// A direct call or jump, or bytes that look like one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub address: Address,
    pub target: Address,
    pub is_call: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReturnSite {
    pub spot: ProbePoint,
    /// Whether the caller can also get there without the call.
    pub is_join: bool,
}

/// Scans `code`, which lies at `start`, for direct calls and jumps to `targets`. It matches bytes,
/// since decoding all of a large file would take seconds.
pub fn branches_to(
    architecture: Architecture,
    (start, code): (Address, &[u8]),
    targets: &HashSet<Address>,
) -> Vec<Branch> {
    let branch = |offset: usize, distance: i64, is_call| {
        let address = Address(start.0.wrapping_add(offset as u64));
        let target = Address(address.0.wrapping_add_signed(distance));
        targets.contains(&target).then_some(Branch { address, target, is_call })
    };
    match architecture {
        // `b` and `bl` differ in the top bit, and end in a distance in words.
        Architecture::Arm64 => {
            (code.as_chunks().0.iter().map(|word| i32::from_le_bytes(*word)).enumerate())
                .filter(|(_, word)| word >> 26 & 0x1f == 0b101)
                .filter_map(|(index, word)| branch(4 * index, i64::from(word << 6 >> 4), word < 0))
                .collect()
        }
        Architecture::X86_64 => memchr::memchr2_iter(0xe8, 0xe9, code)
            .filter_map(|offset| {
                let distance = i32::from_le_bytes(*code[offset + 1..].first_chunk()?);
                branch(offset, 5 + i64::from(distance), code[offset] == 0xe8)
            })
            .collect(),
    }
}

/// A function that makes calls.
struct CallingFunction {
    part: FunctionPart,
    /// The targets of the function's own jumps, and of the jumps from its cold parts.
    joins: HashSet<Address>,
    /// The addresses that an exception handler may jump to.
    after_handlers: HashSet<Address>,
    has_table: bool,
}

/// The return site of each of `calls`, which are sorted. `None` for bytes that only look like a
/// call, and where a probe is impossible, could trap in every iteration of a loop that makes no
/// such call, or could mistake the end of a `catch` for a return.
pub fn return_sites(text: &impl Text, calls: &[Address]) -> Vec<Option<ReturnSite>> {
    let mut last: Option<CallingFunction> = None;
    let site = |&call: &Address| {
        if last.as_ref().is_none_or(|caller| !caller.part.extent.contains(&call)) {
            last = CallingFunction::holding(text, call);
        }
        let CallingFunction { part, joins, after_handlers, has_table } = last.as_ref()?;
        let index =
            part.index_of(call).filter(|&index| part.instructions[index].flow == Flow::Call)?;
        let spot = part.instructions.get(index + 1)?.spot()?;
        let is_jumped_to = joins.contains(&spot.address);
        let is_unfit =
            after_handlers.contains(&spot.address) || is_jumped_to && loops_without(part, index);
        // One case of a `switch` can fall into the next.
        (!is_unfit).then_some(ReturnSite { spot, is_join: is_jumped_to || *has_table })
    };
    calls.iter().map(site).collect()
}

impl CallingFunction {
    fn holding(text: &impl Text, address: Address) -> Option<Self> {
        let part = FunctionPart::holding(text, address).ok()?;
        let mut joins: HashSet<_> = part.jumps().map(|(_, target)| target).collect();
        let is_cold = |&&target: &&Address| {
            !part.extent.contains(&target)
                && (text.name(target).is_none() || is_named_cold(text, target))
        };
        let cold: HashSet<_> =
            joins.iter().filter(is_cold).filter_map(|&it| Some(text.extent(it)?.start)).collect();
        let cold: Vec<_> =
            cold.into_iter().flat_map(|start| FunctionPart::holding(text, start)).collect();
        let from_cold = || cold.iter().flat_map(FunctionPart::jumps).map(|(_, target)| target);
        joins.extend(from_cold());

        // The unwinder enters a handler, and no branch does.
        let code = part.instructions.iter().zip(data::reached(&part.instructions));
        let from_unreached =
            code.filter_map(|(it, is_reached)| it.target().filter(|_| !is_reached));
        let after_handlers =
            from_unreached.chain(from_cold()).filter(|_| text.has_handlers()).collect();
        let has_table = part.instructions.iter().any(|it| it.flow == Flow::Table);
        Some(Self { part, joins, after_handlers, has_table })
    }
}

/// Whether the instruction after the call at `call` can run again before the call does.
fn loops_without(part: &FunctionPart, call: usize) -> bool {
    let code = &part.instructions;
    let (mut is_seen, mut waiting) = (vec![false; code.len()], vec![call + 1]);
    is_seen[call] = true;
    while let Some(index) = waiting.pop() {
        let instruction: &Instruction = &code[index];
        let next = Some(index + 1).filter(|&next| instruction.falls_through() && next < code.len());
        for next in next.into_iter().chain(instruction.target().and_then(|to| part.index_of(to))) {
            if next == call + 1 {
                return true;
            } else if !std::mem::replace(&mut is_seen[next], true) {
                waiting.push(next);
            }
        }
        // A jump table can lead anywhere.
        if instruction.flow == Flow::Table {
            return true;
        }
    }
    false
}
