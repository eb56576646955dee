//! What the calls in flight have spent so far, which the agent works out from the threads' records.

use alloc::{collections::BTreeMap, vec, vec::Vec};
use core::{iter, ops::Deref};

use super::{
    FrameIndex, FrameKey, MAX_DEPTH, MAX_SLOTS, SWITCH_LANE, Shape, Shaped, Sighting, StackId,
    ThreadFrame, ThreadRecord,
};

/// The arrays of records and frames, which the probes go on changing.
pub trait ThreadTables {
    fn thread(&self, id: StackId) -> impl Deref<Target = ThreadRecord>;
    fn frame(&self, index: FrameIndex) -> impl Deref<Target = ThreadFrame>;
}

/// Identifies one call. It is unique because one of the lanes in `start` counts the entries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallId {
    stack: StackId,
    frame: FrameIndex,
    start: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct OpenCall {
    pub id: CallId,
    pub slot: u32,
    /// The CPU on which the call began.
    pub cpu: u32,
    pub is_user: bool,
    /// For each lane, what the call would be charged as `total` and as `self` if it ended now.
    pub spent: Vec<[u64; 2]>,
}

/// One thread's calls that are being measured, the innermost first. `now` is the probes' clock.
///
/// A frame that `longjmp` has left behind looks like any other, so `is_inside` is asked about each
/// one in user code.
pub fn open_calls(
    records: &impl ThreadTables,
    (shape, stack): (Shape, StackId),
    now: u64,
    mut is_inside: impl FnMut(Sighting, FrameKey) -> bool,
) -> Vec<OpenCall> {
    let thread = records.thread(stack);
    let (counters, frames) = (counters(&thread, shape, now), frames(records, &thread));
    let later = records.thread(stack);
    // A switch changes the offsets one by one, and another thread may have taken the record.
    if (&later.owner, &later.switches) != (&thread.owner, &thread.switches) {
        return Vec::new();
    }
    // A probe that has the record may still be filling in the top frame.
    let unfinished =
        usize::from(thread.free.get() == 0 && thread.owner.get() != ThreadRecord::PARKED);
    let (mut calls, mut in_open_calls) = (Vec::new(), vec![0u64; shape.lanes()]);
    let mut recursed = BTreeMap::<u32, Vec<u64>>::new();
    for (index, frame) in frames.iter().skip(unfinished) {
        let (id, frame_key) = (CallId::of(stack, *index, frame, shape), frame.frame_key.get());
        let elapsed: Vec<_> =
            counters.iter().zip(&id.start).map(|(now, start)| now.wrapping_sub(*start)).collect();
        // The call began after the thread's record was read.
        let is_newer = shape.events().any(|it| elapsed[shape.of_event(it)].cast_signed() < 0);
        let is_sound = !is_newer && frame.faults == thread.faults && frame.calls.get() != 0;
        let mut sighting = thread.sighting.get();
        // After a tail call that no probe saw return, the link register would still have the address.
        if frame.has_left.get() != 0 {
            sighting.link = sighting.link.min(1);
        }
        if !is_sound || frame_key.is_user() && !is_inside(sighting, frame_key) {
            continue;
        }
        let inner = recursed.insert(frame.slot.get(), elapsed.clone());
        let has_inner = u64::from(frame.has_inner.get());
        let spent = |(lane, in_open_calls): (usize, &mut u64)| {
            let (since, now) = (&frame.lanes[lane], &thread.lanes[lane]);
            let in_recursion = (since.recursed.get() * has_inner)
                .wrapping_add(inner.as_ref().map_or(0, |inner| inner[lane]));
            let in_targets = (now.charged.get().wrapping_sub(since.charged.get()) * has_inner)
                .wrapping_add(*in_open_calls);
            let own = elapsed[lane].wrapping_sub(in_targets);
            *in_open_calls = in_open_calls.wrapping_add(own);
            [elapsed[lane].wrapping_sub(in_recursion), own]
        };
        let spent = in_open_calls.iter_mut().enumerate().map(spent).collect();
        if !shape.is_sampled || frame.is_drawn.get() != 0 {
            let (slot, cpu) = (frame.slot.get(), frame.cpu.get());
            calls.push(OpenCall { id, slot, cpu, is_user: frame_key.is_user(), spent });
        }
    }
    calls
}

/// The positions of one thread's frames of a target, be they those of calls or of a span.
pub fn frames_of(records: &impl ThreadTables, stack: StackId, slot: u32) -> Vec<FrameIndex> {
    let thread = records.thread(stack);
    let read = |index| (index != FrameIndex::NONE).then(|| (index, records.frame(index)));
    let spans = iter::successors(read(thread.spans.get()), |(_, span)| read(span.below.get()));
    let is_own = |frame: &ThreadFrame| frame.slot.get() == slot;
    let spans = spans.take(MAX_SLOTS).filter_map(|(index, span)| is_own(&span).then_some(index));
    let calls = frames(records, &thread).into_iter();
    calls.filter_map(|(index, frame)| is_own(&frame).then_some(index)).chain(spans).collect()
}

impl ThreadRecord {
    /// The CPU that the thread runs on, or `None` while it is switched out or parked.
    pub fn running_on(&self) -> Option<u32> {
        (self.switches.get().is_multiple_of(2) && self.owner.get() != Self::PARKED)
            .then(|| self.cpu.get())
    }
}

impl CallId {
    fn of(stack: StackId, index: FrameIndex, frame: &ThreadFrame, shape: Shape) -> Self {
        let start = frame.lanes[..shape.lanes()].iter().map(|lane| lane.start.get());
        Self { stack, frame: index, start: start.collect() }
    }

    /// Whether the call is still in flight. An exit zeroes `calls` before it adds to any total.
    pub fn is_open(&self, records: &impl ThreadTables, shape: Shape) -> bool {
        let (thread, frame) = (records.thread(self.stack), records.frame(self.frame));
        frame.calls.get() != 0
            && thread.depth.get() >= frame.depth.get()
            && Self::of(self.stack, self.frame, &frame, shape) == *self
    }
}

/// A thread's frames, innermost first. A frame that has just been freed still links to the next.
fn frames<'a, R: ThreadTables>(
    records: &'a R,
    thread: &ThreadRecord,
) -> Vec<(FrameIndex, impl Deref<Target = ThreadFrame> + use<'a, R>)> {
    let read = |index| (index != FrameIndex::NONE).then(|| (index, records.frame(index)));
    let chain = iter::successors(read(thread.top.get()), |(_, frame)| read(frame.below.get()));
    let (own, depths) = (u64::from(thread.id.get().0) + 1, (1..=thread.depth.get()).rev());
    // A frame that another thread has reused links into that thread's frames, so stop there.
    let in_place = depths.zip(chain).map_while(|(depth, (index, frame))| {
        let owner = if depth == 1 { index.0.into() } else { frame.owner.get() };
        let is_own = frame.depth.get() == depth && [own, ThreadRecord::VACANT].contains(&owner);
        is_own.then_some((index, frame))
    });
    in_place.take(MAX_DEPTH as usize).collect()
}

/// The thread's value in each lane.
fn counters(thread: &ThreadRecord, shape: Shape, now: u64) -> Vec<u64> {
    let lanes = &thread.lanes[..shape.lanes()];
    let mut values: Vec<_> = lanes.iter().map(|lane| lane.now.get()).collect();
    let is_switched_out = thread.switches.get() % 2 == 1;
    for event in shape.events() {
        let (first, next) = (shape.of_event(event), shape.of_event(event + 1));
        // The second lane is the probes' own part.
        for lane in (first..next).filter(|&lane| lane != first + 1) {
            if shape.is_wall(event) {
                values[lane] = now.wrapping_add(lanes[lane].offset.get());
            } else if is_switched_out {
                values[lane] = lanes[lane].offset.get();
            }
        }
    }
    values[shape.first_of_probes() + SWITCH_LANE] = thread.switches.get() / 2;
    values
}

/// Copies a map's value, which lacks the lanes that are not in use.
macro_rules! from_words {
    ($($record:ty),*) => {$(
        impl $record {
            /// # Safety
            ///
            /// The probes must have written `words` as a value of this type.
            #[expect(unsafe_code, reason = "bytemuck takes no type that has cells")]
            pub unsafe fn from_words(words: impl Iterator<Item = u64>) -> Self {
                let mut record = Self::default();
                let start = (&raw mut record).cast::<u64>();
                for (index, word) in words.take(size_of::<Self>() / size_of::<u64>()).enumerate() {
                    // SAFETY: the word lies within the record, and no field spans two words.
                    unsafe { start.add(index).write(word) };
                }
                record
            }
        }
    )*};
}

from_words!(ThreadRecord, ThreadFrame);
