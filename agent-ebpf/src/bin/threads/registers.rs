//! The registers at a kprobe or uprobe.

use agent_common::threads::{
    FrameKey, GO_STACK_TOP, RecordOwner, Role, Sighting, StackSwitch, go_position,
};
use aya_ebpf::{
    EbpfContext as _,
    helpers::{
        bpf_get_current_pid_tgid, bpf_probe_read_user,
        generated::{bpf_get_current_task_btf, bpf_task_pt_regs},
    },
    programs::ProbeContext,
};

use crate::prelude::IS_X86;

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

    /// Reads the user registers that were saved when the running thread entered the kernel.
    #[inline(always)]
    pub fn sighting() -> Sighting {
        // SAFETY: the helpers have no preconditions.
        let user = Self(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as *const u64);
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
    pub fn user_mark(self, role: Role) -> FrameKey {
        let returned = role.intersects(Role::RETURNED | Role::RETURN_SITE);
        let (mut stack, pc, link) = (self.stack(returned), self.pc(), self.return_address());
        if role.contains(Role::GO) {
            let goroutine = self.get(index::GOROUTINE);
            let depth = read_word(goroutine.wrapping_add(GO_STACK_TOP)).wrapping_sub(stack);
            stack = go_position(goroutine, depth);
        }
        FrameKey::user(stack, if returned { pc } else { link })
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

    /// The return address, for a probe at a kernel function's first instruction.
    #[cfg(feature = "callers")]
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
