//! Splits a target's totals by where its calls return to.
//!
//! A call is counted and charged in its caller's row *in place of* the target's totals, which keep
//! only the calls that got no row. The agent adds the two up, so the parts always make the whole,
//! whenever it reads them.
//!
//! Rows are looked up after a probe's first reading and before its last. So a call reads the same
//! whether its row was there, was added, or did not fit.
//!
//! Probes do this only with the feature `callers`. Even a branch that is never taken would change
//! how the code of the others is laid out.

use super::{Shape, Shaped, ThreadFrame, ThreadKernel, ThreadTotals, layout::FrameLane};

shared! {
    /// Where a call returns to.
    pub struct Caller {
        /// 0 if it cannot be known.
        pub address: u64,
        /// The process that `address` belongs to, or 0 for the kernel.
        pub process: u64,
    }

    /// A row has the layout of [`ThreadTotals`], and like those belongs to the CPU on which its
    /// calls began.
    pub struct RowKey {
        pub caller: Caller,
        pub slot: u32,
        pub cpu: u32,
    }

    /// Tells the agent of a new row, while its process's mappings can still be learnt.
    pub struct NewRow {
        pub key: RowKey,
        /// In `CLOCK_MONOTONIC` nanoseconds.
        pub time: u64,
    }
}

impl Caller {
    pub const UNKNOWN: Self = Self { address: 0, process: 0 };
    /// Marks a call that got no row. It ends in the target's totals even if room is made meanwhile.
    pub(super) const LEFT_OVER: Self = Self { address: 0, process: 1 };

    /// A caller in the kernel. The upper bits of `address` may hold a PAC signature.
    #[inline]
    pub fn kernel(address: u64) -> Self {
        if address == 0 {
            Self::UNKNOWN
        } else {
            Self { address: address | 0xffff << 48, process: 0 }
        }
    }

    #[inline]
    pub fn user(address: u64, process: u32) -> Self {
        if address == 0 { Self::UNKNOWN } else { Self { address, process: process.into() } }
    }

    pub fn is_user(self) -> bool {
        self.process != 0
    }
}

/// Returns the counts that a new call goes into, and the caller to store in its frame.
#[cfg(feature = "callers")]
#[inline(always)]
pub(super) fn place<'a>(
    host: &'a impl ThreadKernel,
    slot: u32,
    caller: Caller,
    of_target: &'a super::ThreadCalls<core::cell::Cell<u64>>,
) -> (&'a super::ThreadCalls<core::cell::Cell<u64>>, Caller) {
    let key = RowKey { caller, slot, cpu: host.cpu() };
    // Calibration pays for the look-up as a target does, but takes no room.
    match host.row(&key).or_else(|| host.is_target(slot).then(|| host.add_row(&key))?) {
        Some(row) => (&row.calls, caller),
        None => (of_target, Caller::LEFT_OVER),
    }
}

/// The totals in which a frame's call was counted: its caller's row, or else its target's.
#[inline(always)]
pub(super) fn totals_of<'a>(
    host: &'a impl ThreadKernel,
    frame: &ThreadFrame,
) -> Option<&'a ThreadTotals> {
    let (slot, cpu) = (frame.slot.get(), frame.cpu.get());
    if cfg!(feature = "callers")
        && let Some(row) = host.row(&RowKey { caller: frame.caller(host.shape()), slot, cpu })
    {
        return Some(row);
    }
    host.totals(slot, cpu)
}

/// The caller is kept in an extra lane, so that frames do not grow in runs without `--by caller`.
impl ThreadFrame {
    pub fn size_with_caller(shape: Shape) -> usize {
        Self::size(shape) + size_of::<FrameLane>()
    }

    #[inline(always)]
    fn caller(&self, shape: impl Shaped) -> Caller {
        let of =
            |lane: &FrameLane| Caller { address: lane.start.get(), process: lane.charged.get() };
        self.lanes.get(shape.lanes()).map_or(Caller::LEFT_OVER, of)
    }

    #[cfg(feature = "callers")]
    #[inline(always)]
    pub(super) fn set_caller(&self, shape: impl Shaped, caller: Caller) {
        if let Some(lane) = self.lanes.get(shape.lanes()) {
            lane.start.set(caller.address);
            lane.charged.set(caller.process);
        }
    }
}
