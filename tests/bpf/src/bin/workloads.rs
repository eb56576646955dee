//! BPF programs whose cost is known from their source.

#![no_std]
#![no_main]
#![expect(clippy::needless_pass_by_value, reason = "aya hands a program its context by value")]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "assembly fixes the instruction counts")]

#[path = "../../../../agent-ebpf/src/prelude.rs"]
mod prelude;

use aya_ebpf::{
    bindings::{
        xdp_action::{XDP_DROP, XDP_PASS},
        xdp_md,
    },
    btf_maps::ProgramArray,
    helpers::generated::{bpf_copy_from_user, bpf_get_prandom_u32},
    macros::{btf_map, classifier, fentry, xdp},
    programs::{FEntryContext, TcContext, XdpContext},
};

#[btf_map]
static JUMPS: ProgramArray<1> = ProgramArray::new();

/// Each load has a count of its own.
#[unsafe(no_mangle)]
static mut CALLS: u64 = 0;

/// Returns `XDP_PASS` after exactly `N` more instructions, in BPF and in the JIT's output.
#[inline]
fn pass_after<const N: u32>() -> u32 {
    let verdict: u64;
    // SAFETY: it touches only its output.
    unsafe {
        core::arch::asm!(
            "r0 = {start}", ".rept {n}", "r0 += 1", ".endr",
            start = const XDP_PASS as i32 - N as i32, n = const N, out("r0") verdict,
        );
    }
    verdict as u32
}

/// The last of every `PERIOD` calls takes exactly 2,000 instructions more than the others.
#[inline]
fn slow_once_in<const PERIOD: u64>() -> u32 {
    // SAFETY: calls that race can only upset the count, and the assembly touches only its operand.
    unsafe {
        CALLS += 1;
        core::arch::asm!(
            "if {turn} != 0 goto 2f", ".rept 2000", "{turn} += 1", ".endr", "2:",
            turn = inout(reg) CALLS % PERIOD => _,
        );
    }
    XDP_PASS
}

fn draw_numbers(count: u32) {
    for _ in 0..count {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_get_prandom_u32() };
    }
}

#[xdp]
fn short(_: XdpContext) -> u32 {
    pass_after::<0>()
}

#[xdp]
fn short_plus_100(_: XdpContext) -> u32 {
    pass_after::<100>()
}

#[xdp]
fn short_plus_1000(_: XdpContext) -> u32 {
    pass_after::<1000>()
}

/// A test run of it never sleeps, so a test can pace its calls.
#[classifier]
fn short_tc(_: TcContext) -> i32 {
    0
}

#[xdp]
fn slow_1_in_50(_: XdpContext) -> u32 {
    slow_once_in::<50>()
}

#[xdp]
fn slow_1_in_64(_: XdpContext) -> u32 {
    slow_once_in::<64>()
}

/// Has no callees, and a name longer than the 15 characters that the kernel keeps.
#[xdp]
fn leaf_of_2000_instructions(_: XdpContext) -> u32 {
    pass_after::<2000>()
}

/// Spends about half of its time in a helper.
#[xdp]
fn caller(_: XdpContext) -> u32 {
    draw_numbers(32);
    pass_after::<2000>()
}

/// Uses the same helper as `caller`, and much more of it.
#[xdp]
fn bystander(_: XdpContext) -> u32 {
    draw_numbers(64);
    pass_after::<1000>()
}

/// A subprogram. The helper's result keeps the compiler from dropping or merging its calls.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn draw_one() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_prandom_u32() }
}

#[xdp]
fn draws_thrice(_: XdpContext) -> u32 {
    if draw_one() | draw_one() | draw_one() == 0 { XDP_DROP } else { XDP_PASS }
}

/// Tail-calls the program in `JUMPS`.
#[xdp]
fn dispatcher(ctx: XdpContext) -> u32 {
    // SAFETY: this is the program's outermost function, and it has nothing to drop.
    unsafe { JUMPS.tail_call(&ctx, 0) };
    XDP_PASS
}

/// Reads a byte at a user address, and so sleeps for as long as the page fault takes.
#[unsafe(no_mangle)]
#[unsafe(link_section = "syscall")]
extern "C" fn sleeper(address: &u64) -> u32 {
    let mut byte = 0u8;
    // SAFETY: the destination holds one byte, and the helper checks the source.
    unsafe { bpf_copy_from_user((&raw mut byte).cast(), 1, *address as *const _) };
    byte.into()
}

/// An extension that can replace any of the XDP programs.
#[unsafe(no_mangle)]
#[unsafe(link_section = "freplace")]
extern "C" fn replacement(_ctx: *mut xdp_md) -> u32 {
    XDP_PASS
}

/// Loads only where the kernel accepts tracing programs.
#[fentry]
fn tracer(_: FEntryContext) -> u32 {
    0
}
