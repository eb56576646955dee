//! The probes for calls that belong to a thread: `agent_common::threads` has the accounting.
//!
//! They learn their target from their link's cookie, so one copy of the code serves all.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::needless_pass_by_value, reason = "aya hands a program its context by value")]
#![expect(clippy::inline_always, reason = "a BPF function takes five arguments and returns one")]
#![expect(unsafe_code, reason = "probes work through the kernel's helpers and pointers")]

#[macro_use]
#[path = "../../setting.rs"]
mod setting;

#[cfg(feature = "details")]
mod details;
#[cfg(feature = "details")]
mod entries;
mod filter;
#[path = "../../histogram.rs"]
mod histogram;
#[path = "../../interrupts.rs"]
mod interrupts;
#[cfg(feature = "details")]
mod kept;
mod kernel;
mod log;
#[path = "../../namespace.rs"]
mod namespace;
#[cfg(feature = "spans")]
mod points;
#[path = "../../prelude.rs"]
mod prelude;
#[path = "../../read.rs"]
mod read;
mod registers;
#[path = "../../sampling.rs"]
mod sampling;
#[path = "../../windows.rs"]
mod windows;

use agent_common::{
    Features,
    interrupts::{Amounts, InterruptNesting, Interrupted, Interrupts},
    threads::{
        self, Epilogue, FrameKey, Position, RecordOwner, Role, Sighting, Site, Switches,
        TaskPointer, ThreadKernel as _, ThreadSettings,
    },
};
use aya_ebpf::{
    EbpfContext,
    btf_maps::{Array, PerCpuArray},
    helpers::generated::{bpf_get_attach_cookie, bpf_get_current_task, bpf_tail_call},
    macros::{btf_map, fentry, fexit, kprobe, raw_tracepoint, uprobe},
    programs::{FEntryContext, FExitContext, ProbeContext, RawTracePointContext},
};
use kernel::Kernel;
use log::{Step, log};
use registers::Registers;

/// The state in which a thread leaves the CPU for the last time.
const TASK_DEAD: u32 = 0x80;
#[cfg(feature = "details")]
const TASK_RUNNING: u32 = 0;

#[btf_map]
static SWITCHES: PerCpuArray<Switches, 1> = PerCpuArray::new();
#[btf_map]
static SIGHTINGS: PerCpuArray<Sighting, 1> = PerCpuArray::new();
/// The cookies of uprobes that share an event, at [`Site::index`]. The agent sizes the map.
#[btf_map]
static SITES: Array<u64, 1> = Array::new();

/// The mark is where the trampoline keeps its copy of the first argument.
#[fentry]
fn spe_entry(ctx: FEntryContext) -> u32 {
    enter(
        kernel_site(&ctx, Role::SEALED),
        || FrameKey::kernel(address_of(&ctx)),
        &Kernel { trampoline: Some(ctx.as_ptr()), ..Kernel::default() },
        #[cfg(feature = "details")]
        &entries::AtTrampoline(&ctx),
    );
    0
}

#[fexit]
fn spe_exit(ctx: FExitContext) -> u32 {
    exit(
        kernel_site(&ctx, Role::SEALED),
        || FrameKey::kernel(address_of(&ctx)),
        #[cfg(feature = "details")]
        || entries::result_of(&ctx),
    );
    0
}

#[kprobe]
fn spe_kprobe(ctx: ProbeContext) -> u32 {
    enter(
        kernel_site(&ctx, Role::empty()),
        || FrameKey::kernel(Registers::of(&ctx).stack(false)),
        &Kernel::default(),
        #[cfg(feature = "details")]
        &entries::AtKprobe(Registers::of(&ctx)),
    );
    0
}

#[kprobe]
fn spe_kretprobe(ctx: ProbeContext) -> u32 {
    exit(
        kernel_site(&ctx, Role::empty()),
        || FrameKey::kernel(Registers::of(&ctx).stack(true)),
        #[cfg(feature = "details")]
        || Registers::of(&ctx).result(),
    );
    0
}

/// The program of all uprobes. One instruction can be both a function's entry and its exit.
///
/// aya's macro calls it from a wrapper, whose frame the deepest stack of `details` has no room for.
#[uprobe]
#[cfg_attr(feature = "details", inline(always))]
fn spe_uprobe(ctx: ProbeContext) -> u32 {
    stay_on_the_threads_stack(&ctx);
    let registers = Registers::of(&ctx);
    let Some(site) = user_site(&ctx, registers) else { return 0 };
    let site = if prelude::IS_X86 { Site { epilogue: Epilogue::NONE, ..site } } else { site };
    #[cfg(feature = "spans")]
    if site.point != threads::PointIndex::NONE {
        threads::pass_point(&Kernel::default(), current(), site, threads::PointKind::Lone);
    }
    let frame_key = || registers.user_mark(site);
    if site.role.contains(Role::ENTRY) {
        enter(
            site,
            frame_key,
            &Kernel { entry: registers.pc(), ..Kernel::default() },
            #[cfg(feature = "details")]
            &entries::AtUprobe(registers, site),
        );
    }
    // For an entry that is also a jump, `enter` has handled both roles.
    let is_later_jump = site.role & (Role::JUMP | Role::ENTRY) == Role::JUMP;
    if is_later_jump || site.role.intersects(Role::EXIT | Role::RETURN_SITE) {
        exit(
            site,
            frame_key,
            #[cfg(feature = "details")]
            || registers.result(),
        );
    }
    let planned = Role::from_bits_retain(setting!(ThreadSettings, roles) as u16);
    if planned.intersects(Role::SWITCHES_STACK) && site.role.intersects(Role::SWITCHES_STACK) {
        threads::switch_stack(
            &Kernel::default(),
            current(),
            site,
            registers.stack_switch(site.role),
        );
    }
    if planned.contains(Role::LOADS_STACK) && site.role.contains(Role::LOADS_STACK) {
        let now = Position { pc: registers.pc(), stack: registers.stack(false) };
        threads::watch_stack(&Kernel::default(), current(), site, now);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn spe_switch(ctx: RawTracePointContext) -> u32 {
    let (previous, next) = (TaskPointer(ctx.arg(1)), TaskPointer(ctx.arg(2)));
    let kernel = Kernel::default();
    let mut was_inside = false;
    if ctx.arg::<u32>(3) & TASK_DEAD == 0 {
        // A thread that is preempted stays runnable, whatever state it was about to sleep in.
        was_inside = threads::switch_out(
            &kernel,
            previous,
            #[cfg(feature = "details")]
            {
                ctx.arg::<u8>(0) == 0 && ctx.arg::<u32>(3) != TASK_RUNNING
            },
        );
    } else {
        threads::on_thread_exit(&kernel, previous);
        filter::forget(previous);
        filter::unlist();
    }
    // SAFETY: the value belongs to this CPU, and interrupts are off.
    if let Some(switches) = SWITCHES.get_ptr_mut(0).map(|switches| unsafe { &mut *switches }) {
        switches.all += 1;
        let last = core::mem::replace(&mut switches.last, next);
        switches.missed += u64::from(last != previous && last != TaskPointer::default());
        switches.accounted += u64::from(was_inside);
    }
    threads::switch_in(&kernel, next);
    0
}

#[cfg(feature = "details")]
#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn spe_wakeup(ctx: RawTracePointContext) -> u32 {
    threads::wake(&Kernel::default(), TaskPointer(ctx.arg(0)));
    // The budget takes it for a context switch, whose probe does a little more.
    if let Some(switches) = SWITCHES.get_ptr_mut(0) {
        // SAFETY: the value belongs to this CPU, and interrupts are off.
        unsafe { (*switches).all += 1 };
    }
    0
}

/// Never attached. With the cookie of an entry or an exit as `arg(0)`, it begins or ends a call
/// around all that the thread does meanwhile, in which calibration sees what an outer call would.
#[raw_tracepoint]
#[cfg_attr(feature = "details", inline(always))]
fn spe_enclose(ctx: RawTracePointContext) -> u32 {
    let (site, frame_key) = (Site::from_cookie(ctx.arg(0)), || FrameKey::user(i64::MAX as u64, 0));
    let (enters, site) = (site.role.contains(Role::ENTRY), Site { role: Role::empty(), ..site });
    if enters {
        enter(
            site,
            frame_key,
            &Kernel::default(),
            #[cfg(feature = "details")]
            &entries::AtSystemCall,
        );
    } else {
        exit(
            site,
            frame_key,
            #[cfg(feature = "details")]
            || 0,
        );
    }
    0
}

/// Never attached. Counts as lost the calls of the [`RecordOwner`] that its two arguments make.
#[raw_tracepoint]
fn spe_release(ctx: RawTracePointContext) -> u32 {
    let (kernel, holder) =
        (Kernel::default(), RecordOwner { address: ctx.arg(0), process: ctx.arg(1) });
    if holder.process == 0 {
        threads::on_thread_exit(&kernel, TaskPointer(holder.address));
    } else {
        threads::release_parked(&kernel, holder);
    }
    0
}

/// Never attached. The agent runs it on a CPU, to update the record of the thread it interrupts.
#[raw_tracepoint]
fn spe_sight(_: RawTracePointContext) -> u32 {
    let kernel = Kernel::default();
    threads::sight(&kernel, task_at(InterruptNesting::TASK));
    if let Some(sighting) = kernel.sighting()
        && let Some(last) = SIGHTINGS.get_ptr_mut(0)
    {
        // SAFETY: the value belongs to this CPU, and only this program writes it.
        unsafe { last.write(sighting) };
    }
    0
}

/// Never attached. `BPF_PROG_TEST_RUN` on it calls the kernel's own test functions.
#[fentry]
fn spe_tester(_: FEntryContext) -> u32 {
    0
}

#[inline(always)]
fn enter(
    site: Site,
    frame_key: impl Fn() -> FrameKey,
    kernel: &Kernel,
    #[cfg(feature = "details")] entry: &impl threads::CallEntry,
) {
    if log::is_on(site) && filter::admits(site.slot) {
        log(Step::Enter, site, frame_key());
    }
    threads::enter(
        kernel,
        current(),
        site,
        frame_key,
        #[cfg(feature = "details")]
        entry,
    );
}

#[inline(always)]
fn exit(
    site: Site,
    frame_key: impl Fn() -> FrameKey + Copy,
    #[cfg(feature = "details")] result: impl FnOnce() -> u64,
) {
    let found = threads::exit(
        &Kernel::default(),
        current(),
        site,
        frame_key,
        #[cfg(feature = "details")]
        result,
    );
    if log::is_on(site) && filter::admits(site.slot) && (found || site.role.contains(Role::KERNEL))
    {
        log(if found { Step::Exit } else { Step::Unmatched }, site, frame_key());
    }
}

/// From Linux 6.13 on, a program of this type gets one private stack for each CPU, though a uprobe
/// can be preempted and run again there. The two runs would overwrite each other's pointers and
/// crash the kernel. A program with a tail call gets no such stack, even if that is dead code.
#[inline(always)]
fn stay_on_the_threads_stack(ctx: &ProbeContext) {
    if setting!(ThreadSettings, never) != 0 {
        // SAFETY: it does not run, which the verifier sees too.
        unsafe { bpf_tail_call(ctx.as_ptr(), core::ptr::null_mut(), 0) };
    }
}

#[inline(always)]
fn site(ctx: &impl EbpfContext) -> Site {
    // SAFETY: the helper takes the program's context.
    Site::from_cookie(unsafe { bpf_get_attach_cookie(ctx.as_ptr()) })
}

/// A kernel probe's site, with constants for the fields that are known at compile time.
#[inline(always)]
fn kernel_site(ctx: &impl EbpfContext, role: Role) -> Site {
    let Site { slot, hook, stray_hook, .. } = site(ctx);
    let role = role | Role::KERNEL;
    Site { slot, hook, stray_hook, role, return_hook: Site::NO_HOOK, ..Site::default() }
}

#[inline(always)]
fn user_site(ctx: &ProbeContext, registers: Registers) -> Option<Site> {
    let site = site(ctx);
    // A return probe fires at its caller's address, and has an event to itself.
    if setting!(ThreadSettings, by_row) == 0 || site.role.contains(Role::RETURNED) {
        return Some(site);
    }
    SITES.get(Site::index(site.slot, registers.pc())).copied().map(Site::from_cookie)
}

/// The context's address as a number. The verifier allows no arithmetic on it as a pointer.
#[inline(always)]
fn address_of(ctx: &impl EbpfContext) -> u64 {
    let mut address = ctx.as_ptr() as u64;
    // SAFETY: it touches only its operand, and swaps its bytes twice.
    unsafe { core::arch::asm!("{0} = be64 {0}", "{0} = be64 {0}", inout(reg) address) };
    address
}

/// The owner of the calls that begin or end now: the running task, or an interrupt's pseudo-task.
#[inline(always)]
fn current() -> TaskPointer {
    if setting!(Features, interrupts) == 0 {
        return task_at(InterruptNesting::TASK);
    }
    task_at(interrupts::state().map_or(InterruptNesting::TASK, Interrupts::level))
}

#[inline(always)]
fn task_at(level: InterruptNesting) -> TaskPointer {
    if level == InterruptNesting::TASK {
        // SAFETY: the helper has no preconditions.
        TaskPointer(unsafe { bpf_get_current_task() })
    } else {
        TaskPointer::of_interrupt(read::cpu(), level)
    }
}

impl Interrupted for interrupts::Host {
    const SEES_THROUGH: bool = false;

    #[inline(always)]
    fn has_calls(&self, level: InterruptNesting) -> bool {
        threads::has_calls(&Kernel::default(), task_at(level))
    }

    #[inline(always)]
    fn take_out(&self, level: InterruptNesting, amounts: &Amounts) {
        threads::take_out(&Kernel::default(), task_at(level), amounts);
    }

    #[cfg(feature = "details")]
    #[inline(always)]
    fn wants_time(&self) -> bool {
        setting!(ThreadSettings, keeps_calls) != 0
    }

    #[cfg(feature = "details")]
    #[inline(always)]
    fn add_time(&self, level: InterruptNesting, nanoseconds: u64) {
        threads::interrupt(&Kernel::default(), task_at(level), nanoseconds);
    }
}
