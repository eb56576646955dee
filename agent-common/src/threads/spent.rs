//! What a call has spent, at the moment at which it ends.

use super::{Shaped, ThreadFrame, ThreadKernel, ThreadRecord};
use crate::Tuning;

/// A call's `total` and `self` in one lane.
#[inline(always)]
pub fn spent(thread: &ThreadRecord, frame: &ThreadFrame, lane: usize) -> [u64; 2] {
    let (Some(now), Some(since)) = (thread.lanes.get(lane), frame.lanes.get(lane)) else {
        return [0; 2];
    };
    let elapsed = now.now.get().wrapping_sub(since.start.get());
    let in_targets = now.charged.get().wrapping_sub(since.charged.get());
    // A product, since the verifier would follow each way of a branch in each lane.
    let without =
        |inner: u64| elapsed.wrapping_sub(inner.wrapping_mul(frame.has_inner.get().into()));
    [without(since.recursed.get()), without(in_targets)]
}

/// A call's `total` and `self` for an event, less what inner probes measured of their own work.
#[inline(always)]
pub(super) fn net(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    event: usize,
) -> [u64; 2] {
    let lane = host.shape().of_event(event);
    let (count, paused) = (spent(thread, frame, lane), spent(thread, frame, lane + 1));
    [count[0].wrapping_sub(paused[0]), count[1].wrapping_sub(paused[1])]
}

/// A call's reading of the event that `tuning` names, and what the probes have added to that.
#[inline(always)]
pub(super) fn with_cost(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    tuning: &Tuning,
) -> (u64, i64) {
    let (mut reading, mut cost) = (0u64, 0i64);
    for event in host.shape().events() {
        let is_wanted = u64::from(tuning.histogram >> event & 1);
        reading = reading.wrapping_add(net(host, thread, frame, event)[0].wrapping_mul(is_wanted));
    }
    for (lane, each) in host.shape().of_probes().zip(&tuning.costs) {
        cost = cost.wrapping_add(spent(thread, frame, lane)[0].cast_signed().wrapping_mul(*each));
    }
    (reading, cost)
}
