//! Keeps the distribution of one event over a target's calls.

use core::{cell::Cell, ptr};

use agent_common::{BUCKETS, Buckets, Features, Tuning, bucket_of};
use aya_ebpf::{
    btf_maps::PerCpuArray, helpers::generated::bpf_map_lookup_percpu_elem, macros::btf_map,
};

use crate::read;

#[btf_map]
static HISTOGRAMS: PerCpuArray<Buckets, 1> = PerCpuArray::new();

/// This CPU's tuning, or `None` if the run has no histogram.
#[inline(always)]
pub fn tuning() -> Option<&'static Tuning> {
    if setting!(Features, histogram) == 0 { None } else { read::tuning() }
}

#[inline(always)]
pub fn record(slot: u32, cpu: u32, value: u64, add: impl Fn(&Cell<u64>, u64)) {
    let (map, key) = (ptr::from_ref(&HISTOGRAMS).cast_mut().cast(), (&raw const slot).cast());
    // SAFETY: the key is the map's, and a `Cell` has the layout of what it holds.
    let histogram =
        unsafe { bpf_map_lookup_percpu_elem(map, key, cpu).cast::<Buckets<Cell<u64>>>().as_ref() };
    // Opaque, so that the verifier sees the bound on the very register that is the index.
    let bucket = core::hint::black_box(bucket_of(value));
    if let Some(Buckets { largest, buckets }) = histogram.filter(|_| bucket < BUCKETS) {
        add(&buckets[bucket][0], 1);
        add(&buckets[bucket][1], value);
        if value > largest.get() {
            largest.set(value);
        }
    }
}
