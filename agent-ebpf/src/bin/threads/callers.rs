//! Finds where a call returns to.

use agent_common::threads::{Caller, FrameKey};
use aya_ebpf::{
    EbpfContext as _,
    helpers::generated::{bpf_get_func_arg_cnt, bpf_get_func_ip},
    programs::FEntryContext,
};

use crate::{filter, kernel::read_word, prelude::IS_X86, registers::Registers};

const WORD: u64 = 8;
/// The patched call to a trampoline ends within this many bytes of its function's start.
const PATCH_REACH: u64 = 16;

/// The kernel replaces the return address for a return probe only after the entry probe has run.
#[inline(always)]
pub fn of_uprobe(frame_key: FrameKey) -> Caller {
    match (filter::ids() >> 32) as u32 {
        0 => Caller::UNKNOWN,
        process => Caller::user(frame_key.returns_to(), process),
    }
}

#[inline(always)]
pub fn of_kprobe(registers: Registers) -> Caller {
    Caller::kernel(registers.kernel_return_address())
}

/// Reads the trampoline's frame, which is far cheaper than to unwind the stack. From the context
/// upwards, it has the arguments and the result, and then:
///
/// ```text
/// x86-64   rbp, the function if it called the trampoline and did not jump there, the caller
/// arm64    x19, x20, padding to 16 bytes, x29, the function, x29, the caller
/// ```
#[inline(always)]
pub fn of_trampoline(ctx: &FEntryContext) -> Caller {
    // SAFETY: the helper takes the program's context.
    let arguments = unsafe { bpf_get_func_arg_cnt(ctx.as_ptr()) }.cast_unsigned();
    let above = crate::address_of(ctx) + (arguments + 1) * WORD;
    if IS_X86 {
        // SAFETY: as above.
        let function = unsafe { bpf_get_func_ip(ctx.as_ptr()) };
        let first = read_word(above + WORD);
        let was_called = first.wrapping_sub(function) <= PATCH_REACH;
        Caller::kernel(if was_called { read_word(above + 2 * WORD) } else { first })
    } else {
        let inner = (above + 3 * WORD) & !(2 * WORD - 1);
        let outer = inner + 2 * WORD;
        // A frame that is laid out otherwise gives no caller rather than a wrong one.
        Caller::kernel(if read_word(inner) == outer { read_word(outer + WORD) } else { 0 })
    }
}
