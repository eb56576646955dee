//! Writes the calls that are kept to their ring.

use core::{cell::Cell, ptr};

use agent_common::threads::{
    self, CallStack, DetailKernel as _, FetchSource, FrameIndex, KEPT_IN_A_SECOND, KeptCall,
    NO_TASK, Shaped as _, SlowDetail, ThreadFrame, ThreadKernel as _, ThreadRecord, ThreadSettings,
};
use aya_ebpf::{
    bindings::{BPF_F_USER_STACK, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, RingBuf},
    helpers::generated::{
        bpf_get_current_comm, bpf_get_current_task_btf, bpf_get_task_stack, bpf_ringbuf_reserve,
        bpf_ringbuf_submit,
    },
    macros::btf_map,
};

use crate::{
    filter,
    kernel::{Kernel, erased},
};

const WORD: usize = size_of::<u64>();

#[btf_map]
static KEPT: RingBuf<(), 4096> = RingBuf::new();
/// The second that is running, and how many calls above a threshold have been kept in it.
#[btf_map]
static KEPT_RATE: Array<[Cell<u64>; 2], 1> = Array::new();

#[inline(always)]
pub fn drawn(
    host: &Kernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    epoch: u64,
    lot: u64,
) -> bool {
    write::<()>(host, thread, frame, epoch, lot, |_| {})
}

#[inline(always)]
pub fn slow(
    host: &Kernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    index: FrameIndex,
    epoch: u64,
) -> bool {
    let (Some(detail), Some(waits)) = (host.of_frame(index), host.waits(thread.id.get())) else {
        return false;
    };
    if setting!(ThreadSettings, slowest) == 0 && is_too_soon(host) {
        return false;
    }
    write(host, thread, frame, epoch, 0, |to: *mut SlowDetail| {
        // SAFETY: it points into the reserved record, and each copy is between values of one layout.
        unsafe {
            (*to).ids = if host.interrupt() == 0 { filter::ids() } else { NO_TASK };
            (*to).cgroup = host.of_task(FetchSource::CGROUP);
            bpf_get_current_comm((&raw mut (*to).comm).cast(), size_of_val(&(*to).comm) as u32);
            copy(erased(&detail.registers).cast(), &raw mut (*to).arguments);
            copy(erased(&detail.key).cast(), &raw mut (*to).key);
            (*to).result = thread.result().unwrap_or(0);
            (*to).has_result = thread.result().is_some().into();
            (*to).returns_to = frame.key().returns_to();
            unwind(&raw mut (*to).stack);
            let is_known = waits.has_longest_since(frame.began(host));
            (*to).block_began = waits.longest_began.get();
            (*to).block_lasted = waits.longest_lasted.get() * u64::from(is_known);
            let stack = &waits.stacks[waits.longest_stack.get() as usize % 2];
            copy(stack.as_ptr(), &raw mut (*to).block_stack);
        }
    })
}

#[inline(always)]
fn is_too_soon(host: &Kernel) -> bool {
    let Some([second, kept]) = KEPT_RATE.get(0) else { return true };
    let now = host.now() / 1_000_000_000;
    if second.replace(now) != now {
        kept.set(0);
    }
    host.add(kept, 1);
    kept.get() > KEPT_IN_A_SECOND
}

/// Writes a [`KeptCall`], then the `More` that `fill` gives, and then the call's lanes.
#[inline(always)]
fn write<More>(
    host: &Kernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    epoch: u64,
    lot: u64,
    fill: impl FnOnce(*mut More),
) -> bool {
    let lanes = host.shape().lanes();
    let bytes = size_of::<KeptCall>() + size_of::<More>() + lanes * WORD;
    // SAFETY: the record has room for all three, and is submitted on the only path that has one.
    unsafe {
        let call = bpf_ringbuf_reserve(erased(&KEPT), bytes as u64, 0).cast::<KeptCall>();
        if call.is_null() {
            return false;
        }
        let (began, slot, cpu) = (frame.began(host), frame.slot.get(), frame.cpu());
        call.write(KeptCall { began, lot, epoch, slot, cpu });
        let more = call.add(1).cast::<More>();
        fill(more);
        for lane in 0..lanes {
            more.add(1).cast::<u64>().add(lane).write(threads::spent(thread, frame, lane)[0]);
        }
        bpf_ringbuf_submit(call.cast(), BPF_RB_NO_WAKEUP.into());
    }
    true
}

/// Follows the running thread's frames. The helper fills what is left with zeros, even if it fails.
///
/// # Safety
///
/// `into` must be valid for writes.
#[inline(always)]
pub unsafe fn unwind(into: *mut CallStack) {
    const BYTES: u32 = size_of::<CallStack>() as u32 / 2;
    // SAFETY: each half has that size.
    unsafe {
        if setting!(ThreadSettings, has_btf) == 0 {
            ((*into).kernel[0], (*into).user[0]) = (0, 0);
            return;
        }
        let task = bpf_get_current_task_btf();
        bpf_get_task_stack(task, (&raw mut (*into).kernel).cast(), BYTES, 0);
        bpf_get_task_stack(task, (&raw mut (*into).user).cast(), BYTES, BPF_F_USER_STACK.into());
    }
}

/// Copies word by word, where `memcpy` would go byte by byte.
///
/// # Safety
///
/// Both must be valid and aligned for words.
#[inline(always)]
unsafe fn copy<T>(from: *const T, to: *mut T) {
    for word in 0..size_of::<T>() / WORD {
        // SAFETY: the word lies within both.
        unsafe { ptr::write_volatile(to.cast::<u64>().add(word), *from.cast::<u64>().add(word)) };
    }
}
