//! A thread's stack of frames.

use core::{
    cell::Cell,
    sync::atomic::{Ordering, compiler_fence},
};

use super::{
    CallKey, EdgeKind, Host, MAX_SLOTS, Mark, Role, Site, Task, Thread, ThreadCalls, ThreadFrame,
    add, callers,
    charge::charge,
    sweep::{AtMark, Sweep},
};

/// A recursive call that is deeper is measured as a part of its outer call.
pub const MAX_DEPTH: u32 = u8::MAX as u32;

pub(super) struct Stack<'a, H> {
    pub host: &'a H,
    pub task: Task,
    pub thread: &'a Thread,
}

/// Counts a call that can get no frame, for lack of room or because it has interrupted a probe.
#[inline(always)]
pub(super) fn refuse(host: &impl Host, calls: &ThreadCalls<Cell<u64>>, is_full: bool) {
    host.add(&calls.entries, 1);
    host.add(&calls.lost, 1);
    host.add(&calls.unobserved, 1);
    host.add(&calls.crowded_out, is_full.into());
}

impl<'a, H: Host> Stack<'a, H> {
    /// Gives nothing to a probe in an interrupt, on top of another probe of the same thread.
    #[inline(always)]
    pub fn claim(host: &'a H, task: Task, thread: &'a Thread) -> Option<Self> {
        if thread.free.get() == 0 {
            return None;
        }
        thread.free.set(0);
        compiler_fence(Ordering::SeqCst);
        Some(Self { host, task, thread })
    }

    /// Gives the call's frame, whose lanes are yet to be set, if a call begins here and gets one.
    #[inline(always)]
    pub fn push(
        &self,
        site: Site,
        mark: Mark,
        calls: &ThreadCalls<Cell<u64>>,
        is_drawn: bool,
    ) -> Option<&'a ThreadFrame> {
        let (host, thread, cpu) = (self.host, self.thread, self.host.cpu());
        let innermost = self.innermost(site.slot);
        let repeats = site.role.contains(Role::REPEATS);
        if self.depth() != 0 {
            let mut sweep = Sweep::new(self.task, thread, site, mark);
            sweep.at_mark = if repeats { AtMark::Keep } else { AtMark::AbandonOwn };
            host.repeat(&sweep);
        }

        let (top, depth) = (self.top(), self.depth() + 1);
        if top.is_some() {
            host.add(&calls.inner, 1);
        }
        if repeats && top.is_some_and(|top| self.is_at(top, site.slot, mark)) {
            return None;
        }
        let outer = self.frame(innermost.get().into());
        let has_room = depth <= MAX_DEPTH.into();
        let Some(frame) = has_room.then(|| host.add_frame(self.key(depth))).flatten() else {
            let Some(outer) = outer else {
                refuse(host, calls, true);
                return None;
            };
            add(&outer.calls, 1);
            host.add(&calls.entries, 1);
            host.add(&calls.exits, 1);
            host.add(&calls.folded, 1);
            // Its `self` goes to the target on top.
            let other = top.map(|top| top.slot.get()).filter(|&slot| slot != site.slot);
            host.add(&calls.crowded_out, u64::from(has_room || other.is_some()));
            if let Some(totals) = other.and_then(|slot| host.totals(slot, cpu)) {
                host.add(&totals.calls.crowded_out, 1);
            }
            return None;
        };

        host.add(&calls.entries, 1);
        frame.first_at_mark.set(depth);
        if let Some(top) = top {
            let outer = top.slot.get();
            host.add(&calls.nested, u64::from(outer != site.slot && host.is_target(outer)));
            if top.mark.get() == mark {
                frame.first_at_mark.set(top.first_at_mark.get());
            }
        }
        frame.slot.set(site.slot);
        frame.cpu.set(cpu);
        frame.mark.set(mark);
        if site.role.contains(Role::SEALED) {
            frame.seal.set(host.peek(mark));
        }
        frame.calls.set(1);
        frame.is_drawn.set(is_drawn.into());
        frame.outer.set(innermost.replace(depth as u8).into());
        thread.depth.set(depth);
        self.open_window(frame, outer);
        frame.switches.set(thread.switches.get());
        frame.faults.set(thread.faults.get());
        Some(frame)
    }

    /// Returns whether it found the call's frame.
    #[inline(always)]
    pub fn pop(&self, site: Site, mark: Mark) -> bool {
        let mut sweep = Sweep::new(self.task, self.thread, site, mark);
        if site.role.contains(Role::SHARED) {
            sweep.at_mark = AtMark::CloseAll;
        } else {
            sweep.at_mark = AtMark::CloseOwn;
            // What lies above the call's frame is over, even if it is on an interrupt's stack.
            let depth = self.innermost(site.slot).get().into();
            if depth != self.depth() && self.frame(depth).is_some_and(|own| own.mark.get() == mark)
            {
                sweep.floor = depth;
            }
        }
        self.host.repeat(&sweep);
        sweep.has_closed.get()
    }

    /// Whether a target has a frame at `mark`: `top`, or one that has tail-called its way to `top`.
    #[inline(always)]
    pub fn is_at(&self, top: &ThreadFrame, slot: u32, mark: Mark) -> bool {
        let depth = self.innermost(slot).get();
        top.mark.get() == mark && u64::from(depth) >= top.first_at_mark.get()
    }

    /// Takes the top frame off, as a call that is measured or one that is lost.
    #[inline(always)]
    pub fn remove(&self, frame: &ThreadFrame, is_measured: bool) {
        if let Some(totals) = callers::totals_of(self.host, frame) {
            if is_measured {
                charge(self.host, self.thread, frame, totals);
            } else {
                self.host.add(&totals.calls.lost, 1);
            }
            if frame.outer.get() == 0 && frame.calls.get() != 0 {
                self.host.add(&totals.calls.unobserved, frame.calls.get());
            }
        }
        // The target's next frame learns what has been charged, and stands in for what has not.
        if let Some(outer) = self.frame(frame.outer.get()) {
            add(&outer.calls, frame.calls.get());
            for (to, from) in outer.lanes.iter().zip(&*frame.lanes).take(self.host.shape().lanes())
            {
                add(&to.recursed, from.recursed.get());
            }
        }
        self.innermost(frame.slot.get()).set(frame.outer.get() as u8);
        let key = self.key(self.depth());
        if frame.window.get() != EdgeKind::NONE {
            let edge = if is_measured { EdgeKind::CLOSE } else { EdgeKind::DROP };
            self.host.log(edge, key, self.thread, Some(frame));
            add(&self.thread.windows, u64::MAX);
        }
        self.thread.depth.set(key.depth - 1);
        self.host.remove_frame(key);
    }

    #[inline(always)]
    fn open_window(&self, frame: &ThreadFrame, outer: Option<&ThreadFrame>) {
        if frame.is_drawn.get() != 0
            && let Some(odds) = self.host.draw_window(frame.slot.get())
        {
            frame.odds.set(odds);
            frame.window.set(EdgeKind::OPEN);
        } else if outer.is_some_and(|outer| outer.window.get() == EdgeKind::OPEN) {
            frame.window.set(EdgeKind::HOLE);
        } else {
            return;
        }
        add(&self.thread.windows, 1);
        self.host.log(frame.window.get(), self.key(self.depth()), self.thread, Some(frame));
    }

    #[inline(always)]
    pub fn depth(&self) -> u64 {
        self.thread.depth.get()
    }

    #[inline(always)]
    fn key(&self, depth: u64) -> CallKey {
        CallKey { task: self.task, depth }
    }

    #[inline(always)]
    fn frame(&self, depth: u64) -> Option<&'a ThreadFrame> {
        if depth == 0 { None } else { self.host.frame(self.key(depth)) }
    }

    #[inline(always)]
    pub fn top(&self) -> Option<&'a ThreadFrame> {
        self.frame(self.depth())
    }

    #[inline(always)]
    fn innermost(&self, slot: u32) -> &'a Cell<u8> {
        &self.thread.innermost.0[slot as usize % MAX_SLOTS]
    }
}
