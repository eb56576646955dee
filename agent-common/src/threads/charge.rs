//! Charges a call that has returned.

use super::{
    Shaped, ThreadFrame, ThreadKernel, ThreadRecord, ThreadTotals, add,
    spent::{net, spent, with_cost},
};
use crate::{Tuning, square};

#[inline(always)]
pub(super) fn charge(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    totals: &ThreadTotals,
    #[cfg(feature = "details")] index: super::FrameIndex,
) {
    let (shape, calls) = (host.shape(), &totals.calls);
    if frame.switches.get() != thread.switches.get() && !frame.frame_key.get().is_user() {
        host.add(&calls.switched, 1);
    }
    host.add(&calls.exits, 1);
    add_skipped(host, frame);
    let is_drawn = !shape.is_sampled() || frame.is_drawn.get() != 0;
    host.add(if is_drawn { &calls.observed } else { &calls.passed_over }, frame.calls.replace(0));
    if is_drawn && shape.is_sampled() {
        add_squares(host, thread, frame, totals);
    }
    if is_drawn && let Some(tuning) = host.histogram() {
        record(host, thread, frame, tuning);
    }
    #[cfg(feature = "details")]
    if is_drawn {
        super::shortlist::offer(host, thread, frame, index);
    }
    let lanes = thread.lanes.iter().zip(&*frame.lanes).zip(&*totals.sums).take(shape.lanes());
    // Most calls neither hold another nor lie in one, and most of their lanes have not moved.
    if frame.depth.get() == 1 && frame.has_inner.get() == 0 && is_drawn {
        for ((now, since), [total, own]) in lanes {
            let elapsed = now.now.get().wrapping_sub(since.start.get());
            if elapsed != 0 {
                host.add(total, elapsed);
                host.add(own, elapsed);
            }
        }
        return;
    }
    prepare_for_inner(host, thread, frame);
    for (lane, ((now, since), sums)) in lanes.enumerate() {
        let [total, own] = spent(thread, frame, lane);
        add(&now.charged, own);
        add(&since.recursed, total);
        if is_drawn {
            host.add(&sums[0], total);
            host.add(&sums[1], own);
        }
    }
}

/// Adds to the call the instructions that its function ran before the entry probe.
#[inline(always)]
fn add_skipped(host: &impl ThreadKernel, frame: &ThreadFrame) {
    let (shape, skipped) = (host.shape(), u64::from(frame.skipped.get()));
    if skipped == 0 || shape.instructions() == 0 {
        return;
    }
    for event in shape.events().filter(|event| shape.instructions() >> event & 1 != 0) {
        if let Some(lane) = frame.lanes.get(shape.of_event(event)) {
            add(&lane.start, skipped.wrapping_neg());
        }
    }
}

/// Fills in a frame's `charged` and `recursed`, once. Until then nothing was charged in the call.
#[inline(always)]
pub(super) fn prepare_for_inner(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
) {
    if frame.has_inner.replace(1) == 0 {
        for (lane, from) in frame.lanes.iter().zip(&*thread.lanes).take(host.shape().lanes()) {
            lane.charged.set(from.charged.get());
            lane.recursed.set(0);
        }
    }
}

#[inline(always)]
fn add_squares(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    totals: &ThreadTotals,
) {
    for event in host.shape().events() {
        let ([total, own], first) =
            (net(host, thread, frame, event), host.shape().of_squares(event));
        let ([total_low, total_high], [own_low, own_high]) = (square(total), square(own));
        if let Some([[low, own_lows], [high, own_highs]]) = totals.sums.get(first..first + 2) {
            host.add(low, total_low);
            host.add(high, total_high);
            host.add(own_lows, own_low);
            host.add(own_highs, own_high);
        }
    }
}

#[inline(always)]
fn record(host: &impl ThreadKernel, thread: &ThreadRecord, frame: &ThreadFrame, tuning: &Tuning) {
    let (reading, cost) = with_cost(host, thread, frame, tuning);
    if tuning.histogram != 0 {
        host.record(frame.slot.get(), frame.cpu.get(), Tuning::correct(reading, cost));
    }
}
