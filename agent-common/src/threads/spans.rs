//! Accounting for spans: all that a thread does from one point to another.
//!
//! A span need not nest with calls or with other spans, so its frame lies beside the thread's stack of
//! frames. It reads the same lanes as a call, and so the cost of every probe inside it is known. It
//! takes nothing from any target's `self`, and its own is its total.
//!
//! A span runs from the first reading of one probe to the first reading of another. It thus holds the
//! way out of one trap and the way into the next, which together are counted as one lone probe.

use core::cell::Cell;

use super::{
    CallKey, EdgeKind, FrameIndex, FrameKey, MAX_DEPTH, Role, Shaped, Site, TaskPointer,
    ThreadFrame, ThreadKernel, ThreadRecord, ThreadTotals, add, counters, inside_lane,
    outside_lane,
    probe::{count_unframed, finish},
    records,
    stack::{Stack, count_entry, refuse},
    sweep::is_intact,
};

/// A position in the map of [`SpanPoint`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PointIndex(pub u32);

impl PointIndex {
    pub const COUNT: u32 = 1 << 12;
    pub const NONE: Self = Self(0);
    /// Names the target that is charged for the probes on system calls that no span wants.
    pub const OTHER_SYSTEM_CALLS: Self = Self(1);
    /// The numbers of system calls are below this.
    pub const SYSTEM_CALLS: u32 = 1024;
    /// The first index that has no fixed meaning.
    pub const FIRST_FREE: Self = Self::of_system_call(Self::SYSTEM_CALLS, false);

    #[inline]
    pub const fn of_system_call(number: u32, is_exit: bool) -> Self {
        Self(2 + 2 * number + is_exit as u32)
    }
}

shared! {
    /// The beginning or the end of a target's span.
    pub struct SpanAction {
        value: u16,
    }

    /// All that happens at one point, in order, up to the first [`SpanAction::NONE`].
    pub struct SpanPoint {
        pub actions: [SpanAction; SpanPoint::ACTIONS],
    }
}

impl SpanPoint {
    pub const ACTIONS: usize = 8;
}

impl SpanAction {
    pub const NONE: Self = Self { value: 0 };

    pub fn new(slot: u32, begins: bool) -> Self {
        Self { value: (slot as u16 + 1) << 1 | u16::from(begins) }
    }

    #[inline]
    pub fn slot(self) -> u32 {
        u32::from(self.value >> 1).wrapping_sub(1)
    }

    #[inline]
    pub fn begins(self) -> bool {
        self.value & 1 == 1
    }
}

/// How the cost of a point's probe is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PointKind {
    /// By itself, unless it is a uprobe that has other roles.
    Lone,
    /// The two probes of a system call are calibrated and counted as a pair, like a function's.
    SystemCallEntry,
    SystemCallExit,
}

/// The running probe's request, which is kept in the thread's record as a [`super::sweep`]'s is.
#[repr(C)]
#[derive(Default)]
pub(super) struct Passage {
    point: Cell<u32>,
    return_hook: Cell<u8>,
    /// Whether the point's one span has been admitted and drawn already.
    is_drawn: Cell<bool>,
}

/// Begins and ends the spans of `site.point`.
///
/// If the same trap is a function's entry or exit, the counters are left paused for that.
#[inline(always)]
pub fn pass_point(host: &impl ThreadKernel, task: TaskPointer, site: Site, kind: PointKind) {
    let mut is_drawn = false;
    let stack = match records::running(host, task) {
        Some(thread) => Stack::claim(host, thread),
        None if needs_record(host, site.point, &mut is_drawn) => {
            let added = records::add_thread(host, task).map(|thread| Stack { host, thread });
            if added.is_none() {
                lose_first(host, site.point);
            }
            added
        }
        None => None,
    };
    let Some(stack) = stack else { return };
    let (thread, hook) = (stack.thread, usize::from(site.hook));
    counters::pause(host, thread);
    if kind == PointKind::SystemCallEntry {
        counters::count_probe(host, thread, outside_lane(hook), 1);
    }
    thread.passage.point.set(site.point.0);
    thread.passage.return_hook.set(site.return_hook);
    thread.passage.is_drawn.set(is_drawn);
    #[cfg(feature = "details")]
    if kind == PointKind::SystemCallExit {
        thread.set_result(super::DetailKernel::system_call_result(host.details()), true);
    }
    host.pass(thread);
    match kind {
        PointKind::Lone if !site.role.is_empty() => {}
        PointKind::Lone => counters::count_probe(host, thread, outside_lane(hook), 1),
        PointKind::SystemCallEntry => counters::count_probe(host, thread, inside_lane(hook), 1),
        PointKind::SystemCallExit => {}
    }
    let goes_on = site.role.intersects(Role::ENTRY | Role::EXIT | Role::JUMP | Role::RETURN_SITE);
    if goes_on && (stack.depth() != 0 || stack.has_spans()) {
        stack.release();
    } else {
        finish(&stack, task);
    }
}

/// Deals with a thread that is inside no target. Most such hits need no record, and no reading.
#[inline(always)]
fn needs_record(host: &impl ThreadKernel, index: PointIndex, is_drawn: &mut bool) -> bool {
    let Some(&SpanPoint { actions: [first, second, ..] }) = host.point(index) else { return false };
    if second != SpanAction::NONE {
        return true;
    }
    // The values are read into the thread's record.
    #[cfg(feature = "details")]
    if first.begins() && super::rows::has_values(host) && host.admits(first.slot()) {
        return true;
    }
    *is_drawn = first.begins() && draws(host, first.slot());
    if !first.begins() {
        count_idle(host, first);
    }
    *is_drawn
}

/// Whether a span that would begin here is measured. If not, it has been counted.
#[inline(always)]
fn draws(host: &impl ThreadKernel, slot: u32) -> bool {
    let Some(totals) = host.totals(slot, host.cpu()) else { return false };
    if !host.admits(slot) {
        host.add(&totals.calls.idle_probes, 1);
        return false;
    }
    let is_drawn = host.draws(slot, &totals.countdown);
    if !is_drawn {
        count_unframed(host, &totals.calls);
    }
    is_drawn
}

#[inline(always)]
fn count_idle(host: &impl ThreadKernel, mut action: SpanAction) {
    if action == SpanAction::NONE {
        action = host.point(PointIndex::OTHER_SYSTEM_CALLS).map_or(action, |it| it.actions[0]);
    }
    if let Some(totals) = host.totals(action.slot(), host.cpu()) {
        host.add(&totals.calls.idle_probes, 1);
    }
}

/// Counts a span for whose thread there is no room. Those that begin come last at a point.
#[inline(always)]
fn lose_first(host: &impl ThreadKernel, index: PointIndex) -> Option<()> {
    let action = host.point(index)?.actions.into_iter().find(|action| action.begins())?;
    refuse(host, &host.totals(action.slot(), host.cpu())?.calls, true);
    Some(())
}

/// Carries out one of a point's actions, and returns whether to go on.
#[inline(always)]
pub fn point_step(host: &impl ThreadKernel, thread: &ThreadRecord, round: usize) -> bool {
    let (stack, point) = (Stack { host, thread }, PointIndex(thread.passage.point.get()));
    let action = host.point(point).and_then(|it| it.actions.get(host.opaque(round)));
    let Some(&action) = action else { return false };
    let Some(open) = stack.innermost(action.slot()) else {
        if round == 0 {
            count_idle(host, action);
        }
        return false;
    };
    match stack.frame(open.get()) {
        Some(span) => end(&stack, span, open.get(), !action.begins() && is_sound(&stack, span)),
        None if action.begins() => {}
        None => count_idle(host, action),
    }
    if action.begins()
        && let Some(totals) = admit(&stack, action.slot())
    {
        begin(&stack, action.slot(), totals);
    }
    true
}

/// The totals of a span that would begin here, if it is measured. If not, it has been counted.
#[inline(always)]
fn admit<'a>(stack: &Stack<'a, impl ThreadKernel>, slot: u32) -> Option<&'a ThreadTotals> {
    let Stack { host, thread } = *stack;
    #[cfg(feature = "details")]
    if super::rows::has_values(host) && host.admits(slot) {
        let (of_target, entry) =
            (host.totals(slot, host.cpu())?, super::DetailKernel::system_call(host.details()));
        let totals = super::rows::admit(host, thread, slot, &entry, of_target)?;
        if super::rows::defers(host) || host.draws(slot, &of_target.countdown) {
            return Some(totals);
        }
        count_unframed(host, &totals.calls);
        return None;
    }
    (thread.passage.is_drawn.get() || draws(host, slot)).then(|| host.totals(slot, host.cpu()))?
}

/// Ends one of the thread's spans as lost, and returns whether there was one.
#[inline(always)]
pub fn abandon_step(host: &impl ThreadKernel, thread: &ThreadRecord) -> bool {
    let stack = Stack { host, thread };
    let index = thread.spans.get();
    stack.frame(index).inspect(|span| end(&stack, span, index, false)).is_some()
}

#[inline(always)]
fn begin(stack: &Stack<'_, impl ThreadKernel>, slot: u32, totals: &ThreadTotals) -> Option<()> {
    let Stack { host, thread } = *stack;
    let calls = &totals.calls;
    let index = records::add_frame(host, thread, u64::from(MAX_DEPTH) + 1);
    let Some(span) = stack.frame(index) else {
        refuse(host, calls, true);
        return None;
    };
    count_entry(host, calls);
    #[cfg(feature = "details")]
    super::rows::attach(host, thread, index, &super::DetailKernel::system_call(host.details()));
    span.slot.set(slot);
    span.cpu.set(host.cpu());
    span.frame_key.set(FrameKey::default());
    span.seal.set(host.interrupt());
    // To `charge`, it is a call that lies in no other and holds none.
    span.depth.set(1);
    span.has_inner.set(0);
    span.calls.set(1);
    span.is_drawn.set(1);
    span.skipped.set(0);
    span.first_at_mark.set(stack.depth());
    span.has_left.set(is_in_kernel_call(stack).into());
    span.switches.set(thread.switches.get());
    span.faults.set(thread.faults.get());
    for (lane, from) in span.lanes.iter().zip(&*thread.lanes).take(host.shape().lanes()) {
        lane.start.set(from.now.get());
    }

    span.outer.set(FrameIndex::NONE);
    span.below.set(thread.spans.replace(index));
    if let Some(next) = stack.frame(span.below.get()) {
        next.outer.set(index);
    }
    stack.innermost(slot)?.set(index);
    span.window.set(EdgeKind::NONE);
    span.odds.set(host.draw_window(slot)?);
    span.window.set(EdgeKind::OPEN);
    add(&thread.windows, 1);
    host.log(EdgeKind::OPEN, key(thread), thread, Some(span));
    Some(())
}

/// Whether a span that ends here can be measured.
///
/// A function's entry counts the cost of its exit's probe too. So a span that begins or ends in the
/// middle of a call holds one such probe more or less than it has counted. That is put right for
/// user functions. In the kernel, the cost of one probe of a pair is not known.
#[inline(always)]
fn is_sound(stack: &Stack<'_, impl ThreadKernel>, span: &ThreadFrame) -> bool {
    let Stack { host, thread } = *stack;
    let crossed = stack.depth().wrapping_sub(span.first_at_mark.get());
    if crossed != 0 {
        let lane = outside_lane(thread.passage.return_hook.get().into());
        let lane = host.opaque(host.shape().first_of_probes() + lane);
        if span.has_left.get() != 0 || is_in_kernel_call(stack) || lane >= host.shape().lanes() {
            return false;
        }
        if let Some(lane) = span.lanes.get(lane) {
            add(&lane.start, crossed);
        }
    }
    span.seal.get() == host.interrupt() && is_intact(host, thread, span)
}

#[inline(always)]
fn is_in_kernel_call(stack: &Stack<'_, impl ThreadKernel>) -> bool {
    stack.top().is_some_and(|top| !top.frame_key.get().is_user())
}

#[inline(always)]
fn end(
    stack: &Stack<'_, impl ThreadKernel>,
    span: &ThreadFrame,
    index: FrameIndex,
    is_measured: bool,
) {
    let Stack { host, thread } = *stack;
    let totals = stack.settle(span, index, is_measured);
    if let Some(totals) = totals.filter(|_| !is_measured) {
        host.add(&totals.calls.lost, 1);
        host.add(&totals.calls.unobserved, 1);
    }
    let is_measured = is_measured && totals.is_some();
    if span.window.get() != EdgeKind::NONE {
        let edge = if is_measured { EdgeKind::CLOSE } else { EdgeKind::DROP };
        host.log(edge, key(thread), thread, Some(span));
        add(&thread.windows, u64::MAX);
    }
    match stack.frame(span.outer.get()) {
        Some(previous) => previous.below.set(span.below.get()),
        None => thread.spans.set(span.below.get()),
    }
    if let Some(next) = stack.frame(span.below.get()) {
        next.outer.set(span.outer.get());
    }
    if let Some(open) = stack.innermost(span.slot.get()) {
        open.set(FrameIndex::NONE);
    }
    host.compare_exchange(&span.owner, span.owner.get(), ThreadRecord::VACANT);
}

#[inline(always)]
fn key(thread: &ThreadRecord) -> CallKey {
    CallKey { stack: thread.id.get(), depth: 0 }
}
