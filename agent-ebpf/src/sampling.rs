//! Decides which of a target's calls are measured.

use agent_common::{Dice, Features};
use aya_ebpf::{btf_maps::Array, helpers::generated::bpf_get_prandom_u32, macros::btf_map};

/// Each target's N.
#[btf_map]
static EVERY: Array<u32, 1> = Array::new();

/// A way to get a target's slot, which for a constant need not be kept in a register.
pub struct Target<F>(pub F);

impl<F: Fn() -> u32> Dice for Target<F> {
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
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_get_prandom_u32() }
    }
}
