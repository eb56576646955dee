//! The probes on the kernel's side of spans. Each point in the kernel gets its own copy of one.

use agent_common::threads::{self, PointIndex, PointKind, Site, ThreadSettings};
use aya_ebpf::{
    macros::{fentry, kprobe, raw_tracepoint},
    programs::{FEntryContext, ProbeContext, RawTracePointContext},
};

use crate::{current, kernel::Kernel, prelude::IS_X86, registers::Registers};

/// `rt_sigreturn` restores the registers, and so forgets its own number.
const RETURN_FROM_SIGNAL: u32 = if IS_X86 { 15 } else { 139 };

/// Loaded as fexit too.
#[fentry]
fn spe_at_fentry(_: FEntryContext) -> u32 {
    pass_own_point()
}

#[kprobe]
fn spe_at_kprobe(_: ProbeContext) -> u32 {
    pass_own_point()
}

#[raw_tracepoint]
fn spe_at_event(_: RawTracePointContext) -> u32 {
    pass_own_point()
}

#[raw_tracepoint(tracepoint = "sys_enter")]
fn spe_sys_enter(ctx: RawTracePointContext) -> u32 {
    pass(point_of(ctx.arg(1), false), PointKind::SystemCallEntry)
}

#[raw_tracepoint(tracepoint = "sys_exit")]
fn spe_sys_exit(_: RawTracePointContext) -> u32 {
    let number = Registers::of_task().system_call();
    let number = if number == u32::MAX { RETURN_FROM_SIGNAL } else { number };
    pass(point_of(number, true), PointKind::SystemCallExit)
}

/// A 32-bit program numbers its system calls in another way.
#[inline(always)]
fn point_of(number: u32, is_exit: bool) -> PointIndex {
    if number < PointIndex::SYSTEM_CALLS && !Registers::of_task().is_32_bit() {
        PointIndex::of_system_call(number, is_exit)
    } else {
        PointIndex::NONE
    }
}

#[inline(always)]
fn pass_own_point() -> u32 {
    pass(PointIndex(setting!(ThreadSettings, point) as u32), PointKind::Lone)
}

#[inline(always)]
fn pass(point: PointIndex, kind: PointKind) -> u32 {
    let hook = setting!(ThreadSettings, hook) as u8;
    let return_hook = setting!(ThreadSettings, return_hook) as u8;
    let site = Site { point, hook, return_hook, ..Site::default() };
    threads::pass_point(&Kernel::default(), current(), site, kind);
    0
}
