//! Tells a call that is still running from one that `longjmp` or an exception has left.

use super::FrameKey;

/// A thread's registers in user code, as they were when a probe last noted them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "user", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Sighting {
    /// The thread's process and thread ids.
    pub ids: u64,
    pub pc: u64,
    pub stack: u64,
    /// arm64's link register. It is 0 on x86, where a call pushes its return address.
    pub link: u64,
    /// The register in which Go keeps the goroutine.
    pub goroutine: u64,
}

/// The offset of `stack.hi`, the top of the stack, in Go's `g` struct.
pub const GO_STACK_TOP: u64 = 8;
const GO_DEPTH_BITS: u32 = 24;
const WORD: u64 = 8;
/// An arm64 function saves its return address anywhere in its frame, which is seldom larger.
const LARGEST_FRAME: u64 = 64 << 10;

/// A stand-in for the stack pointer. Go moves a stack to grow it, but goroutine and depth stay.
#[inline(always)]
pub fn go_position(goroutine: u64, depth: u64) -> u64 {
    (goroutine << GO_DEPTH_BITS).wrapping_sub(depth)
}

impl Sighting {
    /// Whether the thread is below the call's key, and still has the call's return address.
    ///
    /// `any_word` tests the words of the thread's memory from one address to another.
    pub fn is_inside(
        self,
        frame_key: FrameKey,
        any_word: impl Fn(core::ops::Range<u64>, &mut dyn FnMut(u64) -> bool) -> bool,
    ) -> bool {
        let mut at = frame_key.stack;
        let depth = go_position(self.goroutine, at);
        if depth >> GO_DEPTH_BITS == 0 {
            let top = self.goroutine.wrapping_add(GO_STACK_TOP);
            any_word(top..top.wrapping_add(WORD), &mut |top| {
                at = top.wrapping_sub(depth);
                true
            });
        }
        let mut is_return = |word| FrameKey::user(frame_key.stack, word) == frame_key;
        if self.stack > at {
            false
        } else if self.link == 0 {
            any_word(at..at.wrapping_add(WORD), &mut is_return)
        } else {
            let frame = self.stack.max(at.saturating_sub(LARGEST_FRAME))..at;
            is_return(self.link) || any_word(frame, &mut is_return)
        }
    }
}
