//! Logs when a random share of the calls ran, so that the agent can give them their SPE records.

use agent_common::{Odds, WINDOW_RING_BYTES};
use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, RingBuf},
    helpers::generated::{bpf_ktime_get_ns, bpf_ringbuf_query},
    macros::btf_map,
};

/// The agent lowers a target's odds as its call rate rises.
#[btf_map]
static ODDS: Array<Odds, 1> = Array::new();
/// Untyped, because libbpf refuses a ring buffer whose values have a size.
#[btf_map]
static WINDOWS: RingBuf<(), 4096> = RingBuf::new();

/// Decides whether a call logs its window, and if so returns the odds that it had.
#[inline]
pub fn draw(slot: u32) -> Option<Odds> {
    let &odds = ODDS.get(slot).filter(|&&odds| odds != Odds::NEVER)?;
    (crate::sampling::random() <= odds.threshold && has_room()).then_some(odds)
}

#[inline]
pub fn log<T>(record: T) {
    // A full ring only lowers the share of calls with a window, which the agent measures.
    let _ = WINDOWS.output_untyped::<T>(record, BPF_RB_NO_WAKEUP.into());
}

/// Takes no lock, so a burst of calls stops contending for the ring once that is nearly full.
#[inline]
pub fn has_room() -> bool {
    let ring = core::ptr::from_ref(&WINDOWS).cast_mut().cast();
    // SAFETY: the map is a ring buffer.
    let used = unsafe { bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) };
    used < u64::from(WINDOW_RING_BYTES / 16 * 15)
}

#[inline]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}
