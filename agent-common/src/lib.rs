//! Map layouts and call accounting, shared by the probes and the agent.
//!
//! The probes run this code in the kernel, and the tests run the same code on the host.
//! Internal to spe-agent: nothing here is a stable interface.

#![cfg_attr(not(test), no_std)]
#![expect(clippy::inline_always, reason = "a BPF function takes five arguments and returns one")]

#[cfg(feature = "user")]
extern crate alloc;

/// Declares types that cross the kernel boundary as plain bytes.
macro_rules! shared {
    ($($(#[$meta:meta])* pub struct $name:ident $fields:tt)*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "user", derive(bytemuck::Pod, bytemuck::Zeroable))]
        pub struct $name $fields
    )*};
}

mod buckets;
mod frames;
pub mod interrupts;
mod layout;
pub mod moves;
mod sampling;
mod settle;
pub mod threads;

pub use buckets::{BUCKETS, Buckets, bucket_of, values_of};
pub use frames::{Calls, Column, Core, FrameId};
pub use layout::{
    Features, MAX_EVENTS, NESTED_CALLS, Odds, Path, Reading, SETTING_PLACEHOLDER, Settings, Tuning,
    WINDOW_RING_BYTES, Window, is_count,
};
pub use sampling::{SampleRng, draws, next_random, square, sum_of_squares};
pub use settle::{Settled, Skips, Sum, Totals, Vetting};

/// Adds non-atomically, to a word that no other probe writes meanwhile.
#[inline(always)]
fn add(cell: &core::cell::Cell<u64>, amount: u64) {
    cell.set(cell.get().wrapping_add(amount));
}
