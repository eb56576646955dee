//! A thread's stack of frames.

use core::{
    cell::Cell,
    sync::atomic::{Ordering, compiler_fence},
};

use super::{
    CallKey, EdgeKind, FrameIndex, FrameKey, Role, Shaped, Site, TaskPointer, ThreadCalls,
    ThreadFrame, ThreadKernel, ThreadRecord, ThreadTotals, add,
    charge::{charge, prepare_for_inner},
    records,
    sweep::sweep,
};

/// The most frames that a thread can have. A deeper recursive call is folded into its outer call.
pub const MAX_DEPTH: u32 = u8::MAX as u32;

pub(super) struct Stack<'a, H> {
    pub host: &'a H,
    pub thread: &'a ThreadRecord,
}

/// Counts a call that can get no frame, for lack of room or because it has interrupted a probe.
#[inline(always)]
pub(super) fn refuse(host: &impl ThreadKernel, calls: &ThreadCalls<Cell<u64>>, is_full: bool) {
    #[cfg(feature = "details")]
    if super::rows::has_filter(host) {
        return host.add(&calls.undecided, 1);
    }
    host.add(&calls.entries, 1);
    host.add(&calls.lost, 1);
    host.add(&calls.unobserved, 1);
    host.add(&calls.crowded_out, is_full.into());
}

/// Counts a call that has got a frame, unless it is deferred.
#[inline(always)]
pub(super) fn count_entry(host: &impl ThreadKernel, calls: &ThreadCalls<Cell<u64>>) {
    #[cfg(feature = "details")]
    if super::rows::defers(host) {
        return;
    }
    host.add(&calls.entries, 1);
}

impl<'a, H: ThreadKernel> Stack<'a, H> {
    /// Locks the thread's record. `None` if this probe has interrupted another of the same thread.
    #[inline(always)]
    pub fn claim(host: &'a H, thread: &'a ThreadRecord) -> Option<Self> {
        if thread.free.get() == 0 {
            return None;
        }
        thread.free.set(0);
        compiler_fence(Ordering::SeqCst);
        Some(Self { host, thread })
    }

    /// Unlocks the record for the next probe.
    #[inline(always)]
    pub fn release(&self) {
        compiler_fence(Ordering::SeqCst);
        self.thread.free.set(1);
    }

    /// Frees the thread's record, which must have no frames.
    #[inline(always)]
    pub fn vacate(&self, task: TaskPointer) {
        records::hand_over(self.host, task, self.thread, ThreadRecord::VACANT);
    }

    /// Pops all frames and ends all spans, and counts them as lost.
    #[inline(always)]
    pub fn abandon(&self) {
        let site = Site { return_hook: Site::NO_HOOK, ..Site::default() };
        sweep::<false>(self, site, FrameKey::default(), 0);
        self.abandon_spans();
    }

    #[inline(always)]
    pub fn has_spans(&self) -> bool {
        cfg!(feature = "spans") && self.thread.spans.get() != FrameIndex::NONE
    }

    #[inline(always)]
    pub fn abandon_spans(&self) {
        if self.has_spans() {
            self.host.abandon_spans(self.thread);
        }
    }

    /// Pops the frames that the thread has left if it is at `frame_key`, and counts them as lost.
    #[inline(always)]
    pub fn abandon_up_to(&self, frame_key: FrameKey) {
        let site = Site { return_hook: Site::NO_HOOK, ..Site::default() };
        sweep::<false>(self, site, frame_key, u64::MAX);
    }

    /// Pushes a frame, whose lanes are yet to be set. `None` if no call begins or there is no room.
    #[inline(always)]
    pub fn push(
        &self,
        site: Site,
        frame_key: FrameKey,
        calls: &ThreadCalls<Cell<u64>>,
        is_drawn: bool,
    ) -> Option<&'a ThreadFrame> {
        let (host, thread) = (self.host, self.thread);
        let innermost = self.innermost(site.slot)?;
        let mut first_at_mark = 1;
        if self.depth() != 0 {
            first_at_mark = self.prepare_to_nest(site, frame_key, calls)?;
        }
        // No exit would end its frame, and the next call would pass for the same one.
        if site.role.contains(Role::REPEATS | Role::JUMP) {
            refuse(host, calls, false);
            return None;
        }
        let depth = self.depth() + 1;
        let has_room = depth <= MAX_DEPTH.into();
        let index =
            if has_room { records::add_frame(host, thread, depth) } else { FrameIndex::NONE };
        let Some(frame) = self.frame(index) else {
            self.fold(site.slot, innermost.get(), calls, has_room);
            return None;
        };

        count_entry(host, calls);
        frame.slot.set(site.slot);
        frame.cpu.set(host.cpu());
        frame.frame_key.set(frame_key);
        if site.role.contains(Role::SEALED) {
            frame.seal.set(host.seal(frame_key));
        }
        frame.depth.set(depth);
        frame.first_at_mark.set(first_at_mark);
        frame.calls.set(1);
        frame.is_drawn.set(is_drawn.into());
        frame.has_inner.set(0);
        frame.skipped.set(site.skipped);
        frame.has_left.set(site.role.contains(Role::JUMP).into());
        frame.outer.set(innermost.replace(index));
        frame.below.set(thread.top.replace(index));
        thread.depth.set(depth);
        self.open_window(frame);
        frame.switches.set(thread.switches.get());
        frame.faults.set(thread.faults.get());
        Some(frame)
    }

    /// Pops the frames that are over. Returns the new call's `first_at_mark`, or `None` if this is
    /// a call that has begun already.
    #[inline(always)]
    fn prepare_to_nest(
        &self,
        site: Site,
        frame_key: FrameKey,
        calls: &ThreadCalls<Cell<u64>>,
    ) -> Option<u64> {
        let (host, repeats) = (self.host, site.role.contains(Role::REPEATS));
        sweep::<false>(self, site, frame_key, u64::MAX);
        let Some(top) = self.top() else { return Some(1) };
        host.add(&calls.inner, 1);
        if repeats && self.is_at(top, site.slot, frame_key) {
            return None;
        }
        let outer = top.slot.get();
        host.add(&calls.nested, u64::from(outer != site.slot && host.is_target(outer)));
        prepare_for_inner(host, self.thread, top);
        Some(if top.frame_key.get() == frame_key {
            top.first_at_mark.get()
        } else {
            self.depth() + 1
        })
    }

    /// Folds a call that got no frame into its target's `outer` call, or else counts it as lost.
    #[inline(always)]
    fn fold(&self, slot: u32, outer: FrameIndex, calls: &ThreadCalls<Cell<u64>>, has_room: bool) {
        let host = self.host;
        let Some(outer) = self.frame(outer) else { return refuse(host, calls, true) };
        add(&outer.calls, 1);
        host.add(&calls.entries, 1);
        host.add(&calls.exits, 1);
        host.add(&calls.folded, 1);
        // Its `self` goes to the target on top.
        let other = self.top().map(|top| top.slot.get()).filter(|&top| top != slot);
        host.add(&calls.crowded_out, u64::from(has_room || other.is_some()));
        if let Some(totals) = other.and_then(|slot| host.totals(slot, host.cpu())) {
            host.add(&totals.calls.crowded_out, 1);
        }
    }

    /// Handles an exit, a jump or a return site. Returns whether a call has ended there.
    #[inline(always)]
    pub fn pop(&self, site: Site, frame_key: FrameKey) -> bool {
        let mut floor = u64::MAX;
        // What lies above the call's frame is over, even if it is on an interrupt's stack.
        if self.depth() > 1
            && !site.role.intersects(Role::SHARED | Role::JUMP | Role::RETURN_SITE)
            && let Some(own) = self.innermost_frame(site.slot)
            && own.frame_key.get() == frame_key
            && own.has_left.get() == 0
        {
            floor = own.depth.get();
        }
        sweep::<true>(self, site, frame_key, floor)
    }

    /// Whether a target has a frame at `frame_key`: `top`, or one that has tail-called its way to `top`.
    #[inline(always)]
    pub fn is_at(&self, top: &ThreadFrame, slot: u32, frame_key: FrameKey) -> bool {
        top.frame_key.get() == frame_key
            && self
                .innermost_frame(slot)
                .is_some_and(|own| own.depth.get() >= top.first_at_mark.get())
    }

    /// Finds the totals of a call or a span that is over, and charges them if it is measured.
    /// `None` if the filter leaves it out.
    #[inline(always)]
    pub fn settle(
        &self,
        frame: &ThreadFrame,
        #[cfg_attr(not(feature = "details"), expect(unused_variables))] index: FrameIndex,
        is_measured: bool,
    ) -> Option<&'a ThreadTotals> {
        let (host, thread) = (self.host, self.thread);
        #[cfg(feature = "details")]
        let totals = super::rows::totals_of(host, thread, frame, index, is_measured)?;
        #[cfg(not(feature = "details"))]
        let totals = host.totals(frame.slot.get(), frame.cpu.get())?;
        if is_measured {
            charge(
                host,
                thread,
                frame,
                totals,
                #[cfg(feature = "details")]
                index,
            );
        }
        Some(totals)
    }

    /// Takes the top frame off, as a call that is measured or one that is lost.
    #[inline(always)]
    pub fn remove(&self, frame: &ThreadFrame, is_measured: bool) {
        let (host, thread) = (self.host, self.thread);
        let totals = self.settle(frame, thread.top.get(), is_measured);
        let is_measured = is_measured && (!cfg!(feature = "details") || totals.is_some());
        if let Some(totals) = totals {
            if !is_measured {
                host.add(&totals.calls.lost, 1);
                host.add(&totals.calls.unfollowed, frame.has_left.get().into());
            }
            if frame.outer.get() == FrameIndex::NONE && frame.calls.get() != 0 {
                host.add(&totals.calls.unobserved, frame.calls.get());
            }
        }
        // The target's outer frame inherits what has been charged, and the calls that have not.
        if let Some(outer) = self.frame(frame.outer.get()) {
            add(&outer.calls, frame.calls.get());
            if frame.has_inner.get() != 0 {
                for (to, from) in outer.lanes.iter().zip(&*frame.lanes).take(host.shape().lanes()) {
                    add(&to.recursed, from.recursed.get());
                }
            }
        }
        if let Some(innermost) = self.innermost(frame.slot.get()) {
            innermost.set(frame.outer.get());
        }
        if frame.window.get() != EdgeKind::NONE {
            let edge = if is_measured { EdgeKind::CLOSE } else { EdgeKind::DROP };
            host.log(edge, self.key(), thread, Some(frame));
            add(&thread.windows, u64::MAX);
        }
        thread.top.set(frame.below.get());
        add(&thread.depth, u64::MAX);
        if self.depth() != 0 {
            host.compare_exchange(&frame.owner, frame.owner.get(), ThreadRecord::VACANT);
        }
    }

    #[inline(always)]
    fn open_window(&self, frame: &ThreadFrame) {
        let is_open = |outer: &ThreadFrame| outer.window.get() == EdgeKind::OPEN;
        if frame.is_drawn.get() != 0
            && let Some(odds) = self.host.draw_window(frame.slot.get())
        {
            frame.odds.set(odds);
            frame.window.set(EdgeKind::OPEN);
        } else if self.frame(frame.outer.get()).is_some_and(is_open) {
            frame.window.set(EdgeKind::HOLE);
        } else {
            return frame.window.set(EdgeKind::NONE);
        }
        add(&self.thread.windows, 1);
        self.host.log(frame.window.get(), self.key(), self.thread, Some(frame));
    }

    #[inline(always)]
    pub fn depth(&self) -> u64 {
        self.thread.depth.get()
    }

    /// The key of the top frame.
    #[inline(always)]
    fn key(&self) -> CallKey {
        CallKey { stack: self.thread.id.get(), depth: self.depth() as u32 }
    }

    #[inline(always)]
    pub fn frame(&self, index: FrameIndex) -> Option<&'a ThreadFrame> {
        if index == FrameIndex::NONE { None } else { self.host.frame(index) }
    }

    #[inline(always)]
    pub fn top(&self) -> Option<&'a ThreadFrame> {
        self.frame(self.thread.top.get())
    }

    #[inline(always)]
    pub fn innermost(&self, slot: u32) -> Option<&'a Cell<FrameIndex>> {
        self.host.innermost(self.thread.id.get(), slot)
    }

    #[inline(always)]
    fn innermost_frame(&self, slot: u32) -> Option<&'a ThreadFrame> {
        self.frame(self.innermost(slot)?.get())
    }
}
