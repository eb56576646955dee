//! Keeps interrupts out of the calls in which they land, for both accountings.
//!
//! Probes on the kernel's tracepoints read the counters around each handler, but only if a call is
//! open below it. The way into and out of an interrupt has no tracepoint. It is calibrated, and added.

use core::{
    cell::Cell,
    ops::Range,
    sync::atomic::{Ordering, compiler_fence},
};

use crate::{MAX_EVENTS, add, is_count};

/// A softirq or a hardirq. A hardirq can interrupt a softirq, but neither nests in its own kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterruptKind {
    Soft,
    Hard,
}

/// A bit for each [`InterruptKind`] of interrupt that a CPU is in.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InterruptNesting(pub u64);

impl InterruptNesting {
    pub const TASK: Self = Self(0);
}

/// What one interrupt has done to each counter.
pub type Amounts<Word = Cell<u64>> = [Amount<Word>; MAX_EVENTS];

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Amount<Word = Cell<u64>> {
    pub start: Word,
    pub added: Word,
}

/// Reads a counter and the matching `correction`, which each interrupt changes. An interrupt during
/// the read is in the count only if the count is above `start`, the counter as the interrupt began.
#[inline(always)]
pub(crate) fn read_corrected<T>(
    read: impl FnOnce() -> T,
    count: impl FnOnce(&T) -> u64,
    correction: impl Fn() -> u64,
    start: impl FnOnce() -> u64,
) -> (T, u64) {
    let before = correction();
    compiler_fence(Ordering::SeqCst);
    let reading = read();
    compiler_fence(Ordering::SeqCst);
    let mut suits = correction();
    if suits != before {
        core::hint::cold_path();
        if count(&reading) <= start() {
            suits = before;
        }
    }
    (reading, suits)
}

/// What the probes on interrupts need from the kernel. The tests supply a model.
pub trait Counters {
    fn events(&self) -> Range<usize>;
    /// Reads this CPU's counter for an event. [`is_count`] tells a count from an error.
    fn read(&self, event: usize) -> u64;
    fn now(&self) -> u64;
    fn tuning(&self) -> Option<&InterruptTuning>;
    /// Whether calls log their windows, from which the agent then cuts each [`HandlerRun`].
    fn has_windows(&self) -> bool {
        false
    }
    fn log(&self, _kind: InterruptKind, _start: u64, _end: u64) {}
}

/// What the probes on interrupts need from an accounting.
pub trait Interrupted: Counters {
    /// Whether a hardirq is taken out of all calls below it, even with a softirq in between.
    const SEES_THROUGH: bool;

    /// Whether the code that runs at a level is inside a call that is being measured.
    fn has_calls(&self, level: InterruptNesting) -> bool;
    fn take_out(&self, level: InterruptNesting, amounts: &Amounts);
    /// Whether [`Self::add_time`] is to be told how long each handler inside a call has taken.
    fn wants_time(&self) -> bool {
        false
    }
    fn add_time(&self, _level: InterruptNesting, _nanoseconds: u64) {}
}

shared! {
    /// When a handler ran inside a call, in `CLOCK_MONOTONIC` nanoseconds. It shares the ring of the
    /// call windows, and its size tells it from their records.
    pub struct HandlerRun {
        pub start: u64,
        pub end: u64,
        pub cpu: u32,
        /// An [`InterruptKind`].
        pub kind: u32,
    }

    pub struct InterruptTuning {
        /// A bit for each counter that interrupts are taken out of.
        pub counters: u32,
        /// For calibration: non-zero to measure interrupts outside calls too, and to time them.
        pub measures_all: u16,
        pub is_timed: u16,
        /// For each [`InterruptKind`] and counter, what an interrupt costs outside the two readings.
        pub outside: [[u64; MAX_EVENTS]; 2],
    }
}

/// One CPU's interrupt state. The agent reads it as plain words.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Interrupts<Word = Cell<u64>> {
    level: Word,
    /// By [`InterruptKind`].
    pub handlers: [Handlers<Word>; 2],
}

/// The handlers of one kind of interrupt. The public fields only grow.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Handlers<Word = Cell<u64>> {
    pub runs: Word,
    pub measured: Word,
    /// The counts spent in measured handlers. `time` has their nanoseconds, if they are timed.
    pub spent: [Word; MAX_EVENTS],
    pub time: Word,
    /// This field and those below describe the handler that is running.
    is_measured: Word,
    began: Word,
    amounts: Amounts<Word>,
}

/// Stands for a counter that was not read. It fails [`is_count`].
const UNREAD: u64 = u64::MAX;

impl Interrupts {
    #[inline(always)]
    pub fn level(&self) -> InterruptNesting {
        InterruptNesting(self.level.get())
    }

    /// The serial number of the innermost handler that is running, or 0 if none is.
    #[inline(always)]
    pub fn running(&self) -> u64 {
        match self.level() {
            InterruptNesting::TASK => 0,
            level if level.0 & InterruptKind::Hard.bit() == 0 => self.handlers[0].runs.get(),
            _ => self.handlers[1].runs.get(),
        }
    }

    #[inline(always)]
    pub fn begin(&self, host: &impl Interrupted, kind: InterruptKind) -> Option<()> {
        let (below, own) = (self.level(), &self.handlers[kind as usize]);
        // Some tracepoints lie within others.
        if below.0 & kind.bit() != 0 {
            return None;
        }
        self.level.set(below.0 | kind.bit());
        add(&own.runs, 1);
        let tuning = host.tuning()?;
        let is_measured = host.has_calls(below) || tuning.measures_all != 0;
        own.is_measured.set(is_measured.into());
        if is_measured {
            if host.has_windows() || host.wants_time() || tuning.is_timed != 0 {
                own.began.set(host.now());
            }
            for event in host.events() {
                own.amounts[event].start.set(read(host, tuning, event));
            }
        }
        Some(())
    }

    #[inline(always)]
    pub fn end<H: Interrupted>(&self, host: &H, kind: InterruptKind) {
        let (below, own) =
            (InterruptNesting(self.level.get() & !kind.bit()), &self.handlers[kind as usize]);
        if own.is_measured.replace(0) != 0
            && let Some(tuning) = host.tuning()
        {
            if host.has_windows() && tuning.measures_all == 0 {
                host.log(kind, own.began.get(), host.now());
            }
            // Without a branch, which the verifier would follow each way for each event.
            for event in host.events() {
                let (now, start) = (read(host, tuning, event), own.amounts[event].start.get());
                own.amounts[event]
                    .added
                    .set(now.wrapping_sub(start) * u64::from(is_count(now | start)));
            }
            if tuning.is_timed != 0 {
                add(&own.time, host.now().wrapping_sub(own.began.get()));
            }
            if host.wants_time() {
                host.add_time(below, host.now().wrapping_sub(own.began.get()));
            }
            add(&own.measured, 1);
            for event in host.events() {
                let spent = own.amounts[event].added.get();
                add(&own.spent[event], spent);
                // A counter that has not moved is off the PMU, or does not count such things.
                let has_moved = spent.wrapping_neg() >> (u64::BITS - 1);
                add(
                    &own.amounts[event].added,
                    tuning.outside[kind as usize][event].wrapping_mul(has_moved),
                );
            }
            host.take_out(below, &own.amounts);
            let soft = &self.handlers[InterruptKind::Soft as usize];
            if H::SEES_THROUGH && kind == InterruptKind::Hard && soft.is_measured.get() != 0 {
                for event in
                    host.events().filter(|&event| is_count(soft.amounts[event].start.get()))
                {
                    add(&soft.amounts[event].start, own.amounts[event].added.get());
                }
            }
        }
        self.level.set(below.0);
    }
}

impl InterruptKind {
    #[inline(always)]
    fn bit(self) -> u64 {
        1 << self as u64
    }
}

#[inline(always)]
fn read(host: &impl Counters, tuning: &InterruptTuning, event: usize) -> u64 {
    if tuning.counters >> event & 1 == 0 { UNREAD } else { host.read(event) }
}

#[cfg(feature = "user")]
#[expect(unsafe_code, reason = "bytemuck derives nothing for a generic type")]
mod user {
    // SAFETY: it is `repr(C)`, and all `u64`.
    unsafe impl bytemuck::Zeroable for super::Interrupts<u64> {}
    // SAFETY: as above.
    unsafe impl bytemuck::Pod for super::Interrupts<u64> {}
}

#[test]
fn an_interrupt_during_a_read_is_taken_off_only_if_the_count_holds_it() {
    // It takes the counter from 100 to 150.
    for (count, suits) in [(98, 0), (152, 50)] {
        let correction = Cell::new(0);
        let read = || (correction.set(50), count).1;
        assert_eq!(read_corrected(read, |&it| it, || correction.get(), || 100), (count, suits));
    }
}
