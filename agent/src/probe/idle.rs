//! Functions in the agent's own code that do nothing, on which uprobes are calibrated.
//!
//! They are assembly, because the cost of a uprobe depends on the instruction under it.

use std::{arch::naked_asm, ops::Range, path::Path, sync::Arc};

use anyhow::{Context, Result};

use super::{Hook, PointHook};
use crate::{
    base::{Address, Process},
    disassembly::{EntryPoint, Passed, Survey},
    symbol::{Binary, LiveMapping, MappingFilter},
    targets::{Exits, UserFunction, UserPoint},
};

/// Where the return instruction is in both functions.
const RETURN_AT: u64 = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

// SAFETY: it changes only a scratch register, and returns.
#[unsafe(naked)]
extern "C" fn stepped() {
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x9, x10", "ret");
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov eax, ecx", "ret");
}

// SAFETY: as above, or it restores the register that it saves.
#[unsafe(naked)]
extern "C" fn emulated() {
    #[cfg(target_arch = "aarch64")]
    naked_asm!("adr x9, .", "ret");
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rbp", "pop rbp", "ret");
}

// SAFETY: it does nothing.
#[unsafe(naked)]
extern "C" fn no_op() {
    naked_asm!("nop", "ret");
}

const PADDING: u32 = 256;

// SAFETY: as for `stepped`.
#[unsafe(naked)]
extern "C" fn padded() {
    #[cfg(target_arch = "aarch64")]
    naked_asm!(".rept {}", "mov x9, x10", ".endr", "mov x9, x10", "ret", const PADDING);
    #[cfg(target_arch = "x86_64")]
    naked_asm!(".rept {}", "mov eax, ecx", ".endr", "mov eax, ecx", "ret", const PADDING);
}

/// See [`super::CalibrationTarget::longer`].
pub fn longer(hook: Hook) -> Option<(extern "C" fn(), f64)> {
    let own = if hook == Hook::EmulatedUprobe && cfg!(target_arch = "x86_64") { 3 } else { 2 };
    let is_measured = hook.is_uprobe() && !hook.is_lone();
    is_measured.then_some((padded, f64::from(own) / f64::from(PADDING + 2 - own)))
}

/// The idle function that suits `hook`, both as a target and as a pointer to call.
pub fn function(hook: Hook) -> Result<(UserFunction, extern "C" fn())> {
    let is_emulated = matches!(
        hook,
        Hook::EmulatedUprobe | Hook::EmulatedStray | Hook::Point(PointHook::Emulated)
    );
    let call: extern "C" fn() = match hook {
        Hook::Point(PointHook::Nop) => no_op,
        _ if is_emulated => emulated,
        _ => stepped,
    };
    let binary = Arc::new(Binary::open(Path::new("/proc/self/exe"), Path::new("/"))?);
    let loaded = Address(call as usize as u64);
    let start = LiveMapping::all_of(Process(std::process::id()), MappingFilter::Code)
        .into_iter()
        .find(|mapping| mapping.range.contains(&loaded))
        .and_then(|mapping| {
            binary.address_of(loaded.0 - mapping.range.start.0 + mapping.file_offset)
        })
        .context("cannot find the agent's own code; mount /proc")?;
    let exit = Address(start.0 + RETURN_AT);
    let exits = match hook {
        Hook::Uretprobe => Exits::ReturnAddress,
        Hook::Point(kind) => {
            let passed = match kind {
                PointHook::Nop => Passed::Nop(start),
                PointHook::Emulated => Passed::Emulated(start),
                _ => Passed::Stepped(start),
            };
            Exits::Span(vec![UserPoint {
                binary: Arc::clone(&binary),
                passed,
                semaphore: 0,
                begins: true,
            }])
        }
        // Of the first instruction and the return, the kernel emulates one and steps the other.
        _ if hook.is_stray() && hook != Hook::STRAY_RETURN => Exits::Instructions(vec![start]),
        _ => Exits::Instructions(vec![exit]),
    };
    let entry = EntryPoint { address: start, is_emulated, repeats: false };
    let own_code = vec![Range { start, end: Address(exit.0 + 1) }];
    let survey = Survey { has_callees: false, ..Survey::blind(entry, own_code) };
    Ok((UserFunction::surveyed("idle".to_owned(), binary, start, exits, survey), call))
}
