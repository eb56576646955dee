//! Finds where a user function can be probed without rewriting its return address. Does no I/O.

mod arm64;
mod callers;
mod cold;
mod data;
mod decode;
mod entry;
mod flaw;
mod frame;
mod instruction;
mod listing;
mod part;
mod points;
mod reach;
mod resolver;
mod stack_loads;
#[cfg(test)]
mod tests;
mod transfer;
mod unsized_code;
mod x86;

use std::ops::Range;

use agent_common::threads::Epilogue;

pub use self::{
    callers::{Branch, ReturnSite, branches_to, return_sites},
    listing::{ListedInstruction, list, outline},
    points::{Passed, inlined_points, passed_at},
    resolver::{leads_into, resolver_choices},
    stack_loads::{likely_stack_loads, stack_load},
    unsized_code::reached_extent,
};
use self::{flaw::Flaw, part::FunctionPart, reach::ReachableCode};
use crate::base::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    Arm64,
    X86_64,
}

/// A file's code, at the addresses that it was linked for.
pub trait Text {
    fn architecture(&self) -> Architecture;
    /// The function, cold part or PLT that holds `address`, if its bounds are known.
    fn extent(&self, address: Address) -> Option<Range<Address>>;
    /// Where the section of code that holds `address` ends.
    fn end_of_code(&self, address: Address) -> Option<Address>;
    fn bytes(&self, range: Range<Address>) -> Option<&[u8]>;
    /// The symbol that holds `address`, as the linker knows it.
    fn name(&self, address: Address) -> Option<&str>;
    /// Whether the Go toolchain made the function at `address`.
    fn is_go(&self, address: Address) -> bool;
    /// Whether any of the file's code handles exceptions.
    fn has_handlers(&self) -> bool;
    /// The file's own function that the PLT entry at `address` is for.
    fn behind_stub(&self, address: Address) -> Option<Address>;
}

/// Where the probes of one function go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    pub entry: EntryPoint,
    /// How many of the function's instructions come before `entry`.
    pub skipped: u8,
    /// Where a call returns or jumps away, with the stack pointer and return address as they were at the entry.
    pub exits: Vec<Address>,
    /// The function and its cold parts.
    pub own_code: Vec<Range<Address>>,
    /// Whether the function runs any code but its own, the kernel's included.
    pub has_callees: bool,
    /// The exits that are jumps to code without probes, where the call goes on.
    pub jumps: Vec<ProbePoint>,
    /// Whether a tail call was followed through the PLT, which another file's function can take over.
    pub relies_on_plt: bool,
    /// The exits that lie one instruction before their returns.
    pub early_exits: Vec<EarlyExit>,
}

/// The instruction before a return that takes no probe, and what it has still to restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EarlyExit {
    pub address: Address,
    pub epilogue: Epilogue,
    pub operand: u8,
}

/// An instruction that can be probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbePoint {
    pub address: Address,
    pub is_emulated: bool,
}

/// An instruction that every call runs before it moves the stack pointer or the return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryPoint {
    pub address: Address,
    /// Whether the kernel emulates the instruction, which is cheaper than single-stepping it.
    pub is_emulated: bool,
    /// Whether one call can run the instruction more than once.
    pub repeats: bool,
}

/// Why a function cannot be probed both safely and rightly.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Unprobeable {
    pub reason: String,
    /// Where `--force` can put the entry probe, paired with a uretprobe.
    pub forced: Option<EntryPoint>,
}

impl Survey {
    /// The survey of a function of which only the entry and the extent are known.
    pub fn blind(entry: EntryPoint, own_code: Vec<Range<Address>>) -> Self {
        let (exits, jumps, early_exits, relies_on_plt) = Default::default();
        Self {
            entry,
            skipped: 0,
            exits,
            own_code,
            has_callees: true,
            jumps,
            relies_on_plt,
            early_exits,
        }
    }
}

pub fn survey(text: &impl Text, start: Address) -> Result<Survey, Unprobeable> {
    let hazard = |flaw: Flaw, repeats| Unprobeable {
        reason: flaw.to_string(),
        forced: entry::forced(text, start, repeats).filter(|_| flaw != Flaw::NoFunction),
    };
    let function = FunctionPart::holding(text, start).map_err(|flaw| hazard(flaw, false))?;
    if function.extent.start != start || cold::is_named_cold(text, start) {
        return Err(hazard(Flaw::NoFunction, false));
    }
    let loops_to_start = function.jumps().any(|(_, target)| target == start);
    let reach = ReachableCode::of(text, function).map_err(|flaw| hazard(flaw, loops_to_start))?;
    let entry = entry::choose(&reach, text.is_go(start)).map_err(|flaw| hazard(flaw, false))?;
    if entry.repeats && reach.makes_calls() {
        return Err(hazard(Flaw::LoopsAndCalls, true));
    }
    reach.check_early_exits(entry).map_err(|flaw| hazard(flaw, false))?;
    Ok(reach.into_survey(entry))
}

/// `None` if the instruction at `address` cannot be probed.
pub fn spot_at(text: &impl Text, address: Address) -> Option<ProbePoint> {
    decode::decode_one(text, address)?.spot()
}

/// Whether the instructions before a function's entry probe leave its arguments as they came. Go's
/// stack check does, and so do no-ops and the marks of branch protection.
pub fn keeps_arguments(text: &impl Text, start: Address, entry: Address) -> bool {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    let is_harmless = |it: instruction::Instruction| {
        let word = text.bytes(it.address..it.end).and_then(|bytes| <[u8; 4]>::try_from(bytes).ok());
        let is_hint = |word| u32::from_le_bytes(word) & 0xffff_f01f == 0xd503_201f;
        it.flow == instruction::Flow::Nop || word.is_some_and(|it| it == ENDBR64 || is_hint(it))
    };
    text.is_go(start)
        || decode::decode_from(text, start).take_while(|it| it.address < entry).all(is_harmless)
}
