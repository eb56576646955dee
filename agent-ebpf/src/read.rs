//! Reads this CPU's perf counters.

use core::mem::transmute;

use agent_common::{Features, Tuning};
use aya_ebpf::{
    bindings::bpf_func_id::BPF_FUNC_get_smp_processor_id,
    btf_maps::{PerCpuArray, PerfEventArray},
    helpers::generated::bpf_perf_event_read,
    macros::btf_map,
};

#[btf_map]
pub static COUNTERS: PerfEventArray = PerfEventArray::new();
#[btf_map]
static TUNING: PerCpuArray<Tuning, 1> = PerCpuArray::new();

#[inline(always)]
pub fn cpu() -> u32 {
    wide_cpu() as u32
}

/// The CPU's number as a `u64`. Widening the result of aya's binding would cost two instructions.
#[inline(always)]
pub fn wide_cpu() -> u64 {
    // SAFETY: a helper is called by its number, and this one sets all of its result's register.
    unsafe { transmute::<usize, extern "C" fn() -> u64>(BPF_FUNC_get_smp_processor_id as usize)() }
}

/// Where this CPU's counter for an event is in [`COUNTERS`].
#[inline(always)]
pub fn index_of(event: usize) -> u64 {
    wide_cpu() * setting!(Features, events) + event as u64
}

/// Reads this CPU's counter for an event. [`agent_common::is_count`] tells a count from an error.
#[inline(always)]
pub fn count(event: usize) -> u64 {
    let map = core::ptr::from_ref(&COUNTERS).cast_mut().cast();
    // SAFETY: the map is a perf event array, and the helper checks the index.
    unsafe { bpf_perf_event_read(map, index_of(event)) }
}

#[inline(always)]
pub fn tuning() -> Option<&'static Tuning> {
    TUNING.get(0)
}
