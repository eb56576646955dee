//! Stops a process that replaces probed code with other memory, and tells the agent, which takes
//! the breakpoints out of the copy before the process runs on.
//!
//! The kernel calls `uprobe_munmap` for each mapping of a file that it removes or splits.
//!
//! It does the same for a process that maps a probed file to read it. The kernel puts breakpoints
//! into any private mapping that could be made executable, each with `uprobe_write_opcode`.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::needless_pass_by_value, reason = "aya hands a program its context by value")]
#![expect(clippy::inline_always, reason = "a BPF function takes five arguments and returns one")]
#![expect(unsafe_code, reason = "probes work through the kernel's helpers and pointers")]

#[macro_use]
#[path = "../setting.rs"]
mod setting;

#[path = "../prelude.rs"]
mod prelude;

use agent_common::moves::{InodeQuery, Move, MoveSettings, ProbedFile, Syscall};
use aya_ebpf::{
    EbpfContext,
    bindings::bpf_pidns_info,
    btf_maps::{Array, HashMap, RingBuf},
    helpers::{
        bpf_get_current_pid_tgid, bpf_get_current_uid_gid, bpf_probe_read_kernel,
        generated::{
            bpf_get_current_task_btf, bpf_get_ns_current_pid_tgid, bpf_ringbuf_discard,
            bpf_ringbuf_reserve, bpf_ringbuf_submit, bpf_send_signal_thread, bpf_task_pt_regs,
        },
    },
    macros::{btf_map, fentry, kprobe},
    programs::{FEntryContext, ProbeContext},
};
use prelude::IS_X86;

const VM_EXEC: u64 = 4;
const SIGSTOP: u32 = 19;
/// The signal of the same system call's last mapping is still on its way.
const EBUSY: i64 = -16;

/// Indices into `struct pt_regs`.
mod index {
    use super::IS_X86;

    pub const FIRST_ARGUMENT: usize = if IS_X86 { 14 } else { 0 };
    pub const THIRD_ARGUMENT: usize = if IS_X86 { 12 } else { 2 };
    pub const SYSCALL: usize = if IS_X86 { 15 } else { 35 };
    pub const SYSCALL_ARGUMENTS: [usize; 5] =
        if IS_X86 { [14, 13, 12, 7, 9] } else { [34, 1, 2, 3, 4] };
}

#[btf_map]
static QUERY: Array<InodeQuery, 1> = Array::new();
/// By the address of their inodes. The agent sizes it.
#[btf_map]
static FILES: HashMap<u64, ProbedFile, 1> = HashMap::new();
/// Each one's [`Move::key_of_read`].
#[btf_map]
static READS: HashMap<u64, u8, 1> = HashMap::new();
#[btf_map]
static MOVES: RingBuf<(), { 256 << 10 }> = RingBuf::new();

/// It needs no helper to read the kernel's memory, which lockdown would forbid.
#[fentry]
fn spe_move_fentry(ctx: FEntryContext) -> u32 {
    // SAFETY: the verifier checks each read against the kernel's types.
    watch(ctx.arg(0), |address| unsafe { (address as *const u64).read_volatile() });
    0
}

#[kprobe]
fn spe_move_kprobe(ctx: ProbeContext) -> u32 {
    // SAFETY: the context is a `struct pt_regs`.
    let mapping = unsafe { ctx.as_ptr().cast::<u64>().add(index::FIRST_ARGUMENT).read() };
    // SAFETY: the helper checks the address.
    watch(mapping, |address| unsafe { bpf_probe_read_kernel(address as *const u64) }.unwrap_or(0));
    0
}

#[fentry]
fn spe_read_fentry(ctx: FEntryContext) -> u32 {
    watch_reader(ctx.arg(2));
    0
}

#[kprobe]
fn spe_read_kprobe(ctx: ProbeContext) -> u32 {
    // SAFETY: the context is a `struct pt_regs`.
    watch_reader(unsafe { ctx.as_ptr().cast::<u64>().add(index::THIRD_ARGUMENT).read() });
    0
}

#[inline(always)]
fn watch_reader(breakpoint: u64) -> Option<()> {
    let (syscall, arguments) = syscall()?;
    let length = syscall.maps_to_read(arguments)?;
    READS.get_ptr(Move::key_of_read(length, breakpoint))?;
    stop(Move { process: process()?, file: Move::READ, address: breakpoint, offset: 0, length });
    Some(())
}

#[inline(always)]
fn watch(mapping: u64, read: impl Fn(u64) -> u64) -> Option<()> {
    macro_rules! member {
        ($of:expr, $name:ident) => {
            read($of.wrapping_add(setting!(MoveSettings, $name)))
        };
    }
    // Only a mapping that has had pages of its own can have had a breakpoint.
    if member!(mapping, anon_vma) == 0 {
        return None;
    }
    let code = member!(mapping, vm_start)..member!(mapping, vm_end);
    let inode = member!(member!(mapping, vm_file), f_inode);
    // SAFETY: the agent reads it only after its own call has come here.
    let query = unsafe { &mut *QUERY.get_ptr_mut(0)? };
    if query.address == code.start {
        query.inode = inode;
        return None;
    }
    if member!(mapping, vm_flags) & VM_EXEC == 0 {
        return None;
    }
    // SAFETY: no entry is ever removed.
    let file = unsafe { FILES.get(inode) }?;
    let (syscall, arguments) = syscall()?;
    let part = syscall.replaces(arguments, &code)?;
    let offset = (member!(mapping, vm_pgoff) << setting!(MoveSettings, page_shift))
        .wrapping_add(part.start.wrapping_sub(code.start));
    let length = part.end.wrapping_sub(part.start);
    if offset <= file.last && file.first < offset.wrapping_add(length) {
        stop(Move { process: process()?, file: file.index, address: part.start, offset, length });
    }
    Some(())
}

#[inline(always)]
fn syscall() -> Option<(Syscall, [u64; 5])> {
    // SAFETY: the helpers have no preconditions.
    let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as *const u64;
    // SAFETY: each index lies within the structure.
    let register = |index: usize| unsafe { registers.add(index).read_volatile() };
    // SAFETY: as above. On arm64 the number is half a word.
    let number = unsafe { registers.add(index::SYSCALL).cast::<u32>().read_volatile() };
    let syscall = match (IS_X86, number) {
        (true, 9) | (false, 222) => Syscall::Mmap,
        (true, 25) | (false, 216) => Syscall::Mremap,
        (true, 11) | (false, 215) => Syscall::Munmap,
        (true, 30) | (false, 196) => Syscall::Shmat,
        _ => return None,
    };
    let argument = |number: usize| register(index::SYSCALL_ARGUMENTS[number]);
    Some((syscall, [argument(0), argument(1), argument(2), argument(3), argument(4)]))
}

/// As the agent knows it. Nothing if the agent could not continue it.
#[inline(always)]
fn process() -> Option<u64> {
    let inode = u64::from(setting!(MoveSettings, namespace_inode) as u32);
    if inode == 0 {
        return Some(bpf_get_current_pid_tgid() >> 32);
    }
    let (device, mut ids) =
        (setting!(MoveSettings, namespace_device), bpf_pidns_info { pid: 0, tgid: 0 });
    let size = size_of::<bpf_pidns_info>() as u32;
    // SAFETY: `ids` has that size.
    let error = unsafe { bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size) };
    (error == 0).then_some(ids.tgid.into())
}

/// The record is reserved first, so that no process is stopped without the agent hearing of it.
#[inline(always)]
fn stop(moved: Move) {
    // Another tracer's breakpoints can be in any process.
    let is_foreign = setting!(MoveSettings, signals_all) == 0
        && bpf_get_current_uid_gid() as u32 != setting!(MoveSettings, user) as u32;
    if is_foreign || moved.process == setting!(MoveSettings, agent) {
        return;
    }
    let ring = core::ptr::from_ref(&MOVES).cast_mut().cast();
    // SAFETY: the map is a ring buffer, and the record has room for a `Move`.
    unsafe {
        let record = bpf_ringbuf_reserve(ring, size_of::<Move>() as u64, 0);
        if record.is_null() {
            return;
        }
        record.cast::<Move>().write(moved);
        // Another thread of the process could take the signal late, while this one ran on.
        if matches!(bpf_send_signal_thread(SIGSTOP), 0 | EBUSY) {
            bpf_ringbuf_submit(record, 0);
        } else {
            bpf_ringbuf_discard(record, 0);
        }
    }
}
