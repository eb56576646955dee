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

mod callers;
mod charge;
mod counters;
mod layout;
mod probe;
mod shape;
mod site;
mod stack;
mod sweep;

use core::cell::Cell;

pub use callers::{Caller, NewRow, RowKey};
pub use counters::{switch_in, switch_out};
pub use layout::{
    CallKey, Edge, EdgeKind, Gate, Kinship, MAX_CALLS, MAX_CGROUPS, MAX_SLOTS, MAX_THREADS,
    Switches, Task, TaskId, Thread, ThreadCalls, ThreadFrame, ThreadSettings, ThreadTotals,
};
pub use probe::{bury, enter, exit};
pub use shape::{MAX_HOOKS, MAX_PROBE_LANES, SWITCH_LANE, Shape, inside_lane, outside_lane};
pub use site::{Mark, Role, Site};
pub use stack::MAX_DEPTH;
pub use sweep::Sweep;

use crate::{Odds, Reading, Tuning};

/// What the accounting needs from the kernel. The tests supply a model.
pub trait Host {
    fn shape(&self) -> Shape;
    fn cpu(&self) -> u32;
    /// This CPU's counter for an event, if its count [`crate::is_count`].
    fn read(&self, event: usize) -> Reading;
    /// A clock that all CPUs share.
    fn now(&self) -> u64;

    /// The word on the kernel's stack at a mark.
    fn peek(&self, mark: Mark) -> u64;

    fn thread(&self, task: Task) -> Option<&Thread>;
    /// A zeroed record, if there is room.
    fn add_thread(&self, task: Task) -> Option<&Thread>;
    fn remove_thread(&self, task: Task);
    fn frame(&self, key: CallKey) -> Option<&ThreadFrame>;
    /// A zeroed frame, if there is room.
    fn add_frame(&self, key: CallKey) -> Option<&ThreadFrame>;
    fn remove_frame(&self, key: CallKey);

    /// The other slots are calibration's.
    fn is_target(&self, slot: u32) -> bool;
    /// Whether the running thread's calls of a target are counted.
    fn admits(&self, slot: u32) -> bool;
    /// Whether some of a target's calls are passed over at present.
    fn is_thinned(&self, slot: u32) -> bool;
    /// Whether a call is measured: see [`crate::draws`].
    fn draws(&self, slot: u32, countdown: &Cell<u64>) -> bool;

    fn totals(&self, slot: u32, cpu: u32) -> Option<&ThreadTotals>;
    fn row(&self, _: &RowKey) -> Option<&ThreadTotals> {
        None
    }
    /// The row, zeroed unless it is there already, if there is room.
    fn add_row(&self, _: &RowKey) -> Option<&ThreadTotals> {
        None
    }
    /// Adds to a total atomically: any probe on any CPU may be doing the same.
    fn add(&self, total: &Cell<u64>, amount: u64);

    /// Nothing if there is no histogram.
    fn histogram(&self) -> Option<&Tuning>;
    fn record(&self, slot: u32, cpu: u32, value: u64);

    /// Decides whether a call logs its window, and gives the odds that it had.
    fn draw_window(&self, slot: u32) -> Option<Odds>;
    fn log(&self, kind: EdgeKind, key: CallKey, thread: &Thread, frame: Option<&ThreadFrame>);

    /// Runs [`Sweep::step`] until it returns false, at most [`MAX_DEPTH`] times.
    fn repeat(&self, sweep: &Sweep<'_>);
}

/// Adds to what only one thread's probes write.
#[inline(always)]
fn add(cell: &Cell<u64>, amount: u64) {
    cell.set(cell.get().wrapping_add(amount));
}
