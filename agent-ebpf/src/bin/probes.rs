//! The probes for calls that stay on their CPU: `agent_common::Calls` has the accounting.
//!
//! One pair is loaded for each target, and all pairs share the other maps.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::needless_pass_by_value, reason = "aya hands a program its context by value")]
#![expect(clippy::inline_always, reason = "a call would cost more than most of these functions")]
#![expect(unsafe_code, reason = "probes work through the kernel's helpers and pointers")]

#[macro_use]
#[path = "../setting.rs"]
mod setting;

#[path = "../histogram.rs"]
mod histogram;
#[path = "../interrupts.rs"]
mod interrupts;
#[path = "../prelude.rs"]
mod prelude;
#[path = "../read.rs"]
mod read;
#[path = "../sampling.rs"]
mod sampling;
#[path = "../windows.rs"]
mod windows;

use core::{
    cell::Cell,
    ffi::c_void,
    sync::atomic::{Ordering, compiler_fence},
};

use agent_common::{
    Calls, Core, Features, FrameId, Odds, Path, Settings, Tuning, Window,
    interrupts::{Amounts, Counters as _, InterruptNesting, Interrupted},
};
use aya_ebpf::{
    EbpfContext as _,
    helpers::{bpf_get_current_pid_tgid, generated::bpf_loop},
    macros::{fentry, fexit},
    programs::{FEntryContext, FExitContext},
};
use sampling::Target;

/// The agent puts a map here in which each target has a [`Calls`] for each CPU, cut short to the
/// events in use. For each probe pair, the symbol points at its own target's rows. Reaching a row
/// takes half as long as a look-up in a per-CPU array.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".bss")]
static mut ROWS: u64 = 0;

#[fentry]
fn spe_entry(ctx: FEntryContext) -> u32 {
    let (Some(calls), id) = (this_cpu(), FrameId(ctx.as_ptr() as u64)) else { return 0 };
    let path = setting!(Settings, path);
    if path == Path::LEAN.number.into() {
        calls.enter(&Kernel::<true>, id);
    } else if path == Path::FULL.number.into() {
        spe_full_entry(calls, id);
    } else if !calls.pass_entry(id) {
        spe_full_entry(calls, id);
        keep_apart();
    }
    0
}

#[fexit]
fn spe_exit(ctx: FExitContext) -> u32 {
    let (Some(calls), id) = (this_cpu(), FrameId(ctx.as_ptr() as u64)) else { return 0 };
    let path = setting!(Settings, path);
    if path == Path::LEAN.number.into() {
        calls.exit(&Kernel::<true>, id);
    } else if path == Path::FULL.number.into() {
        spe_full_exit(calls, id);
    } else if !calls.pass_exit(id) {
        spe_full_exit(calls, id);
        keep_apart();
    }
    0
}

/// Keeps the compiler from merging a call with its twin. The verifier removes a branch on a setting
/// only if nothing else leads to the side that is not taken.
#[inline(always)]
fn keep_apart() {
    compiler_fence(Ordering::SeqCst);
}

/// The full paths are not inlined, so that a call which is not sampled saves no registers for them.
/// They are not mangled, since the name would depend on where the standard library was built.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spe_full_entry(calls: &mut Calls, id: FrameId) -> u64 {
    calls.enter(&Kernel::<false>, id);
    // The verifier wants a result.
    setting!(Settings, path)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spe_full_exit(calls: &mut Calls, id: FrameId) -> u64 {
    calls.exit(&Kernel::<false>, id);
    setting!(Settings, path)
}

/// The verifier removes a feature that is off, but not the moves and spills that made room for it. So
/// the accounting is compiled a second time, `LEAN`, with none.
struct Kernel<const LEAN: bool>;

#[inline(always)]
fn slot() -> u32 {
    setting!(Settings, slot) as u32
}

#[inline(always)]
fn this_cpu() -> Option<&'static mut Calls> {
    this_cpu_of(0)
}

/// This CPU's row for a target. `target` counts from the start of [`ROWS`].
#[inline(always)]
fn this_cpu_of(target: u64) -> Option<&'static mut Calls> {
    let cpu = read::wide_cpu();
    if cpu >= setting!(Settings, cpus) {
        return None;
    }
    let mut row = cpu;
    if target != 0 {
        row += times(target, setting!(Settings, cpus));
    }
    // SAFETY: the map is as long as the settings say, which the verifier checks and the compiler is
    // not told. The row belongs to this CPU, which a probe cannot leave. Only the other probe of the
    // pair can interrupt us here, and `Calls` is written to allow for that.
    unsafe {
        core::arch::asm!(
            // As in `times`.
            "{row} *= {bytes}",
            "{row} += {rows}",
            row = inout(reg) row,
            bytes = in(reg) setting!(Settings, row_bytes),
            rows = in(reg) &raw mut ROWS,
            options(nostack),
        );
        Some(&mut *(row as *mut Calls))
    }
}

/// Multiplies with the constant on the right. Only then does Linux 6.1's verifier keep the bounds.
#[inline(always)]
fn times(mut number: u64, constant: u64) -> u64 {
    // SAFETY: it touches only its operands.
    unsafe {
        core::arch::asm!("{0} *= {1}", inout(reg) number, in(reg) constant, options(nomem, nostack));
    }
    number
}

impl Interrupted for interrupts::Host {
    const SEES_THROUGH: bool = true;

    #[inline(always)]
    fn has_calls(&self, _: InterruptNesting) -> bool {
        let found = Cell::new(0u64);
        each_target(spe_has_calls as *mut c_void, &found);
        found.get() != 0
    }

    #[inline(always)]
    fn take_out(&self, _: InterruptNesting, amounts: &Amounts) {
        each_target(spe_take_out as *mut c_void, &amounts);
    }
}

/// Runs `step` for each target in `bpf_loop`, so that the verifier need not walk every iteration.
#[inline(always)]
fn each_target<T>(step: *mut c_void, context: &T) {
    let context = core::ptr::from_ref(context).cast_mut().cast();
    // SAFETY: the helper passes its third argument to its second, and keeps neither.
    unsafe { bpf_loop(setting!(Settings, slots) as u32, step, context, 0) };
}

#[inline(always)]
fn row_of(target: u64) -> Option<&'static mut Calls> {
    if target < setting!(Settings, slots) { this_cpu_of(target) } else { None }
}

#[unsafe(no_mangle)]
extern "C" fn spe_has_calls(target: u64, found: &Cell<u64>) -> u64 {
    if row_of(target).is_some_and(|calls| calls.is_measuring()) {
        found.set(1);
        return 1;
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn spe_take_out(target: u64, amounts: &&Amounts) -> u64 {
    if let Some(calls) = row_of(target) {
        calls.take_out(interrupts::Host.events(), amounts);
    }
    0
}

impl<const LEAN: bool> Core for Kernel<LEAN> {
    #[inline(always)]
    fn events(&self) -> usize {
        setting!(Features, events) as usize
    }

    #[inline(always)]
    fn is_sampled(&self) -> bool {
        !LEAN && setting!(Features, sampled) != 0
    }

    #[inline(always)]
    fn draws(&self, countdown: &Cell<u64>) -> bool {
        agent_common::draws(countdown, &Target(slot))
    }

    #[inline(always)]
    fn has_windows(&self) -> bool {
        !LEAN && setting!(Features, windows) != 0
    }

    #[inline(always)]
    fn is_rotating(&self) -> bool {
        !LEAN && setting!(Settings, rotating) != 0
    }

    #[inline(always)]
    fn turn(&self) -> u32 {
        read::tuning().map_or(0, |tuning| tuning.turn)
    }

    #[inline(always)]
    fn read(&self, event: usize) -> u64 {
        read::count(event)
    }

    #[inline(always)]
    fn open_window(&self) -> Option<(u64, Odds)> {
        windows::draw(slot()).map(|odds| (windows::now(), odds))
    }

    #[inline(always)]
    fn close_window(&self, start: u64, odds: Odds) {
        let (end, thread) = (windows::now(), bpf_get_current_pid_tgid() as u32);
        windows::log(Window { start, end, slot: slot(), cpu: read::cpu(), thread, odds });
    }

    #[inline(always)]
    fn histogram(&self) -> Option<&Tuning> {
        if LEAN { None } else { histogram::tuning() }
    }

    #[inline(always)]
    fn record(&self, value: u64) {
        let add = |sum: &Cell<u64>, amount| sum.set(sum.get().wrapping_add(amount));
        histogram::record(slot(), read::cpu(), value, add);
    }
}
