//! The targets on which the agent measures its own probes.
//!
//! What the probes read around `spe_empty` is their own cost plus that of an empty function.
//! `spe_nested` tells the two apart, so that a target keeps its prologue and epilogue.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "assembly keeps an empty function from being optimised away")]

#[path = "../prelude.rs"]
mod prelude;

use agent_common::NESTED_CALLS;
use aya_ebpf::{macros::socket_filter, programs::SkBuffContext};

#[socket_filter]
fn spe_empty(_: SkBuffContext) -> i64 {
    0
}

#[socket_filter]
fn spe_nested(_: SkBuffContext) -> i64 {
    for _ in 1..NESTED_CALLS {
        spe_nothing();
    }
    spe_nothing()
}

/// Not mangled, since a mangled name would depend on where the standard library was built.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spe_nothing() -> i64 {
    let zero;
    // SAFETY: it only sets its output.
    unsafe { core::arch::asm!("r0 = 0", out("r0") zero) };
    zero
}
