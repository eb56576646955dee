//! The accounting by CPU, which pairs each exit with its own entry.
//!
//! A call is known by an address on its stack, so calls may overlap and end in any order, and a
//! skipped probe does not shift the pairing as it would with a depth counter.
//!
//! One risk is left. The kernel skips a probe that is already running on the CPU. If call A loses
//! its exit, and a later call B at the same address loses its entry, B's exit finds A's frame.
//! But A's exit was skipped because another call, at another address, was in its exit probe. So
//! when the previous exit had this exit's address, the pair is *certain*. Other pairs are summed
//! apart as *doubtful*, and the agent, which can read the kernel's count of skips, decides.
//!
//! Counters are read last at entry and first at exit, so that a call reads the same whichever path
//! the probes took.

use core::{
    cell::Cell,
    mem::{MaybeUninit, offset_of},
    ops::Range,
    sync::atomic::{Ordering, compiler_fence},
};

use crate::{
    MAX_EVENTS, Odds, Sum, Totals, Tuning,
    interrupts::{Amounts, read_corrected},
    is_count,
    sampling::counts_down,
    square,
};

/// How many calls a CPU can have in flight. A call beyond that evicts another.
const CAPACITY: usize = 8;

/// What the accounting by CPU needs from the kernel. The tests supply a model.
pub trait Core {
    fn events(&self) -> usize;
    fn is_sampled(&self) -> bool;
    /// Whether a call is measured: see [`crate::draws`].
    fn draws(&self, countdown: &Cell<u64>) -> bool;
    fn has_windows(&self) -> bool;
    fn is_rotating(&self) -> bool;
    /// A bit for each counter of the group that is on the PMU, when groups take turns.
    fn turn(&self) -> u32;
    /// Reads this CPU's counter for an event. [`is_count`] tells a count from an error.
    fn read(&self, event: usize) -> u64;
    /// Decides whether a call logs its window, and gives its start and the odds that it had.
    fn open_window(&self) -> Option<(u64, Odds)>;
    fn close_window(&self, start: u64, odds: Odds);
    /// This CPU's tuning, or `None` if the run has no histogram.
    fn histogram(&self) -> Option<&Tuning>;
    fn record(&self, value: u64);
}

/// An address on a call's stack that is the same at entry and at exit.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameId(pub u64);

impl FrameId {
    const FREE: Self = Self(0);
}

/// Which counters a call's entry has read: a mask from [`Core::turn`], or one of the constants.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Start(u64);

impl Start {
    // No turn has the high bits, and arm64 loads these in one instruction.
    const PASSED_OVER: Self = Self(!0);
    const UNREADABLE: Self = Self(!1);
}

/// All that the probes know of one target on one CPU, so that each needs one look-up.
///
/// A frame is an index into each array. A probe can be interrupted only by the other of its pair.
#[repr(C)]
#[derive(Default)]
pub struct Calls {
    last_exit: FrameId,
    /// Non-zero if any frame but the first may be open. Only the entry probe writes it.
    crowded: u64,
    countdown: Cell<u64>,
    exits: u64,
    ids: [FrameId; CAPACITY],
    starts: [Start; CAPACITY],
    windows: [OpenWindow; CAPACITY],
    pub totals: Totals,
    /// A map's value has only the columns in use.
    pub columns: [Column; MAX_EVENTS],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct OpenWindow {
    /// 0 if the call was not chosen to log one.
    start: u64,
    odds: Odds,
    exits_at_entry: u32,
}

shared! {
    /// One event's sums and entry readings, for one target on one CPU.
    pub struct Column {
        pub certain: Sum,
        pub doubtful: Sum,
        /// What interrupts have added to the counter during calls, and is taken off each reading.
        pub interrupts: u64,
        /// The counter's value at the start of the last interrupt.
        last_interrupt: u64,
        at_entry: [u64; CAPACITY],
    }
}

/// Runs a block for each event whose turn it is. It is unrolled, so that every offset is a constant.
macro_rules! each_event {
    ($core:ident, $turn:ident, |$event:ident| $body:block) => {
        each_event!($core, $turn, $event, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($core:ident, $turn:ident, $event:ident, $body:block, $($index:literal)*) => {
        'events: {$(
            let $event: usize = $index;
            if $event >= $core.events() {
                break 'events;
            }
            if !$core.is_rotating() || $turn & (1 << $event) != 0 $body
        )*}
    };
}

/// Reads a word that an interrupt's probe can change at any moment.
#[inline(always)]
#[expect(unsafe_code, reason = "the compiler takes what is behind a reference to be constant")]
fn shared_word(word: &u64) -> u64 {
    // SAFETY: it comes from a reference.
    unsafe { core::ptr::from_ref(word).read_volatile() }
}

impl Column {
    /// Returns the raw count, and the count less what interrupts have added.
    #[inline(always)]
    fn read(&self, core: &impl Core, event: usize) -> (u64, u64) {
        let (count, interrupts) = read_corrected(
            || core.read(event),
            |&count| count,
            || shared_word(&self.interrupts),
            || shared_word(&self.last_interrupt),
        );
        (count, count.wrapping_sub(interrupts))
    }
}

impl Calls {
    /// Where `totals` is, in bytes. The columns follow it.
    pub const TOTALS_AT: usize = offset_of!(Self, totals);

    pub fn size(events: usize) -> usize {
        offset_of!(Self, columns) + events * size_of::<Column>()
    }

    /// The fast path of [`Self::enter`] with a fixed sampling period, for a call that is not
    /// sampled and finds no other in flight. Returns whether the fast path applied.
    #[inline(always)]
    pub fn pass_entry(&mut self, id: FrameId) -> bool {
        let passes = self.is_empty() && counts_down(&self.countdown);
        if passes {
            self.totals.entries += 1;
            (self.ids[0], self.starts[0]) = (id, Start::PASSED_OVER);
        }
        passes
    }

    /// The matching fast path of [`Self::exit`], for runs without windows.
    #[inline(always)]
    pub fn pass_exit(&mut self, id: FrameId) -> bool {
        let passes = self.starts[0] == Start::PASSED_OVER && self.ids[0] == id;
        if passes {
            self.last_exit = id;
            self.totals.passed_over += 1;
            compiler_fence(Ordering::SeqCst);
            self.ids[0] = FrameId::FREE;
        }
        passes
    }

    /// Whether a call is open whose counters have been read.
    #[inline(always)]
    pub fn is_measuring(&self) -> bool {
        let is_read = |frame: usize| {
            self.ids[frame] != FrameId::FREE && self.starts[frame] != Start::PASSED_OVER
        };
        is_read(0) || self.crowded != 0 && (1..CAPACITY).any(is_read)
    }

    /// Takes the counts of an interrupt that has just ended out of the calls being measured.
    #[inline(always)]
    pub fn take_out(&mut self, events: Range<usize>, amounts: &Amounts) {
        if self.is_measuring() {
            for event in events {
                let column = &mut self.columns[event];
                column.interrupts = column.interrupts.wrapping_add(amounts[event].added.get());
                column.last_interrupt = amounts[event].start.get();
            }
        }
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.ids[0].0 | self.crowded == 0
    }

    #[inline(always)]
    pub fn enter(&mut self, core: &impl Core, id: FrameId) {
        self.totals.entries += 1;
        // The usual case gets code of its own, in which the frame's place is a constant.
        if self.is_empty() {
            self.open(core, 0, id);
        } else {
            let frame = self.make_room(id);
            self.open(core, frame, id);
        }
    }

    #[inline(always)]
    fn open(&mut self, core: &impl Core, frame: usize, id: FrameId) {
        self.ids[frame] = id;
        if core.is_sampled() && !core.draws(&self.countdown) {
            self.starts[frame] = Start::PASSED_OVER;
            return;
        }
        if core.has_windows() {
            let (start, odds) = core.open_window().unwrap_or_default();
            self.windows[frame] = OpenWindow { start, odds, exits_at_entry: self.exits as u32 };
        }
        let turn = if core.is_rotating() { core.turn().into() } else { 0 };
        self.starts[frame] = Start(turn);
        each_event!(core, turn, |event| {
            let (count, own) = self.columns[event].read(core, event);
            if !is_count(count) {
                self.starts[frame] = Start::UNREADABLE;
                return;
            }
            self.columns[event].at_entry[frame] = own;
        });
    }

    #[inline(always)]
    pub fn exit(&mut self, core: &impl Core, id: FrameId) {
        if core.is_sampled() && self.pass_exit(id) {
            self.exits += 1;
            return;
        }
        let turn = if core.is_rotating() { core.turn().into() } else { 0 };
        // Zeroing this would be charged to the target.
        let mut end = [const { MaybeUninit::uninit() }; MAX_EVENTS];
        let end = read_all(core, turn, &self.columns, &mut end);
        if self.last_exit == id && self.ids[0] == id {
            self.note_exit(core, id);
            self.close(core, 0, true, turn, end);
            return;
        }
        let is_certain = self.last_exit == id;
        self.note_exit(core, id);
        match self.find(id) {
            Some(frame) => self.close(core, frame, is_certain, turn, end),
            None => self.totals.unmatched += 1,
        }
    }

    #[inline(always)]
    fn close(
        &mut self,
        core: &impl Core,
        frame: usize,
        is_certain: bool,
        turn: u64,
        end: Option<&End>,
    ) {
        let start = self.starts[frame];
        if let Some(end) = end.filter(|_| start == Start(turn)) {
            self.charge(core, frame, is_certain, turn, end);
        } else if start == Start::UNREADABLE || start == Start(turn) {
            self.totals.read_errors += 1;
        } else {
            self.totals.passed_over += 1;
        }
        if core.has_windows() && start != Start::PASSED_OVER {
            let OpenWindow { start, odds, exits_at_entry } = self.windows[frame];
            // A window around another call would claim that call's samples.
            if start != 0 && exits_at_entry.wrapping_add(1) == self.exits as u32 {
                core.close_window(start, odds);
            }
        }
        // An entry may take the frame as soon as it is free.
        compiler_fence(Ordering::SeqCst);
        self.ids[frame] = FrameId::FREE;
    }

    #[inline(always)]
    fn note_exit(&mut self, core: &impl Core, id: FrameId) {
        self.last_exit = id;
        if core.has_windows() {
            self.exits += 1;
        }
        // From here on, an entry that interrupts us spares this call's frame.
        compiler_fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn charge(&mut self, core: &impl Core, frame: usize, certain: bool, turn: u64, end: &End) {
        *if certain { &mut self.totals.certain } else { &mut self.totals.doubtful } += 1;
        let (histogram, mut value) = (core.histogram(), 0u64);
        each_event!(core, turn, |event| {
            let column = &mut self.columns[event];
            #[expect(unsafe_code, reason = "the buffer is not zeroed")]
            // SAFETY: `read_all` has succeeded for the same events.
            let spent = unsafe { end[event].assume_init() }.wrapping_sub(column.at_entry[frame]);
            let sum = if certain { &mut column.certain } else { &mut column.doubtful };
            sum.count = sum.count.wrapping_add(spent);
            if core.is_sampled() {
                let [low, high] = square(spent);
                sum.squares = [sum.squares[0].wrapping_add(low), sum.squares[1].wrapping_add(high)];
            }
            if histogram.is_some_and(|tuning| tuning.histogram & (1 << event) != 0) {
                value = value.wrapping_add(spent);
            }
        });
        if let Some(tuning) = histogram.filter(|tuning| tuning.histogram != 0) {
            core.record(Tuning::correct(value, tuning.costs[crate::threads::inside_lane(0)]));
        }
    }

    #[inline(always)]
    fn make_room(&mut self, id: FrameId) -> usize {
        let frame = if let Some(stale) = self.find(id) {
            self.totals.abandoned += 1;
            stale
        } else if let Some(free) = self.find(FrameId::FREE) {
            free
        } else {
            self.totals.evicted += 1;
            // The frames take turns, so that stale ones cannot stay for ever.
            let victim = self.totals.evicted as usize % CAPACITY;
            if self.ids[victim] == self.last_exit { (victim + 1) % CAPACITY } else { victim }
        };
        // Without this the compiler reuses `id` below, which the verifier knows as a pointer.
        compiler_fence(Ordering::SeqCst);
        self.crowded = self.ids[1..].iter().fold(frame as u64, |any, id| any | id.0);
        frame
    }

    #[inline(always)]
    fn find(&self, id: FrameId) -> Option<usize> {
        self.ids.iter().position(|&open| open == id)
    }
}

type End = [MaybeUninit<u64>; MAX_EVENTS];

/// Reads the counters of this turn into `end`. Returns `None` if a read fails.
#[inline(always)]
fn read_all<'a>(
    core: &impl Core,
    turn: u64,
    columns: &[Column; MAX_EVENTS],
    end: &'a mut End,
) -> Option<&'a End> {
    each_event!(core, turn, |event| {
        let (count, own) = columns[event].read(core, event);
        is_count(count).then_some(())?;
        end[event].write(own);
    });
    Some(end)
}
