//! Finds a call's arguments, and where it returns to, for each kind of probe.

use core::cell::Cell;

use agent_common::threads::{ARGUMENTS, CallEntry, Caller, Role, Site, ThreadSettings};
use aya_ebpf::{
    EbpfContext as _,
    helpers::generated::{
        bpf_get_func_arg, bpf_get_func_arg_cnt, bpf_get_func_ip, bpf_get_func_ret,
    },
    programs::{FEntryContext, FExitContext},
};

use crate::{filter, kernel::read_word, prelude::IS_X86, registers::Registers};

const WORD: u64 = 8;
/// The patched call to a trampoline ends within this many bytes of its function's start.
const PATCH_REACH: u64 = 16;

type Saved = [Cell<u64>; ARGUMENTS + 1];

pub struct AtUprobe(pub Registers, pub Site);
pub struct AtKprobe(pub Registers);
pub struct AtTrampoline<'a>(pub &'a FEntryContext);
pub struct AtSystemCall;

impl CallEntry for AtUprobe {
    /// The kernel replaces the return address for a return probe only after the entry probe has run.
    #[inline(always)]
    fn caller(&self) -> Caller {
        match (filter::ids() >> 32) as u32 {
            0 => Caller::UNKNOWN,
            process => Caller::user(self.0.user_mark(self.1).returns_to(), process),
        }
    }

    #[inline(always)]
    fn arguments(&self, into: &Saved) {
        self.0.save_arguments(self.1.role.contains(Role::GO), into);
    }
}

impl CallEntry for AtKprobe {
    #[inline(always)]
    fn caller(&self) -> Caller {
        Caller::kernel(self.0.kernel_return_address())
    }

    #[inline(always)]
    fn arguments(&self, into: &Saved) {
        self.0.save_arguments(false, into);
    }
}

impl CallEntry for AtTrampoline<'_> {
    #[inline(always)]
    fn caller(&self) -> Caller {
        of_trampoline(self.0)
    }

    #[inline(always)]
    fn arguments(&self, into: &Saved) {
        for (number, argument) in (0..).zip(&into[..ARGUMENTS]) {
            if setting!(ThreadSettings, arguments) >> number & 1 != 0 {
                // SAFETY: the helper takes the program's context, and checks the number.
                unsafe { bpf_get_func_arg(self.0.as_ptr(), number, argument.as_ptr()) };
            }
        }
    }
}

impl CallEntry for AtSystemCall {
    #[inline(always)]
    fn caller(&self) -> Caller {
        Caller::UNKNOWN
    }

    #[inline(always)]
    fn arguments(&self, into: &Saved) {
        if setting!(ThreadSettings, arguments) != 0 && setting!(ThreadSettings, has_btf) != 0 {
            Registers::of_task().save_system_call(into);
        }
    }
}

#[inline(always)]
pub fn result_of(ctx: &FExitContext) -> u64 {
    let mut result = 0;
    // SAFETY: the helper takes the program's context.
    unsafe { bpf_get_func_ret(ctx.as_ptr(), &raw mut result) };
    result
}

/// Reads the trampoline's frame, which is far cheaper than to unwind the stack. From the context
/// upwards, it has the arguments and the result, and then:
///
/// ```text
/// x86-64   rbp, the function if it called the trampoline and did not jump there, the caller
/// arm64    x19, x20, padding to 16 bytes, x29, the function, x29, the caller
/// ```
#[inline(always)]
fn of_trampoline(ctx: &FEntryContext) -> Caller {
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
