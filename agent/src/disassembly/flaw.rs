//! The reasons for which a function is refused.

use crate::base::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("no symbol or unwind table says where the code at {:#x} ends", .0.0)]
    Unbounded(Address),
    #[error("it is a piece of another function, and no call starts there")]
    NoFunction,
    #[error("the bytes at {:#x} are no known instruction", .0.0)]
    Undecodable(Address),
    #[error("a branch lands at {:#x}, inside an instruction", .0.0)]
    SplitInstruction(Address),
    #[error("it never returns")]
    NeverReturns,
    #[error("the kernel cannot probe its first instruction, nor any that could stand in for it")]
    UnfitEntry,
    #[error("the kernel cannot probe the instruction at {:#x}, by which it returns", .0.0)]
    UnfitExit(Address),
    #[error("the kernel cannot probe the code at {:#x}, nor any that could stand in for it", .0.0)]
    UnfitPoint(Address),
    #[error("what reads as a return at {:#x} may be data, which a probe would corrupt", .0.0)]
    DataAsExit(Address),
    #[error("it can return from {0} places, which takes too many probes")]
    TooManyExits(usize),
    #[error("it jumps on through too many other functions")]
    TooManyParts,
    #[error(
        "it loops back to its first instruction and makes calls, so a call that an exception or \
         longjmp abandons would merge with the next"
    )]
    LoopsAndCalls,
}
