//! The registers at a kprobe or uprobe.

use core::cell::Cell;

use agent_common::threads::{
    Epilogue, FrameKey, GO_STACK_TOP, RecordOwner, Role, Sighting, Site, StackSwitch,
    ThreadSettings, go_position,
};
use aya_ebpf::{
    EbpfContext as _,
    btf_maps::PerCpuArray,
    helpers::{
        bpf_get_current_pid_tgid, bpf_probe_read_user,
        generated::{bpf_get_current_task_btf, bpf_task_pt_regs},
    },
    macros::btf_map,
    programs::ProbeContext,
};

use crate::prelude::IS_X86;

/// The goroutine that a probe has last seen on this CPU, and the top of its stack.
#[btf_map]
static LAST_GO_STACK: PerCpuArray<[Cell<u64>; 2], 1> = PerCpuArray::new();

/// Indices into `struct pt_regs`.
mod index {
    use super::IS_X86;

    pub const GOROUTINE: usize = if IS_X86 { 1 } else { 28 };
    pub const STACK: usize = if IS_X86 { 19 } else { 31 };
    pub const PC: usize = if IS_X86 { 16 } else { 32 };
    pub const ARGUMENTS: [usize; 2] = if IS_X86 { [14, 13] } else { [0, 1] };
    pub const GO_ARGUMENT: usize = if IS_X86 { 10 } else { 0 };
    /// Where the runtime's assembly has the goroutine as it jumps to `gogo<>`.
    pub const NEXT_GOROUTINE: usize = if IS_X86 { 12 } else { 6 };
    pub const ARM_LINK: usize = 30;
    /// The registers of the first six arguments: in C, in Go, and of a system call.
    #[cfg(feature = "details")]
    pub const CONVENTIONS: [[usize; 6]; 3] = if IS_X86 {
        [[14, 13, 12, 11, 9, 8], [10, 5, 11, 14, 13, 9], [14, 13, 12, 7, 9, 8]]
    } else {
        [[0, 1, 2, 3, 4, 5]; 3]
    };
    /// `orig_ax` or `syscallno`, and `cs` or `pstate`.
    #[cfg(feature = "spans")]
    pub const SYSTEM_CALL: usize = if IS_X86 { 15 } else { 35 };
    #[cfg(feature = "spans")]
    pub const MODE: usize = if IS_X86 { 17 } else { 33 };
}

/// What a return instruction takes off the stack.
const POPPED: u64 = if IS_X86 { 8 } else { 0 };

#[derive(Clone, Copy)]
pub struct Registers(*const u64);

impl Registers {
    #[inline(always)]
    pub fn of(ctx: &ProbeContext) -> Self {
        Self(ctx.as_ptr().cast())
    }

    /// The user registers that were saved when the running thread entered the kernel.
    #[inline(always)]
    pub fn of_task() -> Self {
        // SAFETY: the helpers have no preconditions.
        Self(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as *const u64)
    }

    #[cfg(feature = "spans")]
    #[inline(always)]
    pub fn system_call(self) -> u32 {
        self.low_half(index::SYSTEM_CALL)
    }

    #[cfg(feature = "spans")]
    #[inline(always)]
    pub fn is_32_bit(self) -> bool {
        const USER32_CS: u16 = 0x23;
        const PSR_MODE32_BIT: u32 = 0x10;
        if IS_X86 {
            // SAFETY: as in `get`. Newer kernels give the rest of this word to other fields.
            unsafe { self.0.add(index::MODE).cast::<u16>().read_volatile() == USER32_CS }
        } else {
            self.low_half(index::MODE) & PSR_MODE32_BIT != 0
        }
    }

    /// The verifier refuses a load that reaches beyond a field.
    #[cfg(feature = "spans")]
    #[inline(always)]
    fn low_half(self, index: usize) -> u32 {
        // SAFETY: as in `get`.
        unsafe { self.0.add(index).cast::<u32>().read_volatile() }
    }

    #[inline(always)]
    pub fn sighting() -> Sighting {
        let user = Self::of_task();
        Sighting {
            ids: bpf_get_current_pid_tgid(),
            pc: user.pc(),
            stack: user.get(index::STACK),
            link: if IS_X86 { 0 } else { user.get(index::ARM_LINK) },
            goroutine: user.get(index::GOROUTINE),
        }
    }

    #[inline(always)]
    pub fn pc(self) -> u64 {
        self.get(index::PC)
    }

    /// The stack pointer as it was at the function's first instruction.
    #[inline(always)]
    pub fn stack(self, returned: bool) -> u64 {
        self.get(index::STACK) - POPPED * u64::from(returned)
    }

    #[inline(always)]
    pub fn user_mark(self, Site { role, epilogue, skipped, .. }: Site) -> FrameKey {
        // x86 lacks the registers that `after` reads, so the verifier must never see that code.
        if !IS_X86 && epilogue != Epilogue::NONE {
            return self.after(epilogue, skipped.into());
        }
        let returned = role.intersects(Role::RETURNED | Role::RETURN_SITE);
        let (mut stack, pc, link) = (self.stack(returned), self.pc(), self.return_address());
        if role.contains(Role::GO) {
            let goroutine = self.get(index::GOROUTINE);
            let depth = spe_go_stack_top(goroutine).wrapping_sub(stack);
            stack = go_position(goroutine, depth);
        }
        FrameKey::user(stack, if returned { pc } else { link })
    }

    /// The key that a call has once the instruction at its early exit has run.
    #[inline(always)]
    fn after(self, epilogue: Epilogue, operand: u64) -> FrameKey {
        let (stack, x12, x13) = (self.get(index::STACK), self.get(12), self.get(13));
        let popped = match epilogue {
            Epilogue::POPS_PAGES => operand << 12,
            Epilogue::POPS_X12 => x12,
            Epilogue::POPS_X13 => x13,
            _ => operand << 4,
        };
        let signed = match epilogue {
            Epilogue::POPS_LINK_FIRST => read_word(stack),
            Epilogue::POPS_LINK_SECOND => read_word(stack.wrapping_add(8)),
            _ => self.get(index::ARM_LINK),
        };
        let address = signed & !(u64::MAX << setting!(ThreadSettings, address_bits));
        FrameKey::user(stack.wrapping_add(popped), address)
    }

    #[inline(always)]
    pub fn stack_switch(self, role: Role) -> StackSwitch {
        let [first, second] = [self.get(index::ARGUMENTS[0]), self.get(index::ARGUMENTS[1])];
        let [running, argument] = [self.get(index::GOROUTINE), self.get(index::GO_ARGUMENT)];
        let next = self.get(index::NEXT_GOROUTINE);
        let (from, to) = if role.contains(Role::PARKS_RUNNING) {
            (running, 0)
        } else if role.contains(Role::PARKS_ARGUMENT) {
            (argument, 0)
        } else if role.contains(Role::RESUMES_GOROUTINE) {
            (0, next)
        } else if role.contains(Role::SWAPS_CONTEXT) {
            // On arm64, glibc's `swapcontext` goes on to call `setcontext`.
            (first, if IS_X86 { second } else { 0 })
        } else {
            (0, first)
        };
        let process = bpf_get_current_pid_tgid() >> 32;
        StackSwitch {
            from: RecordOwner { address: from, process },
            to: RecordOwner { address: to, process },
        }
    }

    #[cfg(feature = "details")]
    #[inline(always)]
    pub fn save_arguments(self, is_go: bool, into: &[Cell<u64>]) {
        let [c, go, _] = index::CONVENTIONS;
        for ((c, go), argument) in c.into_iter().zip(go).zip(into) {
            // Both are read, since the verifier takes only constant offsets into the context.
            let (of_c, of_go) = (self.get(c), if IS_X86 { self.get(go) } else { 0 });
            argument.set(if IS_X86 && is_go { of_go } else { of_c });
        }
    }

    #[cfg(feature = "details")]
    #[inline(always)]
    pub fn save_system_call(self, into: &[Cell<u64>]) {
        for (index, argument) in index::CONVENTIONS[2].into_iter().zip(into) {
            argument.set(self.get(index));
        }
    }

    /// Go's first argument has the register in which all conventions return.
    #[cfg(feature = "details")]
    #[inline(always)]
    pub fn result(self) -> u64 {
        self.get(index::GO_ARGUMENT)
    }

    /// The return address, for a probe at a kernel function's first instruction.
    #[cfg(feature = "details")]
    #[inline(always)]
    pub fn kernel_return_address(self) -> u64 {
        if IS_X86 {
            crate::kernel::read_word(self.get(index::STACK))
        } else {
            self.get(index::ARM_LINK)
        }
    }

    #[inline(always)]
    fn return_address(self) -> u64 {
        if IS_X86 { read_word(self.get(index::STACK)) } else { self.get(index::ARM_LINK) }
    }

    #[inline(always)]
    fn get(self, index: usize) -> u64 {
        // SAFETY: the context is a `struct pt_regs`, and each index lies within it.
        unsafe { self.0.add(index).read_volatile() }
    }
}

/// Reads a word of user memory. A failed read gives 0, so the key differs and the call is lost.
#[inline(always)]
fn read_word(address: u64) -> u64 {
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_user(address as *const u64) }.unwrap_or(0)
}

/// A probe cannot wait for a page that the kernel is moving, for example into a huge page. A wrong
/// top would lose all of the goroutine's calls, so the last one stands in for that moment.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spe_go_stack_top(goroutine: u64) -> u64 {
    let top = read_word(goroutine.wrapping_add(GO_STACK_TOP));
    let Some([last_goroutine, last_top]) = LAST_GO_STACK.get(0) else { return top };
    if top == 0 && last_goroutine.get() == goroutine {
        return last_top.get();
    }
    last_goroutine.set(goroutine);
    last_top.set(top);
    top
}
