//! Where a probe sits in the code, and where on the stack it fired.

use super::PointIndex;

/// What a probe knows of the place at which it is attached. It travels as the link's cookie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub slot: u32,
    /// An index among the run's kinds of hook.
    pub hook: u8,
    /// The kind of hook that is counted when the probe fires without beginning or ending a call.
    pub stray_hook: u8,
    /// The kind of a stray return instruction, if the run has one. A call's hook includes one such
    /// trap, and this is taken off again for a call that ends without a trap of its own.
    pub return_hook: u8,
    /// How many of its function's instructions come before an entry. At an early exit, its operand.
    pub skipped: u8,
    pub role: Role,
    pub epilogue: Epilogue,
    /// Where the spans that begin or end here are listed.
    pub point: PointIndex,
}

/// What the probed instruction of an *early exit* has still to restore.
///
/// The kernel cannot probe arm64's `retaa`, so the probe goes on the instruction before it. The stack
/// pointer and the return address of the call's key are then worked out from that instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epilogue(u8);

impl Epilogue {
    /// The exit is no early one.
    pub const NONE: Self = Self(0);
    /// It pops the operand times 16 bytes, which may be none.
    pub const POPS: Self = Self(1);
    /// The same, and it loads the return address from the first or the second word that it pops.
    pub const POPS_LINK_FIRST: Self = Self(2);
    pub const POPS_LINK_SECOND: Self = Self(3);
    /// It pops the operand times 4,096 bytes.
    pub const POPS_PAGES: Self = Self(4);
    /// It pops as many bytes as this register says, as GCC does for large frames.
    pub const POPS_X12: Self = Self(5);
    pub const POPS_X13: Self = Self(6);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role(u16);

bitflags::bitflags! {
    impl Role: u16 {
        const ENTRY = 1;
        const EXIT = 1 << 1;
        /// A call that has begun already can pass this entry: in a loop, or on its way from one
        /// implementation of an IFUNC into another. With `JUMP`, a call that begins here is lost.
        const REPEATS = 1 << 2;
        /// Several targets end here, because one tail-calls another.
        const SHARED = 1 << 3;
        /// The probe fires after the return instruction.
        const RETURNED = 1 << 4;
        /// The code is Go's, whose stacks move.
        const GO = 1 << 5;
        /// The word at the key stays as it is for as long as the call lasts.
        const SEALED = 1 << 6;
        /// A tail call to code that has no probes. Only a return site can end the call after it.
        const JUMP = 1 << 7;
        /// The instruction after a call of a function that may leave by such a jump.
        const RETURN_SITE = 1 << 8;
        const KERNEL = 1 << 9;

        // The thread changes its stack here. These say where the probe finds which stacks.

        /// Go's `mcall` leaves the running goroutine.
        const PARKS_RUNNING = 1 << 10;
        /// Go's scheduler preempts the goroutine of the first argument.
        const PARKS_ARGUMENT = 1 << 11;
        /// Go's `gogo` runs a goroutine.
        const RESUMES_GOROUTINE = 1 << 12;
        /// `swapcontext`
        const SWAPS_CONTEXT = 1 << 13;
        /// `setcontext` and its like, which give no name to the stack that they leave.
        const SETS_CONTEXT = 1 << 14;

        /// An instruction that loads the stack pointer, or the one after it.
        const LOADS_STACK = 1 << 15;
    }
}

impl Role {
    pub const SWITCHES_STACK: Self = Self::PARKS_RUNNING
        .union(Self::PARKS_ARGUMENT)
        .union(Self::RESUMES_GOROUTINE)
        .union(Self::SWAPS_CONTEXT)
        .union(Self::SETS_CONTEXT);
}

impl Site {
    /// The index for a kind of hook that the run does not use.
    pub const NO_HOOK: u8 = 15;

    /// How many values a cookie's slot can have.
    pub const SLOTS: u32 = 1 << 12;

    /// The length of a row in the map of sites. The uprobes of one event share its cookie, but
    /// differ in the low bits of their addresses (and file offsets), which index the event's row.
    pub const ROW: u32 = 4096;

    /// The index, in the map of sites, of the uprobe at `address` whose event has `row`.
    #[inline]
    pub fn index(row: u32, address: u64) -> u32 {
        row.wrapping_mul(Self::ROW) | (address as u32 % Self::ROW)
    }

    pub fn cookie(self) -> u64 {
        let Self { slot, hook, stray_hook, return_hook, skipped, role, epilogue, point } = self;
        let fields: [(u64, u32); 8] = [
            (role.0.into(), 0),
            (hook.into(), 16),
            (stray_hook.into(), 20),
            (return_hook.into(), 24),
            (epilogue.0.into(), 28),
            (skipped.into(), 32),
            (point.0.into(), 40),
            (slot.into(), 52),
        ];
        fields.into_iter().map(|(value, shift)| value << shift).sum()
    }

    #[inline]
    pub fn from_cookie(cookie: u64) -> Self {
        let nibble = |shift: u32| (cookie >> shift) as u8 & 15;
        Self {
            role: Role(cookie as u16),
            hook: nibble(16),
            stray_hook: nibble(20),
            return_hook: nibble(24),
            epilogue: Epilogue(nibble(28)),
            skipped: (cookie >> 32) as u8,
            point: PointIndex((cookie >> 40) as u32 % PointIndex::COUNT),
            slot: (cookie >> 52) as u32,
        }
    }

    /// Whether [`super::pass_point`] has read the counters for the same trap just before.
    #[inline]
    pub(super) fn follows_point(self) -> bool {
        cfg!(feature = "spans") && self.point != PointIndex::NONE
    }
}

/// What tells a call from the others of its thread. It is the same at entry and at exit.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameKey {
    pub stack: u64,
    /// 0 in the kernel, where a return probe has replaced it.
    return_address: u64,
}

impl FrameKey {
    /// Two kernel addresses that are closer than this are on the same stack.
    const KERNEL_STACK_REACH: u64 = 8192;

    #[inline]
    pub fn kernel(stack: u64) -> Self {
        Self { stack, return_address: 0 }
    }

    #[inline]
    pub fn user(stack: u64, return_address: u64) -> Self {
        // The upper bits may hold a PAC signature at one end of a call and not at the other.
        Self { stack, return_address: return_address << 16 | 1 }
    }

    #[inline]
    pub fn is_user(self) -> bool {
        self.return_address != 0
    }

    /// The return address of a key in user code, without any PAC signature.
    #[inline]
    pub fn returns_to(self) -> u64 {
        self.return_address >> 16
    }

    /// Whether a call that began here must be over, now that its thread is at `now`.
    #[inline]
    pub(super) fn is_left(self, now: Self) -> bool {
        if now.is_user() {
            !self.is_user() || self.stack <= now.stack && self != now
        } else {
            (1..Self::KERNEL_STACK_REACH).contains(&now.stack.wrapping_sub(self.stack))
        }
    }
}
