//! Accounting for calls that belong to a thread, and so may sleep, move, nest and recurse.
//!
//! Counters belong to a CPU. A thread that is inside a target keeps an offset for each, which the
//! context switch adjusts so that counter plus offset moves only while the thread runs. Each call
//! has a frame on the thread's own stack of frames, and is charged when it returns:
//!
//! ```text
//!  f [-------------------------------]    f's total: all of its time, less that of the inner f
//!         g [-----------------]           g's self:  all of its time, less that of the inner f
//!               f [------]                the inner f is charged by itself
//! ```
//!
//! So recursion is counted once, and yet no call depends on an outer one. That matters because a
//! frame which `longjmp` has left behind looks like an outer call until the stack rises above it.
//!
//! A probe that runs inside another call reads the counters as it starts and as it ends, and the
//! difference goes to a lane of its own. Whatever path it took, what is left for calibration to take
//! out of the outer call is the hook's constant cost.
//!
//! An interrupt counts as a thread of its own, so its calls never lie in those that it has interrupted.

mod charge;
mod coroutines;
mod counters;
#[cfg(feature = "details")]
mod detail_kernel;
mod detail_layout;
mod layout;
#[cfg(feature = "user")]
mod open;
mod probe;
mod records;
#[cfg(feature = "details")]
mod rows;
mod shape;
#[cfg(feature = "details")]
mod shortlist;
mod sighting;
mod site;
mod spans;
mod spent;
mod stack;
mod stack_loads;
mod sweep;
#[cfg(feature = "details")]
mod values;
#[cfg(feature = "details")]
mod waits;

use core::cell::Cell;

pub use coroutines::{StackSwitch, release_parked, switch_stack};
pub use counters::{has_calls, sight, switch_in, switch_out, take_out};
pub use detail_layout::{
    ARGUMENTS, COMM_WORDS, CallDetail, CallStack, Caller, DRAWN_CALLS, Fetch, FetchSource,
    INTERRUPT_COMM, KEPT_IN_A_SECOND, KeptCall, KeyCells, MAX_FETCHES, MAX_SHORTLIST, MAX_TESTS,
    NO_TASK, NewRow, RowKey, STRING_WORDS, Shortlist, Shortlists, SlowDetail, Test, ThreadWaits,
    VALUE_WORDS, Wait,
};
pub use layout::{
    CallKey, Edge, EdgeKind, FrameIndex, Gate, Innermost, Kinship, MAX_CGROUPS, MAX_COROUTINES,
    MAX_SLOTS, MAX_THREADS, Position, RecordOwner, StackId, Switches, TaskId, TaskPointer,
    ThreadCalls, ThreadFrame, ThreadRecord, ThreadSettings, ThreadTotals,
};
#[cfg(feature = "user")]
pub use open::{CallId, OpenCall, ThreadTables, frames_of, open_calls};
pub use probe::{enter, exit, on_thread_exit};
pub use records::VacancySearch;
pub use shape::{
    MAX_HOOKS, MAX_LANES, MAX_PROBE_LANES, SWITCH_LANE, Shape, Shaped, inside_lane, outside_lane,
};
pub use sighting::{GO_STACK_TOP, Sighting, go_position};
pub use site::{Epilogue, FrameKey, Role, Site};
pub use spans::{
    PointIndex, PointKind, SpanAction, SpanPoint, abandon_step, pass_point, point_step,
};
pub use stack::MAX_DEPTH;
pub use stack_loads::{LOAD_REACH, watch_stack};
pub use sweep::sweep_step;
#[cfg(feature = "details")]
pub use {
    detail_kernel::{CallEntry, DetailKernel, FloorSearch},
    shortlist::consider,
    spent::spent,
    values::{fetch_step, test_step},
    waits::{interrupt, wake},
};

use crate::{Odds, Reading, Tuning, add};

/// What the accounting needs from the kernel. The tests supply a model.
pub trait ThreadKernel {
    fn shape(&self) -> impl Shaped;
    fn cpu(&self) -> u32;
    /// Reads this CPU's counter for an event. [`crate::is_count`] tells a count from an error.
    fn read(&self, event: usize) -> Reading;
    /// A clock that all CPUs share.
    fn now(&self) -> u64;

    /// The word on the kernel's stack at a key.
    fn peek(&self, frame_key: FrameKey) -> u64;
    /// [`Self::peek`] at the running entry probe's own key, for which there may be a cheaper way.
    fn seal(&self, frame_key: FrameKey) -> u64 {
        self.peek(frame_key)
    }
    /// Hides a number from the compiler. The verifier needs the very register that was compared to
    /// be the one that is then an index.
    fn opaque(&self, number: usize) -> usize {
        number
    }

    /// The running thread's process and thread ids.
    fn ids(&self) -> u64;
    /// The running thread's user registers, or `None` if the run does not record them.
    fn sighting(&self) -> Option<Sighting>;

    /// The length of the array of threads' records.
    fn stacks(&self) -> u32;
    fn thread(&self, id: StackId) -> Option<&ThreadRecord>;
    fn frame(&self, index: FrameIndex) -> Option<&ThreadFrame>;
    fn innermost(&self, id: StackId, slot: u32) -> Option<&Cell<FrameIndex>>;
    /// This CPU's guess at the running thread's record.
    fn last_found(&self) -> Option<&Cell<StackId>>;
    /// A fully ordered atomic compare-and-swap. Returns whether `word` was `old`.
    fn compare_exchange(&self, word: &Cell<u64>, old: u64, new: u64) -> bool;

    fn held_by(&self, holder: RecordOwner) -> Option<StackId>;
    /// This and [`Self::remove_holder`] return whether the map update succeeded.
    fn add_holder(&self, holder: RecordOwner, id: StackId) -> bool;
    fn remove_holder(&self, holder: RecordOwner) -> bool;

    /// Whether a slot is a real target's. The other slots are for calibration.
    fn is_target(&self, slot: u32) -> bool;
    /// Whether the running thread's calls of a target are counted.
    fn admits(&self, slot: u32) -> bool;
    /// Whether a target's sampling period is above 1 at present.
    fn is_thinned(&self, slot: u32) -> bool;
    /// Whether a call is measured: see [`crate::draws`].
    fn draws(&self, slot: u32, countdown: &Cell<u64>) -> bool;

    fn totals(&self, slot: u32, cpu: u32) -> Option<&ThreadTotals>;
    #[cfg(feature = "details")]
    fn details(&self) -> &impl DetailKernel;
    /// Adds to a total atomically: any probe on any CPU may be doing the same.
    fn add(&self, total: &Cell<u64>, amount: u64);

    /// This CPU's tuning, or `None` if the run has no histogram.
    fn histogram(&self) -> Option<&Tuning>;
    fn record(&self, slot: u32, cpu: u32, value: u64);

    /// Decides whether a call logs its window, and gives the odds that it had.
    fn draw_window(&self, slot: u32) -> Option<Odds>;
    fn log(&self, kind: EdgeKind, key: CallKey, thread: &ThreadRecord, frame: Option<&ThreadFrame>);

    /// Runs [`sweep_step`] until it returns false, at most [`MAX_DEPTH`] times.
    fn sweep<const CLOSES: bool>(&self, thread: &ThreadRecord);
    /// Runs [`VacancySearch::step`] until it returns false, at most [`VacancySearch::TRIES`] times.
    fn search(&self, search: &VacancySearch);

    fn point(&self, index: PointIndex) -> Option<&SpanPoint>;
    /// Runs [`point_step`] with 0, 1 and so on, until it returns false.
    fn pass(&self, thread: &ThreadRecord);
    /// Runs [`abandon_step`] until it returns false.
    fn abandon_spans(&self, thread: &ThreadRecord);
    /// A number that differs between two interrupts of one kind on this CPU, and is 0 outside any.
    fn interrupt(&self) -> u64;
}
