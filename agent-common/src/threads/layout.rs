//! The maps of the accounting by thread.

use core::cell::Cell;

use super::{FrameKey, Shape, Sighting, shape::Lanes, spans::Passage, sweep::Sweep};
use crate::{Features, Odds, interrupts::InterruptNesting};

/// How many threads can be inside targets at once, and how many goroutines or coroutines.
pub const MAX_THREADS: u32 = 4096;
pub const MAX_COROUTINES: u32 = 16_384;
/// How many calls can be nested in other calls at once, over all threads.
pub const MAX_NESTED_CALLS: u32 = 16_384;
/// The most targets, including calibration's. A power of two, since the verifier follows a mask
/// better than a comparison.
pub const MAX_SLOTS: usize = 1024;
pub const MAX_CGROUPS: u32 = 16;

/// The address of a thread's `task_struct`. Unlike its id, it tells the idle threads apart.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "user", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct TaskPointer(pub u64);

impl TaskPointer {
    /// The size of the filter's cache of threads that it admits.
    pub const BINS: u32 = 1 << 12;

    /// The pseudo-task that owns a CPU's calls at an interrupt level. No real address is so low.
    #[inline]
    pub fn of_interrupt(cpu: u32, level: InterruptNesting) -> Self {
        Self((u64::from(cpu) << 2 | level.0) << 6)
    }

    #[inline]
    pub fn bin(self) -> u32 {
        self.scatter(Self::BINS)
    }

    /// Hashes the task to a number below `bound`.
    #[inline]
    pub(super) fn scatter(self, bound: u32) -> u32 {
        below(bound, ((self.0 >> 6) as u32).wrapping_mul(0x61c8_8647))
    }
}

/// Scales a random `u32` to `0..bound`.
#[inline]
pub(super) fn below(bound: u32, random: u32) -> u32 {
    ((u64::from(random) * u64::from(bound)) >> u32::BITS) as u32
}

/// A position in the array of threads' records.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "user", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct StackId(pub u32);

/// An index into the array of frames: 0 is unused, then come threads' outermost, then nested ones.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FrameIndex(pub u16);

impl FrameIndex {
    pub const NONE: Self = Self(0);

    /// The length of the array of frames, for `stacks` thread records.
    pub const fn count(stacks: u32) -> u32 {
        1 + stacks + MAX_NESTED_CALLS
    }
}

impl StackId {
    /// The length of the array for `threads` records. A fifth stays free, to keep searches short.
    pub const fn count(threads: u32) -> u32 {
        threads + threads / 4
    }
}

const _: () = assert!(FrameIndex::count(StackId::count(MAX_COROUTINES)) <= u16::MAX as u32);

shared! {
    /// The settings of the probes that account by thread.
    pub struct ThreadSettings {
        /// Must come first, so that its offsets are the same in both accountings' settings.
        pub features: Features,
        /// This field and the next four describe the [`Shape`].
        pub timed: u32,
        pub wall: u32,
        pub instructions: u32,
        pub first_of_probes: u32,
        pub lanes: u32,
        /// How many slots are real targets'. The rest are for calibration.
        pub targets: u32,
        /// The number of all slots. `stacks` is the number of thread records.
        pub slots: u32,
        pub stacks: u32,
        /// The union of the [`super::Role`] bits of the run's uprobes.
        pub roles: u32,
        /// `--debug-probes` logs the entries and exits of the slots below this.
        pub log: u32,
        /// Non-zero if the probes may read the kernel's memory.
        pub peek: u32,
        /// Non-zero if a uprobe's cookie holds a row, not a slot: see [`super::Site::index`].
        pub by_row: u32,
        /// Non-zero if the probes record threads' user registers: see [`Sighting`].
        pub sights: u32,
        /// Always zero, which the compiler does not know.
        pub never: u32,
        /// The filter: non-zero to admit only listed ids, or only the descendants of a launcher.
        pub by_id: u32,
        pub by_descent: u32,
        /// If not zero, a thread must also be in one of this many cgroups.
        pub cgroups: u32,
        /// Non-zero if the descendants of listed processes are admitted too.
        pub tree: u32,
        /// The agent's PID namespace, in which it knows tasks. Zero for the host's.
        pub namespace_device: u32,
        pub namespace_inode: u32,
        /// How many bits a user address has, below any PAC signature.
        pub address_bits: u32,
        /// For a span's probe in the kernel: its [`super::PointIndex`], and the hooks of its [`super::Site`].
        pub point: u32,
        pub hook: u32,
        pub return_hook: u32,
        /// Non-zero if totals are split into rows, if the caller is in their keys, and if calls are
        /// counted only as they end.
        pub has_rows: u32,
        pub by_caller: u32,
        pub defers: u32,
        /// How many [`super::Fetch`]es and [`super::Test`]s each target has.
        pub fetches: u32,
        pub tests: u32,
        /// A bit for each fetch that is part of a row's key, and for each argument that is needed.
        pub key_fetches: u32,
        pub arguments: u32,
        /// How many words all values take, and how many bytes a row's key.
        pub value_words: u32,
        pub key_bytes: u32,
        /// Non-zero if slow calls are kept: the `slowest` few, or with 0 all above the floor.
        pub keeps_calls: u32,
        pub slowest: u32,
        /// The lanes of wall time, and of the event by which calls are ranked.
        pub wall_lane: u32,
        pub ranked_lane: u32,
        /// Non-zero if the kernel has BTF, without which a task's registers and stack are hidden.
        pub has_btf: u32,
    }

    /// The runs of the probe on the context switch, on one CPU.
    pub struct Switches {
        pub all: u64,
        /// How often a thread that is inside a target left the CPU.
        pub accounted: u64,
        /// How often `prev` was not the previous switch's `next`, which is kept in `last`.
        pub missed: u64,
        pub last: TaskPointer,
        /// The nanoseconds that keeping slow calls and their stacks has taken.
        pub on_slow_calls: u64,
    }

    /// The hash key of a record that a task's address does not point to: that of a displaced task,
    /// or of a parked stack, which no thread runs at present.
    pub struct RecordOwner {
        /// The address of the task, the goroutine or the `ucontext_t`.
        pub address: u64,
        /// The process id for a parked stack, and 0 for a task.
        pub process: u64,
    }

    /// A place on a thread's stack of frames. The outermost has depth 1, and a span has 0.
    pub struct CallKey {
        pub stack: StackId,
        pub depth: u32,
    }

    /// Selects the threads whose calls of a target are counted.
    pub struct Gate {
        value: u32,
    }

    /// How a thread is related to the agent.
    pub struct Kinship {
        value: u32,
    }

    /// A process or thread that the filter admits.
    pub struct TaskId {
        value: u64,
    }

    pub struct EdgeKind {
        value: u32,
    }

    /// A moment at which a window's thread starts or stops running inside its target.
    pub struct Edge {
        /// In `CLOCK_MONOTONIC` nanoseconds.
        pub time: u64,
        pub key: CallKey,
        /// Where the call's entry probe fired, which shows where user code is loaded.
        pub entry: u64,
        pub process: u32,
        pub thread: u32,
        pub cpu: u32,
        pub slot: u32,
        pub kind: EdgeKind,
        pub odds: Odds,
    }
}

impl Gate {
    pub const CLOSED: Self = Self { value: 0 };
    pub const ALL: Self = Self { value: 1 };
    pub const FILTERED: Self = Self { value: 2 };
    pub const AGENT: Self = Self { value: 3 };
}

impl Kinship {
    /// One of the agent's own threads.
    pub const AGENT: Self = Self { value: 0 };
    /// A child of the agent that has not called exec yet.
    pub const FORKED: Self = Self { value: 1 };
    /// The command, or a descendant of it.
    pub const COMMAND: Self = Self { value: 2 };
}

impl TaskId {
    pub fn process(id: u32) -> Self {
        Self { value: u64::from(id) << 32 }
    }

    pub fn thread(id: u32) -> Self {
        Self { value: id.into() }
    }
}

impl EdgeKind {
    pub const NONE: Self = Self { value: 0 };
    /// A call that was chosen to log its window begins.
    pub const OPEN: Self = Self { value: 1 };
    /// A recursive call begins that was not chosen, and so is a hole in its outer call's window.
    pub const HOLE: Self = Self { value: 2 };
    /// An `OPEN` or `HOLE` call returns (`CLOSE`) or is lost (`DROP`).
    pub const CLOSE: Self = Self { value: 3 };
    pub const DROP: Self = Self { value: 4 };
    /// The thread is switched out (`LEAVE`) or in (`RESUME`).
    pub const LEAVE: Self = Self { value: 5 };
    pub const RESUME: Self = Self { value: 6 };
}

/// A thread that is inside a target. The record is given back when its last frame or span goes, and is not
/// cleared: only differences between its lanes' values count.
#[repr(C)]
#[derive(Default)]
pub struct ThreadRecord {
    /// The [`TaskPointer`] that owns the record, or [`Self::VACANT`] or [`Self::PARKED`].
    pub(super) owner: Cell<u64>,
    /// How many tasks hash to this record, but have their records elsewhere.
    pub(super) displaced: Cell<u64>,
    /// The thread's process and thread ids, if windows are logged.
    pub ids: Cell<u64>,
    /// Zero while one of its probes runs, so that a probe in an interrupt keeps out.
    pub(super) free: Cell<u64>,
    /// Counts switches both out and in, so it is odd while the thread is switched out.
    pub(super) switches: Cell<u64>,
    /// The value of `switches` when the running probe first read the counters.
    pub(super) switches_at_pause: Cell<u64>,
    /// Counts failed reads and missed context switches. Each invalidates every open frame.
    pub(super) faults: Cell<u64>,
    /// How many of its frames log edges.
    pub(super) windows: Cell<u64>,
    pub(super) depth: Cell<u64>,
    pub id: Cell<StackId>,
    /// The CPU whose counters the lanes' offsets apply to.
    pub(super) cpu: Cell<u32>,
    pub(super) top: Cell<FrameIndex>,
    /// The first of the thread's open spans. They are linked by their frames' `below` and `outer`.
    pub(super) spans: Cell<FrameIndex>,
    pub(super) sweep: Sweep,
    pub(super) passage: Passage,
    /// The user registers at the last switch out, switch of stacks, or request by the agent.
    pub(super) sighting: Cell<Sighting>,
    /// Where the thread was just before it loaded its stack pointer, until it has done so.
    pub(super) before_load: Cell<Position>,
    /// What the running exit probe's call returns, if `has_result` is not 0.
    result: Cell<u64>,
    has_result: Cell<u64>,
    pub(super) lanes: Lanes<ThreadLane>,
}

/// A thread's program counter and stack pointer in user mode.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub pc: u64,
    pub stack: u64,
}

/// For each target, a thread's innermost frame. A map's value has only the slots that are in use.
pub type Innermost = [Cell<FrameIndex>; MAX_SLOTS];

#[repr(C)]
#[derive(Default)]
pub(super) struct ThreadLane {
    /// Added to the CPU's counter, this gives the thread's. In a lane of interrupts, it is the
    /// CPU's counter at the start of the last interrupt.
    pub offset: Cell<u64>,
    /// The thread's counter, as the running probe read it.
    pub now: Cell<u64>,
    /// The sum of all that was charged to any target's `self`.
    pub charged: Cell<u64>,
}

/// What a call's entry leaves for its exit.
#[repr(C)]
#[derive(Default)]
pub struct ThreadFrame {
    /// Non-zero while a nested call uses the frame.
    pub(super) owner: Cell<u64>,
    pub slot: Cell<u32>,
    /// The CPU on which the call began, and in whose totals it is counted.
    pub(super) cpu: Cell<u32>,
    pub window: Cell<EdgeKind>,
    pub odds: Cell<Odds>,
    pub(super) frame_key: Cell<FrameKey>,
    /// The stack word at the key, if the site is [`super::Role::SEALED`].
    pub(super) seal: Cell<u64>,
    /// The next frame down. `outer` is the next one down of the same target.
    pub(super) below: Cell<FrameIndex>,
    pub(super) outer: Cell<FrameIndex>,
    /// Zero for a call that was not drawn, and has a frame only for the sake of outer calls.
    pub(super) is_drawn: Cell<u8>,
    /// Non-zero once a frame has been pushed on this one. Until then its lanes have only `start`.
    pub(super) has_inner: Cell<u8>,
    /// Non-zero once the call, and so those below at its key, passed a [`super::Role::JUMP`].
    pub(super) has_left: Cell<u8>,
    pub(super) skipped: Cell<u8>,
    pub(super) depth: Cell<u64>,
    /// The depth of the first frame at this key. Tail calls put more on top.
    pub(super) first_at_mark: Cell<u64>,
    /// Counts this call, and the recursive calls in it that could not be charged by themselves.
    pub(super) calls: Cell<u64>,
    /// The thread's `switches` and `faults` at the call's entry.
    pub(super) switches: Cell<u64>,
    pub(super) faults: Cell<u64>,
    pub(super) lanes: Lanes<FrameLane>,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct FrameLane {
    pub start: Cell<u64>,
    /// The thread's `charged` at the call's entry.
    pub charged: Cell<u64>,
    /// What inner calls of the same target have been charged.
    pub recursed: Cell<u64>,
}

impl ThreadRecord {
    /// The process and thread ids at the last sighting, or 0.
    #[cfg(feature = "user")]
    pub fn sighted_ids(&self) -> u64 {
        self.sighting.get().ids
    }

    /// The two values of `owner` that are not a task. `owner` is a record's first word.
    pub const VACANT: u64 = 0;
    pub const PARKED: u64 = 1;

    pub fn size(shape: Shape) -> usize {
        shape.size_of::<Self, ThreadLane>()
    }

    #[inline(always)]
    pub fn set_result(&self, result: u64, is_known: bool) {
        self.result.set(result);
        self.has_result.set(is_known.into());
    }

    #[inline(always)]
    pub fn result(&self) -> Option<u64> {
        (self.has_result.get() != 0).then(|| self.result.get())
    }
}

impl ThreadFrame {
    /// The byte offset of `faults`. Changing that field makes the call count as lost.
    pub const FAULTS_AT: usize = core::mem::offset_of!(Self, faults);

    pub fn size(shape: Shape) -> usize {
        shape.size_of::<Self, FrameLane>()
    }

    #[inline(always)]
    pub fn cpu(&self) -> u32 {
        self.cpu.get()
    }

    #[inline(always)]
    pub fn key(&self) -> FrameKey {
        self.frame_key.get()
    }
}

/// The calls of one target that began on one CPU. Every field only grows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadCalls<Word = u64> {
    pub entries: Word,
    /// Calls that returned. `lost` ones were abandoned, could not be read or had no room, and
    /// `unframed` ones were not drawn and needed no frame. The other entries are in flight.
    pub exits: Word,
    pub lost: Word,
    pub unframed: Word,
    /// Calls that are in the sums. Other ended calls are `passed_over` (not drawn) or `unobserved`.
    pub observed: Word,
    pub passed_over: Word,
    pub unobserved: Word,
    /// Recursive calls that got no frame, and are measured as a part of their outer call.
    pub folded: Word,
    /// Calls for which the lack of a frame has made some figure wrong or unknown.
    pub crowded_out: Word,
    /// Calls that began inside a call with a frame. For `nested`, that call is another target's.
    pub inner: Word,
    pub nested: Word,
    /// Calls in the kernel during which the thread left the CPU. Only then can it have met a
    /// skipped exit and a skipped entry in turn: see [`crate::Vetting`].
    pub switched: Word,
    /// Lost calls that had left by a jump, and returned to where no probe was.
    pub unfollowed: Word,
    /// Exits in the kernel that found no frame, unless calls are being passed over.
    pub unmatched: Word,
    /// Runs of a probe that neither pushed nor popped a frame, other than `unframed` entries.
    pub idle_probes: Word,
    /// Calls that `--filter` has left out only at their exit, and those that it could not judge.
    pub rejected: Word,
    pub undecided: Word,
}

/// All that the probes keep of one target on one CPU.
#[repr(C)]
#[derive(Default)]
pub struct ThreadTotals {
    pub(super) countdown: Cell<u64>,
    pub calls: ThreadCalls<Cell<u64>>,
    /// For each of [`Shape::summed_lanes`], the sums of `total` and of `self`.
    pub sums: Lanes<[Cell<u64>; 2]>,
}

impl ThreadTotals {
    /// Where `calls` is, in bytes. The sums follow it.
    pub const CALLS_AT: usize = core::mem::offset_of!(Self, calls);

    pub fn size(shape: Shape) -> usize {
        core::mem::offset_of!(Self, sums) + shape.summed_lanes() * size_of::<[u64; 2]>()
    }
}

#[cfg(feature = "user")]
#[expect(unsafe_code, reason = "bytemuck derives nothing for a generic type")]
mod user {
    // SAFETY: it is `repr(C)`, and all `u64`.
    unsafe impl bytemuck::Zeroable for super::ThreadCalls {}
    // SAFETY: as above.
    unsafe impl bytemuck::Pod for super::ThreadCalls {}
}
