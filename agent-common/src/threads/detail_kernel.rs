//! What the probes need from the kernel to look at single calls.
//!
//! They do so only with the feature `details`. Even a branch that is never taken would change how
//! the code of other runs is laid out.

use core::cell::Cell;

use super::{
    ARGUMENTS, CallDetail, CallStack, Caller, Fetch, FetchSource, FrameIndex, KeyCells, Shortlist,
    Shortlists, StackId, Test, ThreadFrame, ThreadRecord, ThreadTotals, ThreadWaits,
};
use crate::Tuning;

/// A field of [`super::ThreadSettings`].
macro_rules! setting {
    ($host:expr, $field:ident) => {
        $crate::threads::DetailKernel::setting::<
            { core::mem::offset_of!($crate::threads::ThreadSettings, $field) as u32 },
        >($host.details()) as usize
    };
}
pub(super) use setting;

/// A call as its entry probe sees it.
pub trait CallEntry {
    fn caller(&self) -> Caller;
    /// Stores at least the arguments that the run needs.
    fn arguments(&self, into: &[Cell<u64>; ARGUMENTS + 1]);
}

/// Looks for the lowest value of a shortlist. It is plain data, as a [`super::VacancySearch`] is.
pub struct FloorSearch<'a> {
    pub(super) list: &'a Shortlist,
    pub(super) lowest: Cell<u64>,
}

/// The tests supply a model.
pub trait DetailKernel {
    fn setting<const OFFSET: u32>(&self) -> u64;

    fn of_frame(&self, index: FrameIndex) -> Option<&CallDetail>;
    fn of_thread(&self, id: StackId) -> Option<&CallDetail>;
    /// The running system call, which is the only kind of span that has arguments.
    fn system_call(&self) -> impl CallEntry;
    fn system_call_result(&self) -> u64;

    fn fetch(&self, slot: u32, index: usize) -> Option<&Fetch>;
    fn test(&self, slot: u32, index: usize) -> Option<&Test>;
    /// Runs [`super::fetch_step`] for each fetch.
    fn fetch_all(&self, detail: &CallDetail);
    /// Runs [`super::test_step`] until it returns false.
    fn test_all(&self, detail: &CallDetail);
    /// The running task's process, thread or cgroup.
    fn of_task(&self, source: FetchSource) -> u64;
    fn comm(&self, into: &[Cell<u64>; super::COMM_WORDS]);
    /// These two return whether the memory could be read. `into` is zero before.
    fn load(&self, address: u64, in_kernel: bool, bytes: usize, into: &Cell<u64>) -> bool;
    fn load_string(
        &self,
        address: u64,
        in_kernel: bool,
        into: &[Cell<u64>; super::STRING_WORDS],
    ) -> bool;

    fn row(&self, key: &KeyCells) -> Option<&ThreadTotals>;
    /// Adds a zeroed row for the detail's key. `None` if the map is full.
    fn add_row(&self, detail: &CallDetail) -> Option<&ThreadTotals>;

    fn shortlists(&self, slot: u32) -> Option<&Shortlists>;
    /// This CPU's tuning for the event by which calls are ranked.
    fn ranking(&self) -> Option<&Tuning>;
    /// Whether the calls that begin on a CPU are reported.
    fn reports(&self, cpu: u32) -> bool;
    /// Runs [`super::consider`], which most calls never get to.
    fn consider(&self, thread: &ThreadRecord, frame: &ThreadFrame, index: FrameIndex);
    /// Runs [`FloorSearch::step`] for each index below `length`.
    fn find_floor(&self, search: &FloorSearch<'_>, length: usize);
    /// Hands a call to the agent, and returns whether there was room. See [`super::KeptCall`].
    fn keep_drawn(&self, thread: &ThreadRecord, frame: &ThreadFrame, epoch: u64, lot: u64) -> bool;
    fn keep_slow(
        &self,
        thread: &ThreadRecord,
        frame: &ThreadFrame,
        index: FrameIndex,
        epoch: u64,
    ) -> bool;

    fn waits(&self, id: StackId) -> Option<&ThreadWaits>;
    fn unwind(&self, into: &Cell<CallStack>);
    /// Charges the budget with work that no calibration covers.
    fn spend(&self, nanoseconds: u64);
}
