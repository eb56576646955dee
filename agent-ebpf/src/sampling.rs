//! Decides which of a target's calls are measured.

use agent_common::{Features, SampleRng};
use aya_ebpf::{
    btf_maps::{Array, PerCpuArray},
    macros::btf_map,
};

/// Each target's sampling period: one call in N is measured.
#[btf_map]
static EVERY: Array<u32, 1> = Array::new();
/// The state of each CPU's random number generator. Unlike the kernel's, it can be seeded.
#[btf_map]
static RANDOM: PerCpuArray<u64, 1> = PerCpuArray::new();

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: a probe that interrupts another here can only make a number come twice.
    RANDOM.get_ptr_mut(0).map_or(0, |state| agent_common::next_random(unsafe { &mut *state }))
}

/// A closure that gives a target's slot, so that a constant slot need not be kept in a register.
pub struct Target<F>(pub F);

impl<F: Fn() -> u32> SampleRng for Target<F> {
    #[inline(always)]
    fn every(&self) -> u32 {
        EVERY.get(self.0()).copied().unwrap_or(1)
    }

    #[inline(always)]
    fn is_steered(&self) -> bool {
        setting!(Features, steered) != 0
    }

    #[inline(always)]
    fn random(&self) -> u32 {
        random()
    }
}
