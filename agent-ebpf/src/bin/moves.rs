//! Holds a thread that a breakpoint is about to mislead or kill, until the guard is its tracer.
//!
//! | Hook | Sees |
//! |---|---|
//! | `uprobe_munmap` | probed code that is replaced with other memory |
//! | `uprobe_mmap`, then `uprobe_write_opcode` | a breakpoint going into a mapping that is only read |
//! | `signal_generate` | a breakpoint being hit that the kernel does not know |
//! | `get_signal` | the thread's last moment before its signal, where it waits |

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::needless_pass_by_value, reason = "aya hands a program its context by value")]
#![expect(clippy::inline_always, reason = "a BPF function takes five arguments and returns one")]
#![expect(unsafe_code, reason = "probes work through the kernel's helpers and pointers")]

#[macro_use]
#[path = "../setting.rs"]
mod setting;

#[path = "../namespace.rs"]
mod namespace;
#[path = "../prelude.rs"]
mod prelude;

use core::{ffi::c_void, ptr};

use agent_common::moves::{
    Hold, InodeQuery, Move, MoveSettings, ProbedFile, Stage, Syscall, VM_EXEC,
};
use aya_ebpf::{
    EbpfContext,
    btf_maps::{Array, HashMap, RingBuf},
    helpers::{
        bpf_get_current_uid_gid, bpf_probe_read_kernel,
        generated::{
            bpf_get_current_task, bpf_get_current_task_btf, bpf_loop, bpf_ringbuf_discard,
            bpf_ringbuf_output, bpf_ringbuf_reserve, bpf_ringbuf_submit, bpf_send_signal_thread,
            bpf_task_pt_regs,
        },
    },
    macros::{btf_map, fentry, kprobe, raw_tracepoint},
    programs::{FEntryContext, ProbeContext, RawTracePointContext},
};
use prelude::IS_X86;

const SIGTRAP: u32 = 5;
const SIGSTOP: u32 = 19;
const NO_SYSCALL: u32 = u32::MAX;

/// The most iterations that `bpf_loop` allows, of a few nanoseconds each. The guard needs well
/// under a millisecond, unless a hypervisor has taken its CPU away.
const LONGEST_WAIT: u32 = 1 << 23;
/// Enough iterations for the interrupt that wakes the guard to arrive. If the guard is woken on
/// this CPU, it then runs before the long wait.
const WAKING: u32 = 1 << 10;

/// Indices into `struct pt_regs`.
mod index {
    use super::IS_X86;

    pub const FIRST_ARGUMENT: usize = if IS_X86 { 14 } else { 0 };
    pub const PC: usize = if IS_X86 { 16 } else { 32 };
    pub const SYSCALL: usize = if IS_X86 { 15 } else { 35 };
    pub const SYSCALL_ARGUMENTS: [usize; 5] =
        if IS_X86 { [14, 13, 12, 7, 9] } else { [34, 1, 2, 3, 4] };
}

#[btf_map]
static QUERY: Array<InodeQuery, 1> = Array::new();
/// The probed files, by the address of their inodes. The guard sizes the map.
#[btf_map]
static FILES: HashMap<u64, ProbedFile, 1> = HashMap::new();
/// How many mappings have been made to read probed files.
#[btf_map]
static READS: Array<u64, 1> = Array::new();
#[btf_map]
static STAGES: Array<u64, { Stage::PLACES as usize }> = Array::new();
/// A `Hold` for each waiting thread. `MOVES` has the reasons, which the guard reads once it stops.
#[btf_map]
static HOLDS: RingBuf<(), { 64 << 10 }> = RingBuf::new();
#[btf_map]
static MOVES: RingBuf<(), { 256 << 10 }> = RingBuf::new();

/// Defines both kinds of program for a kernel function. An fentry needs no helper to read the
/// kernel's memory, which lockdown would forbid.
macro_rules! hook {
    ($fentry:ident, $kprobe:ident, $watch:expr) => {
        #[fentry]
        fn $fentry(ctx: FEntryContext) -> u32 {
            // SAFETY: the verifier checks each read against the kernel's types.
            let read = |address: u64| unsafe { (address as *const u64).read_volatile() };
            ($watch)(Mapping { address: ctx.arg(0), read });
            0
        }

        #[kprobe]
        fn $kprobe(ctx: ProbeContext) -> u32 {
            // SAFETY: the context is a `struct pt_regs`.
            let address = unsafe { ctx.as_ptr().cast::<u64>().add(index::FIRST_ARGUMENT).read() };
            // SAFETY: the helper checks the address.
            let read = |at: u64| unsafe { bpf_probe_read_kernel(at as *const u64) }.unwrap_or(0);
            ($watch)(Mapping { address, read });
            0
        }
    };
}

hook!(spe_unmap_fentry, spe_unmap_kprobe, unmapping);
hook!(spe_map_fentry, spe_map_kprobe, mapping);
hook!(spe_patch_fentry, spe_patch_kprobe, |_| patching());
hook!(spe_wait_fentry, spe_wait_kprobe, |_| signalled());

#[raw_tracepoint(tracepoint = "signal_generate")]
fn spe_trap(ctx: RawTracePointContext) -> u32 {
    // SAFETY: the helper has no preconditions.
    if ctx.arg::<u32>(0) == SIGTRAP && ctx.arg::<u64>(2) == unsafe { bpf_get_current_task() } {
        trapping();
    }
    0
}

/// A `struct vm_area_struct`, and the means to read the kernel's memory.
struct Mapping<R> {
    address: u64,
    read: R,
}

macro_rules! member {
    ($mapping:expr, $name:ident) => {
        member!($mapping, $mapping.address, $name)
    };
    ($mapping:expr, $of:expr, $name:ident) => {
        ($mapping.read)($of.wrapping_add(setting!(MoveSettings, $name)))
    };
}

impl<R: Fn(u64) -> u64> Mapping<R> {
    #[inline(always)]
    fn inode(&self) -> u64 {
        member!(self, member!(self, vm_file), f_inode)
    }

    #[inline(always)]
    fn offset(&self) -> u64 {
        member!(self, vm_pgoff) << setting!(MoveSettings, page_shift)
    }
}

#[inline(always)]
fn unmapping(mapping: Mapping<impl Fn(u64) -> u64>) -> Option<()> {
    // Only a mapping that has had pages of its own can have had a breakpoint.
    if member!(mapping, anon_vma) == 0 {
        return None;
    }
    let (code, inode) = (member!(mapping, vm_start)..member!(mapping, vm_end), mapping.inode());
    // SAFETY: the guard reads it only after its own call has come here.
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
    let offset = mapping.offset().wrapping_add(part.start.wrapping_sub(code.start));
    let length = part.end.wrapping_sub(part.start);
    if file.may_have_uprobes(offset, length) {
        let (current, file) = (Current::get()?, file.index as u32);
        current.stop(Move { thread: current.thread, file, address: part.start, offset, length });
    }
    Some(())
}

/// Notes a probed file being mapped for reading. Only [`patching`] shows if it gets breakpoints.
#[inline(always)]
fn mapping(mapping: Mapping<impl Fn(u64) -> u64>) -> Option<()> {
    // SAFETY: no entry is ever removed.
    let file = unsafe { FILES.get(mapping.inode()) }?;
    let length = member!(mapping, vm_end).wrapping_sub(member!(mapping, vm_start));
    let ((syscall, arguments), current) = (syscall()?, Current::get()?);
    if syscall.maps_to_read(arguments, member!(mapping, vm_flags))
        && file.may_have_uprobes(mapping.offset(), length)
    {
        // SAFETY: the agent only asks whether it has changed, so a race does no harm.
        unsafe { *READS.get_ptr_mut(0)? += 1 };
        if !current.is(Stage::Held) {
            current.set(Stage::Reading.of(current.thread));
        }
    } else if current.is(Stage::Reading) {
        current.set(0);
    }
    Some(())
}

#[inline(always)]
fn patching() -> Option<()> {
    let current = Current::get().filter(|current| current.is(Stage::Reading))?;
    let thread = current.thread;
    current.stop(Move { thread, file: Move::READ, address: 0, offset: 0, length: 0 });
    Some(())
}

#[inline(always)]
fn trapping() -> Option<()> {
    // SAFETY: each index lies within the structure.
    let (pc, syscall) = unsafe {
        (
            registers().add(index::PC).read_volatile(),
            registers().add(index::SYSCALL).cast::<u32>().read_volatile(),
        )
    };
    let current = Current::get().filter(|current| !current.is(Stage::Spared))?;
    // The breakpoint itself may be gone, through the rescue of another thread. A debugger's
    // breakpoints are its own business.
    if syscall == NO_SYSCALL && !is_traced() {
        current.hold(pc - u64::from(IS_X86), || true);
        wait(WAKING);
    }
    Some(())
}

/// Waits for a tracer, which can cancel the signal. Else the parent sees a stop, or a trap kills.
#[inline(always)]
fn signalled() -> Option<()> {
    Current::ids().filter(|current| current.is(Stage::Held))?.set(0);
    wait(LONGEST_WAIT);
    Some(())
}

#[inline(always)]
fn wait(rounds: u32) {
    // SAFETY: the helper calls its second argument, which uses none of its own.
    unsafe { bpf_loop(rounds, spe_has_tracer as *mut c_void, ptr::null_mut(), 0) };
}

/// Not mangled, since a mangled name would depend on where the standard library was built.
#[unsafe(no_mangle)]
extern "C" fn spe_has_tracer(_round: u64, _context: u64) -> u64 {
    u64::from(is_traced())
}

#[inline(always)]
fn is_traced() -> bool {
    // SAFETY: the verifier checks the read against the kernel's types.
    unsafe {
        let task = bpf_get_current_task_btf() as u64;
        (task.wrapping_add(setting!(MoveSettings, ptrace)) as *const u32).read_volatile() != 0
    }
}

/// The user registers that were saved when the thread entered the kernel.
#[inline(always)]
fn registers() -> *const u64 {
    // SAFETY: the helpers have no preconditions.
    unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as *const u64 }
}

#[inline(always)]
fn syscall() -> Option<(Syscall, [u64; 5])> {
    let registers = registers();
    // SAFETY: each index lies within the structure.
    let register = |index: usize| unsafe { registers.add(index).read_volatile() };
    // SAFETY: as above. On arm64 the number is half a word.
    let number = unsafe { registers.add(index::SYSCALL).cast::<u32>().read_volatile() };
    let syscall = match (IS_X86, number) {
        (true, 9) | (false, 222) => Syscall::Mmap,
        (true, 25) | (false, 216) => Syscall::Mremap,
        (true, 11) | (false, 215) => Syscall::Munmap,
        (true, 30) | (false, 196) => Syscall::Shmat,
        // `execve` and `execveat` map code as data at first.
        (true, 59 | 322) | (false, 221 | 281) => return None,
        _ => Syscall::Other,
    };
    let argument = |number: usize| register(index::SYSCALL_ARGUMENTS[number]);
    Some((syscall, [argument(0), argument(1), argument(2), argument(3), argument(4)]))
}

/// The running thread, as the guard knows it.
#[derive(Clone, Copy)]
struct Current {
    process: u32,
    thread: u32,
}

impl Current {
    /// `None` if the guard could not continue the thread. Others' breakpoints can be anywhere.
    #[inline(always)]
    fn get() -> Option<Self> {
        let is_foreign = setting!(MoveSettings, signals_all) == 0
            && bpf_get_current_uid_gid() as u32 != setting!(MoveSettings, user) as u32;
        Self::ids().filter(|it| !is_foreign && it.process != setting!(MoveSettings, guard) as u32)
    }

    #[inline(always)]
    fn ids() -> Option<Self> {
        let device = setting!(MoveSettings, namespace_device);
        let ids = namespace::ids(device, setting!(MoveSettings, namespace_inode))?;
        Some(Self { process: (ids >> 32) as u32, thread: ids as u32 })
    }

    #[inline(always)]
    fn is(self, stage: Stage) -> bool {
        STAGES.get(Stage::place(self.thread)) == Some(&stage.of(self.thread))
    }

    #[inline(always)]
    fn set(self, value: u64) {
        if let Some(place) = STAGES.get_ptr_mut(Stage::place(self.thread)) {
            // SAFETY: it is one aligned word of the map.
            unsafe { place.write_volatile(value) };
        }
    }

    /// Reports a move and sends `SIGSTOP`: only once, though a call can replace several mappings.
    #[inline(always)]
    fn stop(self, moved: Move) {
        let (ring, size) = (ptr::from_ref(&MOVES).cast_mut().cast(), size_of::<Move>() as u64);
        // SAFETY: the map is a ring buffer, and the record has that size.
        let error =
            unsafe { bpf_ringbuf_output(ring, (&raw const moved).cast_mut().cast(), size, 0) };
        if error == 0 && !self.is(Stage::Held) {
            // Another thread of the process could take the signal late, while this one ran on.
            // SAFETY: the helper has no preconditions.
            self.hold(0, || unsafe { bpf_send_signal_thread(SIGSTOP) } == 0);
        }
    }

    /// The record is reserved first, so that no thread is signalled without the guard hearing of it.
    #[inline(always)]
    fn hold(self, trap: u64, signal: impl Fn() -> bool) {
        let ring = ptr::from_ref(&HOLDS).cast_mut().cast();
        // SAFETY: the map is a ring buffer, and the record has room for a `Hold`.
        unsafe {
            let record = bpf_ringbuf_reserve(ring, size_of::<Hold>() as u64, 0);
            if record.is_null() {
                return;
            }
            record.cast::<Hold>().write(Hold { process: self.process, thread: self.thread, trap });
            if signal() {
                self.set(Stage::Held.of(self.thread));
                bpf_ringbuf_submit(record, 0);
            } else {
                bpf_ringbuf_discard(record, 0);
            }
        }
    }
}
